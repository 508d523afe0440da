"""Run transactions on pooled connections, and roll back those whose caller has gone.

A whole transaction is one job for one thread: that crosses between the loop and a thread once, and suits every driver.
"""

import asyncio
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from sqlalchemy import URL, Connection, QueuePool, TextClause, bindparam, create_engine, event, text
from sqlalchemy.exc import DBAPIError

from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.connectors.sql.statements import Statement

T = TypeVar("T")

_INTERRUPT_EVERY = 0.05
_INTERRUPTS = {"pysqlite": "interrupt", "psycopg": "cancel_safe", "psycopg2": "cancel", "oracledb": "cancel"}
_CONNECT_ARGUMENTS: dict[str, dict[str, Any]] = {
    "pysqlite": {"check_same_thread": False},
    "psycopg": {"prepare_threshold": None},  # A prepared query fails for good once a migration changes its columns.
}
_READ_ONLY = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET TRANSACTION READ ONLY"}
_REFUSED_WRITE = {"sqlite_errorname": "SQLITE_READONLY", "sqlstate": "25006", "pgcode": "25006"}


class AbandonedError(Exception):
    """Nobody waits for the transaction any more."""


def is_in_memory(url: URL) -> bool:
    if url.get_backend_name() != "sqlite":
        return False
    return (url.database or ":memory:").removeprefix("file:") == ":memory:" or url.query.get("mode") == "memory"


def missing_file(url: URL) -> Path | None:
    """Give the SQLite file that connecting to `url` would create."""
    if url.get_backend_name() != "sqlite" or is_in_memory(url) or "uri" in url.query:
        return None
    file = Path(str(url.database))
    return file if file.parent.is_dir() and not file.exists() else None


def clause(statement: Statement, empty_lists: Sequence[str] = ()) -> TextClause:
    """`empty_lists` is for PostgreSQL, where SQLAlchemy's own empty list can be compared only with numbers."""
    sql = statement.text
    for name in empty_lists:
        sql = re.sub(
            rf"(?i:\b(NOT\s+)?IN)\s*:{name}\b", lambda found: " <> ALL('{}')" if found[1] else " = ANY('{}')", sql
        )
    kept = [name for name in statement.lists if name not in empty_lists]
    return text(sql).bindparams(*(bindparam(name, expanding=True) for name in kept))


class Transaction(Generic[T]):
    """One attempt at `work`, which its caller may abandon from another thread. A `read_only` one never commits."""

    def __init__(self, work: Callable[["Transaction[T]"], T], read_only: bool = False) -> None:
        self._work = work
        self.read_only = read_only
        self._abandoned = False
        self._lock = threading.Lock()
        self._connection: Connection
        self._interrupt: Callable[[], None] | None = None
        self.is_committing = False

    @property
    def dialect(self) -> str:
        return self._connection.dialect.name

    def check(self) -> None:
        if self._abandoned:
            raise AbandonedError

    def execute(self, statement: TextClause, parameters: Any = None, **options: Any) -> Any:
        self.check()
        return self._connection.execute(statement, parameters, execution_options=options)

    def run(self, connection: Connection, begin: str | None) -> T:
        self._connection = connection
        driver = connection.connection.driver_connection
        self._interrupt = getattr(driver, _INTERRUPTS.get(connection.dialect.driver, ""), None)
        try:
            if begin:
                connection.exec_driver_sql(begin)
            if self.read_only:
                return self._run_read_only()
            result = self._work(self)
            self.check()
            self.is_committing = True
            connection.commit()
            return result
        finally:
            with self._lock:  # No interrupt may reach the rollback, or the connection's next user.
                self._interrupt = None

    def _run_read_only(self) -> T:
        """Have the database refuse each write, where it can. Returning the connection rolls back in any case."""
        if self.dialect in _READ_ONLY:
            self._connection.exec_driver_sql(_READ_ONLY[self.dialect])
        try:
            return self._work(self)
        except DBAPIError as error:
            if any(getattr(error.orig, name, None) == code for name, code in _REFUSED_WRITE.items()):
                raise PermissionError(f"a preview's SQL is read-only, and this would write: {error.orig}") from None
            raise
        finally:
            if self.dialect == "sqlite":  # There the setting outlasts the transaction.
                with self._lock:
                    self._interrupt = None
                self._connection.exec_driver_sql("PRAGMA query_only = OFF")

    def abandon(self) -> None:
        self._abandoned = True
        if self._interrupt is not None:
            threading.Thread(target=self._keep_interrupting, name="ultra-interrupt", daemon=True).start()

    def _keep_interrupting(self) -> None:
        """An interrupt that comes just before a statement starts is lost."""
        while True:
            with self._lock:
                if self._interrupt is None:
                    return
                with suppress(Exception):  # Each driver has errors of its own, and the rollback comes regardless.
                    self._interrupt()
            time.sleep(_INTERRUPT_EVERY)


