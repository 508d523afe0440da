"""The `sql` kind. SQLAlchemy is imported only when such a step is built."""

from collections.abc import AsyncIterator, Awaitable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from ultra_asgi.connectors.sql.account import DatabaseAccount
from ultra_asgi.connectors.sql.statements import Statement, read_statements
from ultra_asgi.connectors.sql.values import TypeName, json_schema
from ultra_asgi.document import Document
from ultra_asgi.errors import DefinitionError, suggest
from ultra_asgi.expressions import Expression, Path, path_text, type_name
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.facts import meaning_of_result

if TYPE_CHECKING:
    from ultra_asgi.connectors.sql.query import Query

Params = Mapping[str, Any]


@step("sql")
class Sql(Step):
    """Run SQL as one transaction, with bound parameters. An error or a timeout rolls it back.

    ```yaml
    orders:
      kind: sql
      account: shop
      statement: SELECT id, total FROM orders WHERE customer = :customer
      bind:
        customer: $path_params.id
    ```
    """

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

    def build(self, setup: Setup) -> Action:
        statements = self._read_statements(setup)
        names = list(dict.fromkeys(name for statement in statements for name in statement.parameters))
        if statements:
            self._check_bind(names, setup)
        if self.for_each and self.output != "rows":
            setup.mistake("`for_each` gives `{rows, count}`; leave `output` out", "output")
        account = setup.account(self.account, DatabaseAccount)
        if account is None or not statements:
            return Action(lambda document: document, shape="batches" if self.output == "stream" else "one")

        url = account.checked_url(setup.folder)
        from ultra_asgi.connectors.sql.pool import is_in_memory, missing_file
        from ultra_asgi.connectors.sql.query import Query

        account.setup_statements(setup.folder)  # What is wrong with them shows at load.
        pool = setup.client(self.account, account)
        query = Query(statements, pool, url, self.types or {}, self.output, self.max_rows, self.not_found)
        if not (query.writes or account.setup) and (file := missing_file(url)):
            query.until_made = file, setup.resource(partial(DatabaseAccount(url="sqlite://").open, setup.folder))
        bind = self.bind or {name: Expression(path_text([name])) for name in names}
        sets_up = account.setup is not None and not is_in_memory(url)
        action = Action(
            _Runner(self, query, bind, read_only=False).call,
            shape="batches" if self.output == "stream" else "one",
            mode="async",
            second="params",
            writes=query.writes or sets_up,
            mutates=False,
            shares="input" if self.into else "nothing",
            means=meaning_of_result(self.into, "data"),
            span_kind="CLIENT",
            input_schema=self._input_schema(names),
            files=(setup.folder / account.setup,) if account.setup else (),
        )
        return replace(action, read_only=replace(action, call=_Runner(self, query, bind, read_only=True).call))

    def _read_statements(self, setup: Setup) -> list[Statement]:
        try:
            return read_statements(self.statement if isinstance(self.statement, str) else "\n;".join(self.statement))
        except DefinitionError as error:
            setup.mistake(str(error), "statement")
            return []

    def _check_bind(self, names: list[str], setup: Setup) -> None:
        for name in self.bind or ():
            if name not in names:
                advice = suggest(name, names) or "; write it there without quotes"
                setup.mistake(f'the statement has no parameter ":{name}"{advice}', "bind", name)
        for name in names:
            if self.bind is not None and name not in self.bind:
                setup.mistake(f'":{name}" has no value; add `{name}: ${name}` or another expression', "bind")

    def _input_schema(self, names: list[str]) -> dict[str, Any] | None:
        """Describe the root fields that are bound as they are."""
        fields = {name: name for name in names} if self.bind is None else {}
        for name, expression in (self.bind or {}).items():
            for field in expression.reads or ():
                if expression.source in (path_text([field]), f"$.{field}"):
                    fields[field] = name
        if self.for_each or not fields:
            return None
        properties = {field: json_schema((self.types or {}).get(name)) for field, name in fields.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}


class _Runner:
    """Takes a query's parameters from a document, and makes the outputs of its result."""

    def __init__(self, settings: Sql, query: "Query", bind: dict[str, Expression], read_only: bool) -> None:
        self._query = query
        self._parameters = [(name, value.evaluate, query.converter(name)) for name, value in bind.items()]
        self._for_each = settings.for_each
        self._into = settings.into
        self._read_only = read_only
        self.call = self._stream if settings.output == "stream" else self._one

    async def _one(self, document: Document, params: Params) -> Document:
        output = await self._run(document, params)
        return self._into.set(document, output) if self._into else output

    async def _stream(self, document: Document, params: Params) -> AsyncIterator[list[Document]]:
        for rows in await self._run(document, params):
            yield [self._into.set(document, row) for row in rows] if self._into else rows

    def _run(self, document: Document, params: Params) -> Awaitable[Any]:
        if self._for_each is None:
            return self._query.run(self._values(params, document), self._read_only)
        elements = self._for_each.evaluate(document, params)
        if not isinstance(elements, list):
            raise TypeError(f"`for_each` must give a list, not {type_name(elements)}")
        return self._query.run_for_each(elements, partial(self._values, params), self._read_only)

    def _values(self, params: Params, document: Document) -> dict[str, Any]:
        return {name: convert(evaluate(document, params)) for name, evaluate, convert in self._parameters}
