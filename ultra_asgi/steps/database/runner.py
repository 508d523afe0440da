"""Turn a document into a transaction, and its result into the step's output."""

import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import text

from ultra_asgi._runtime.resources import Resource
from ultra_asgi.connectors.sql.pool import Pool, Transaction, clause
from ultra_asgi.connectors.sql.results import Row, row_maker, spool_rows
from ultra_asgi.connectors.sql.statements import Statement
from ultra_asgi.connectors.sql.values import column_converter, parameter_converter
from ultra_asgi.document import Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import Expression, path_text, type_name
from ultra_asgi.steps.database.settings import SqlSettings

_CALL = re.compile(r"\w\(")
_WITH = re.compile(r"(?:\s|--.*|/\*[\s\S]*?\*/)*+with\b", re.IGNORECASE)
_CHANGES = text("SELECT changes()")


class Runner:
    def __init__(
        self,
        settings: SqlSettings,
        statements: list[Statement],
        names: list[str],
        pool: Resource[Pool],
        is_sqlite: bool,
    ) -> None:
        self._settings = settings
        self._pool = pool
        self.until_made: tuple[Path, Resource[Pool]] | None = None
        """A SQLite file that a query would create by connecting, and the empty database to ask while it is absent."""
        *self._leading, self._last = map(clause, statements)
        self.writes = not all(statement.is_query for statement in statements)
        # A cursor on the server keeps memory flat, but needs a transaction and takes only queries.
        self._server_cursor = settings.output == "stream" and statements[-1].is_query
        # A function may write, and only inside a transaction is it safe to try again on a lost connection.
        calls = _CALL.search(statements[-1].text)
        self._autocommit = not (self._leading or self._server_cursor or settings.for_each or calls)
        self._lacks_row_count = is_sqlite and bool(_WITH.match(statements[-1].text))
        types = settings.types or {}
        self._statements = statements
        lists = self._lists = {name for statement in statements for name in statement.lists}
        self._can_execute_many = not (self._leading or lists or statements[0].gives_rows or self._lacks_row_count)
        bind = settings.bind or {name: Expression(path_text([name])) for name in names}
        self._parameters = [
            (name, expression.evaluate, parameter_converter(name, types.get(name), name in lists, is_sqlite))
            for name, expression in bind.items()
        ]
        self._columns = {name: column_converter(name, kind, is_sqlite) for name, kind in types.items()}

    async def one(self, document: Document, params: Mapping[str, Any]) -> Document:
        output = await self._run(document, params)
        return self._settings.into.set(document, output) if self._settings.into else output

    async def stream(self, document: Document, params: Mapping[str, Any]) -> AsyncIterator[list[Row]]:
        into = self._settings.into
        for rows in await self._run(document, params):
            yield [into.set(document, row) for row in rows] if into else rows

    async def _run(self, document: Document, params: Mapping[str, Any]) -> Any:
        if for_each := self._settings.for_each:
            if not isinstance(elements := for_each.evaluate(document, params), list):
                raise TypeError(f"`for_each` must give a list, not {type_name(elements)}")
            work = partial(self._execute_for_each, elements, params)
        else:
            work = partial(self._execute, self._values(document, params))
        pool = self.until_made[1] if self.until_made and not self.until_made[0].exists() else self._pool
        return await (await pool.get()).run(work, writes=self.writes, autocommit=self._autocommit)

    def _values(self, document: Document, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: convert(evaluate(document, params)) for name, evaluate, convert in self._parameters}

    def _execute_for_each(self, elements: list[Any], params: Mapping[str, Any], transaction: Transaction[Any]) -> Any:
        values = [self._values(element, params) for element in elements]
        if self._can_execute_many and values:
            with transaction.execute(self._last, values) as result:
                return {"rows": [], "count": max(0, result.rowcount)}
        outputs = [self._execute(each, transaction) for each in values]
        rows = [row for output in outputs for row in output["rows"]]
        return {"rows": rows, "count": sum(output["count"] for output in outputs)}

    def _execute(self, values: dict[str, Any], transaction: Transaction[Any]) -> Any:
        leading, last = self._leading, self._last
        if (empty := [name for name in self._lists if values[name] == []]) and transaction.dialect == "postgresql":
            *leading, last = (clause(statement, empty) for statement in self._statements)
        for statement in leading:
            transaction.execute(statement, values).close()
        settings = self._settings
        with transaction.execute(last, values, stream_results=self._server_cursor) as result:
            if not result.returns_rows:
                count = transaction.execute(_CHANGES).scalar() if self._lacks_row_count else result.rowcount
                if settings.output == "row" and count == 0:
                    raise HTTPError(404, settings.not_found)
                return () if settings.output == "stream" else {"rows": [], "count": max(0, count)}
            if settings.output == "stream":
                return spool_rows(result, self._columns, transaction.check)
            most = 1 if settings.output == "row" else settings.max_rows
            rows = row_maker(result, self._columns)(result.fetchmany(most + 1))
        if settings.output == "rows":
            if len(rows) > most:
                raise ValueError(f"there are more than {most:,} rows; use LIMIT, `output: stream` or `max_rows`")
            return {"rows": rows, "count": len(rows)}
        if not rows:
            raise HTTPError(404, settings.not_found)
        if len(rows) > most:
            raise ValueError("`output: row` found several rows; narrow the statement, or add LIMIT 1")
        return rows[0]