class Pool:
    def __init__(self, url: URL, size: int) -> None:
        self._is_sqlite = url.get_backend_name() == "sqlite"
        size = 1 if is_in_memory(url) else size  # Each connection to memory would be a database of its own.
        # With psycopg a transaction begins only when told to: a lone query is atomic, and saves two round trips.
        self._begin = "BEGIN" if url.get_driver_name() == "psycopg" else None
        self.engine = create_engine(
            url,
            poolclass=QueuePool,
            pool_size=size,
            max_overflow=0,
            pool_timeout=None,
            pool_use_lifo=True,
            hide_parameters=True,
            isolation_level="AUTOCOMMIT" if self._begin else None,
            connect_args=_CONNECT_ARGUMENTS.get(url.get_driver_name(), {}),
        )
        if self._is_sqlite:
            event.listen(self.engine, "connect", lambda driver, _: driver.execute("PRAGMA foreign_keys = ON"))
            # A commit that a deferred constraint refuses leaves its transaction open.
            event.listen(self.engine, "checkin", lambda driver, _: driver and driver.rollback())
        self._slots = asyncio.Semaphore(size)
        # SQLite has one writer at a time, and the others would poll for their turn.
        self._write_slots = asyncio.Semaphore(1 if self._is_sqlite else size)

    async def run(self, transaction: Transaction[T], *, writes: bool, autocommit: bool = False) -> T:
        autocommit = autocommit and not transaction.read_only
        try:
            if not writes:
                async with self._slots:
                    return await in_thread(self._run, transaction, None if autocommit else self._begin)
            # Python's sqlite3 begins no transaction for DDL. EXCLUSIVE makes the wait for readers come before the
            # work and not in the commit, where a timeout could no longer roll back.
            begin = "BEGIN EXCLUSIVE" if self._is_sqlite else self._begin
            async with self._write_slots, self._slots:
                return await in_thread(self._run, transaction, begin)
        except asyncio.CancelledError:
            transaction.abandon()
            raise

    def _run(self, transaction: Transaction[T], begin: str | None) -> T:
        try:
            with self.engine.connect() as connection:
                return transaction.run(connection, begin)
        except DBAPIError as error:
            if not error.connection_invalidated or transaction.is_committing:
                raise
        # The server had closed the pooled connection, and nothing was committed. This spares a ping before each use.
        with self.engine.connect() as connection:
            return transaction.run(connection, begin)


@asynccontextmanager
async def open_pool(url: URL, size: int, setup: Sequence[Statement]) -> AsyncIterator[Pool]:
    def prepare(transaction: Transaction[None]) -> None:
        for statement in setup:
            transaction.execute(clause(statement)).close()

    pool = Pool(url, size)
    try:
        await pool.run(Transaction(prepare), writes=bool(setup))  # With none, this shows that the database is there.
        yield pool
    finally:
        pool.engine.dispose()
