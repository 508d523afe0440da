"""Run a step's statements as one transaction, and read the result in that transaction's thread."""

import pickle
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, text

from ultra_asgi._runtime.resources import Resource
from ultra_asgi._runtime.spool import Spool
from ultra_asgi.connectors.sql.pool import Pool, Transaction, clause
from ultra_asgi.connectors.sql.statements import Statement
from ultra_asgi.connectors.sql.values import Convert, TypeName, column_converter, parameter_converter
from ultra_asgi.errors import HTTPError

Row = dict[str, Any]

BATCH = 1000
MAX_SPOOL = 1 << 30

_CALL = re.compile(r"\w\(")
_WITH = re.compile(r"(?:\s|--.*|/\*[\s\S]*?\*/)*+with\b", re.IGNORECASE)
_CHANGES = text("SELECT changes()")


class Query:
    """`types`, `output`, `max_rows` and `not_found` are the `sql` step's settings of those names."""

    def __init__(
        self,
        statements: list[Statement],
        pool: Resource[Pool],
        url: URL,
        types: Mapping[str, TypeName],
        output: str,
        max_rows: int,
        not_found: str,
    ) -> None:
        if url.get_backend_name() == "postgresql" and output != "stream":
            statements = [*statements[:-1], statements[-1].limited(max_rows + 1)]
        self._statements = statements
        self._pool = pool
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._types = types
        self._output = output
        self._most_rows = 1 if output == "row" else max_rows
        self._not_found = not_found
        self.until_made: tuple[Path, Resource[Pool]] | None = None
        """A SQLite file that a query would create by connecting, and the empty database to ask while it is absent."""
        *self._leading, self._last = map(clause, statements)
        self.writes = not all(statement.is_query for statement in statements)
        # A cursor on the server keeps memory flat, but needs a transaction and takes only queries.
        self._server_cursor = output == "stream" and statements[-1].is_query
        # A function may write, and only inside a transaction is it safe to try again on a lost connection.
        self._autocommit = not (self._leading or self._server_cursor or _CALL.search(statements[-1].text))
        self._lacks_row_count = self._is_sqlite and bool(_WITH.match(statements[-1].text))
        self._lists = {name for statement in statements for name in statement.lists}
        self._can_execute_many = not (self._leading or self._lists or statements[0].gives_rows or self._lacks_row_count)
        self._columns = {name: column_converter(name, kind, self._is_sqlite) for name, kind in types.items()}

    def converter(self, parameter: str) -> Convert:
        return parameter_converter(parameter, self._types.get(parameter), parameter in self._lists, self._is_sqlite)

    def run(self, values: Row, read_only: bool) -> Awaitable[Any]:
        return self._transact(partial(self._execute, values), self._autocommit, read_only)

    def run_for_each(self, elements: list[Any], values_of: Callable[[Any], Row], read_only: bool) -> Awaitable[Any]:
        return self._transact(partial(self._execute_for_each, elements, values_of), False, read_only)

    async def _transact(self, work: Callable[[Transaction[Any]], Any], autocommit: bool, read_only: bool) -> Any:
        resource = self.until_made[1] if self.until_made and not self.until_made[0].exists() else self._pool
        pool = await resource.get()
        return await pool.run(Transaction(work, read_only), writes=self.writes, autocommit=autocommit)

    def _execute_for_each(
        self, elements: list[Any], values_of: Callable[[Any], Row], transaction: Transaction[Any]
    ) -> Any:
        values = list(map(values_of, elements))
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
        with transaction.execute(last, values, stream_results=self._server_cursor) as result:
            if not result.returns_rows:
                count = transaction.execute(_CHANGES).scalar() if self._lacks_row_count else result.rowcount
                if self._output == "row" and count == 0:
                    raise HTTPError(404, self._not_found)
                return () if self._output == "stream" else {"rows": [], "count": max(0, count)}
            if self._output == "stream":
                return _spooled(result, self._columns, transaction.check)
            most = self._most_rows
            rows = _row_maker(result, self._columns)(result.fetchmany(most + 1))
        if self._output == "rows":
            if len(rows) > most:
                raise ValueError(f"there are more than {most:,} rows; use LIMIT, `output: stream` or `max_rows`")
            return {"rows": rows, "count": len(rows)}
        if not rows:
            raise HTTPError(404, self._not_found)
        if len(rows) > most:
            raise ValueError("`output: row` found several rows; narrow the statement, or add LIMIT 1")
        return rows[0]


def _row_maker(result: Any, converters: Mapping[str, Convert]) -> Callable[[Sequence[Any]], list[Row]]:
    names = tuple(result.keys())
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f'the result has two columns named "{twice}"; rename one with AS')
    typed = [(name, convert) for name, convert in converters.items() if name in names]

    def make(records: Sequence[Any]) -> list[Row]:
        rows = [dict(zip(names, record)) for record in records]  # noqa: B905
        for name, convert in typed:
            for row in rows:
                row[name] = convert(row[name])
        return rows

    return make


def _spooled(result: Any, converters: Mapping[str, Convert], check: Callable[[], None]) -> Iterator[list[Row]]:
    """Set the rows aside before any is given out.

    So a slow reader holds no connection or lock, and the steps that follow can write to the same database.
    """
    make, spool, sizes = _row_maker(result, converters), Spool(), []
    for records in result.partitions(BATCH):
        check()
        batch = pickle.dumps(make(records))
        spool.put(batch)
        sizes.append(len(batch))
        if spool.size > MAX_SPOOL:
            raise ValueError(f"the rows take more than {MAX_SPOOL >> 20} MiB; select them in pages")
    return (pickle.loads(spool.take(size)) for size in sizes)
