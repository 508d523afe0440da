"""The settings of a `sql` step."""

from typing import Annotated, Literal

from msgspec import Meta

from ultra_asgi.connectors.sql.values import TypeName
from ultra_asgi.expressions import Expression, Path
from ultra_asgi.steps.contract import Step


class SqlSettings(Step):
    account: Annotated[str, Meta(description="The account that has the database's `url`.")]
    statement: Annotated[str | list[str], Meta(description="SQL with `:name` parameters; the last gives the result.")]
    bind: Annotated[
        dict[str, Expression] | None, Meta(description="Each parameter's expression. By default, `:id` is `$id`.")
    ] = None
    types: Annotated[
        dict[str, TypeName] | None, Meta(description="Types of parameters and columns. A parameter's mismatch is 422.")
    ] = None
    for_each: Annotated[
        Expression | None, Meta(description="A list: the SQL runs for each element, which is then `$` in `bind`.")
    ] = None
    output: Annotated[
        Literal["rows", "row", "stream"],
        Meta(description="`{rows, count}`; the only row, or 404; or a document for each row."),
    ] = "rows"
    into: Annotated[Path | None, Meta(description="Keep the input, and put the output at this path in it.")] = None
    not_found: Annotated[str, Meta(description="What the 404 of `output: row` says.")] = "not found"
    max_rows: Annotated[int, Meta(ge=1, description="Rows that `output: rows` may hold.")] = 100_000
