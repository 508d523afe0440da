"""A transaction that several steps share.

Steps find it in `open_transactions`, which branches, streams, threads and child pipelines all inherit. It takes a
connection only at its first statement. Its members, which are steps and nested transactions, take turns on that
connection, each behind a savepoint. A member that fails or is cancelled just leaves its savepoint standing, and whoever
comes next rolls back to it first. Where that fails, the database has given up the whole transaction, so every later
statement fails too, and so does the commit. No statement can thus run outside the transaction.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from itertools import count
from types import MappingProxyType
from typing import TypeVar

from ultra_asgi._runtime.resources import Resource
from ultra_asgi.connectors.sql.driver import Connection, Work
from ultra_asgi.connectors.sql.failures import ROLLED_BACK, Failure
from ultra_asgi.connectors.sql.pool import Pool
from ultra_asgi.errors import CallError

T = TypeVar("T")

AccountKey = tuple[str, str]
"""An account's name, and its driver's `identity`."""

open_transactions: ContextVar[Mapping[AccountKey, "Transaction"]] = ContextVar(
    "open_transactions", default=MappingProxyType({})
)

_GIVEN_UP = Failure("the database rolled the whole transaction back after an earlier failure", ROLLED_BACK)


class Transaction:
    """End it with `close`, whether or not `commit` was reached. One with an `outer` is a savepoint of that."""

    def __init__(self, pools: Resource[Pool], writes: bool, outer: "Transaction | None") -> None:
        self._pools = pools
        self._writes = writes
        self._outer = outer
        self._numbers: Iterator[int] = outer._numbers if outer else count(1)
        self._turn = asyncio.Lock()
        self._held: tuple[Pool, Connection] | None = None
        self._savepoint: str | None = None
        """That of the member whose turn it is, or of one that did not succeed."""
        self._is_over = False

    async def run(self, work: Work[T], keeps: bool = True) -> T:
        """Do `work` whole or not at all. Unless it `keeps` its changes, they are undone in any case."""

        async def behind_savepoint(connection: Connection) -> T:
            await connection.savepoint(name)
            result = await work(connection)
            if keeps:
                await connection.release(name)
            return result

        async with self._turn:
            try:
                name = await self._next_savepoint()
                result = await self._perform(behind_savepoint, raises_stale=True)
            except _StaleError:
                name = await self._next_savepoint()
                result = await self._perform(behind_savepoint)
            if keeps:
                self._savepoint = None
            return result

    async def commit(self) -> None:
        async with self._turn:
            if self._held is None:
                return
            await self._undo_failed_member()
            self._is_over = True
            outer = self._outer
            if outer is None:
                await self._perform(lambda connection: connection.commit())
                pool, connection = self._held
                self._held = None
                pool.release(connection)
            else:
                name = str(outer._savepoint)
                await self._perform(lambda connection: connection.release(name))
                outer._savepoint = None

    def close(self) -> None:
        """Undo whatever was not committed."""
        self._is_over = True
        self._let_go()

    def _let_go(self) -> None:
        if self._held is None:
            return
        (pool, connection), self._held = self._held, None
        if self._outer is not None:
            self._outer._turn.release()
            return
        if self._turn.locked() and not pool.driver.is_in_memory:
            connection.close()  # A task that a step left behind is still using it.
        pool.recover(connection)

    async def _next_savepoint(self) -> str:
        """Get the connection ready for a member. The caller has the turn."""
        if self._held is None and not self._is_over:
            await self._begin()
        if self._is_over:
            self.close()
            raise RuntimeError("the transaction that this step belongs to has ended")
        await self._undo_failed_member()
        self._savepoint = f"ultra_{next(self._numbers)}"
        return self._savepoint

    async def _begin(self) -> None:
        outer = self._outer
        if outer is None:
            pool = await self._pools.get()
            self._held = pool, await pool.acquire(self._writes, must_be_alive=True)
            self._held[1].is_committing = False
        else:
            await outer._turn.acquire()
            try:
                name = await outer._next_savepoint()
            except BaseException:
                outer._turn.release()
                raise
            self._held = outer._held
        try:
            await self._perform(
                lambda connection: connection.savepoint(name) if outer else connection.begin(self._writes)
            )
        except BaseException:
            self._let_go()
            raise

    async def _undo_failed_member(self) -> None:
        name = self._savepoint
        if name is None or self._held is None:
            return
        await self._held[1].settle()
        try:
            await self._perform(lambda connection: connection.rollback_to(name))
        except CallError:
            raise _GIVEN_UP.as_error() from None
        self._savepoint = None

    async def _perform(self, work: Work[T], raises_stale: bool = False) -> T:
        if self._held is None or self._is_abandoned():
            raise RuntimeError("the transaction that this step belongs to has ended")
        pool, connection = self._held
        try:
            return await connection.perform(work)
        except asyncio.CancelledError:
            pool.distrust_idle()
            raise
        except Exception as error:
            is_stale = raises_stale and connection.forget_if_stale(error)
            failure = pool.failure(error, connection)
            if failure is None:
                raise
        raise _StaleError if is_stale else failure.as_error(connection.is_committing)

    def _is_abandoned(self) -> bool:
        return self._held is None or bool(self._outer and self._outer._is_abandoned())


class _StaleError(Exception):
    """The schema has changed since a statement was prepared."""
