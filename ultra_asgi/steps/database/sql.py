"""Check a `sql` step as its pipeline loads. SQLAlchemy is imported only then."""

from functools import partial
from pathlib import Path
from typing import Any

from ultra_asgi.connectors.sql.account import DatabaseAccount, is_in_memory, resolve_url
from ultra_asgi.connectors.sql.statements import Statement, read_statements
from ultra_asgi.connectors.sql.values import json_schema
from ultra_asgi.errors import DefinitionError, suggest
from ultra_asgi.expressions import path_text
from ultra_asgi.steps.contract import Action, Setup, step
from ultra_asgi.steps.database.settings import SqlSettings


@step("sql")
class Sql(SqlSettings):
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

        url = resolve_url(account, setup.folder)
        from ultra_asgi.connectors.sql.pool import open_pool
        from ultra_asgi.steps.database.runner import Runner

        if (key := (Sql, self.account)) not in setup.shared:
            opener = partial(open_pool, url, account.pool_size, _setup_statements(account, setup))
            setup.shared[key] = setup.resource(opener)
        is_sqlite = url.get_backend_name() == "sqlite"
        if url.get_backend_name() == "postgresql" and self.output != "stream":
            statements[-1] = statements[-1].limited(self.max_rows + 1)
        runner = Runner(self, statements, names, setup.shared[key], is_sqlite)
        if is_sqlite and not (runner.writes or account.setup or is_in_memory(url) or "uri" in url.query):
            file = Path(str(url.database))
            if file.parent.is_dir() and not file.exists():
                runner.until_made = file, setup.resource(partial(open_pool, url.set(database=":memory:"), 1, ()))
        return Action(
            runner.stream if self.output == "stream" else runner.one,
            shape="batches" if self.output == "stream" else "one",
            mode="async",
            second="params",
            writes=runner.writes or (account.setup is not None and not is_in_memory(url)),
            mutates=False,
            span_kind="CLIENT",
            input_schema=self._input_schema(names),
            files=(setup.folder / account.setup,) if account.setup else (),
        )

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


def _setup_statements(account: DatabaseAccount, setup: Setup) -> list[Statement]:
    if account.setup is None:
        return []
    try:
        return read_statements((setup.folder / account.setup).read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError, DefinitionError) as error:
        raise DefinitionError(f'the account\'s setup file "{account.setup}" cannot be used: {error}') from None
