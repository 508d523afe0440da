"""What the drivers that block have in common: each piece of work runs whole in a thread, and can be abandoned."""

import asyncio
import threading
from abc import abstractmethod
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from ultra_asgi._runtime.coroutines import at_once
from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.connectors.sql.driver import Connection, Statement, Work

T = TypeVar("T")

FETCH_ROWS = 16
"""How many rows a stream fetches at once. More would be little faster, and rows may be large."""
_INTERRUPT_EVERY = 0.02


class AbandonedError(Exception):
    """Nobody waits for the work any more."""


class BlockingConnection(Connection):
    def __init__(self) -> None:
        self._busy = threading.Lock()
        self._ticket: object | None = None
        """Stands for the work that a caller is waiting for."""
        self._is_closed = False

    def perform(self, work: Work[T], lone_query: Statement | None = None) -> Awaitable[T]:
        return self._in_thread(work)

    async def _in_thread(self, work: Work[T]) -> T:
        ticket = self._ticket = object()

        def job() -> T:
            with self._busy:
                if self._ticket is not ticket:  # Its caller left before the thread had started.
                    raise AbandonedError
                return at_once(work(self))

        try:
            return await in_thread(job)
        finally:
            if self._ticket is ticket:
                self._ticket = None

    def check(self) -> None:
        """Stop work that has been abandoned, before its next statement or its commit."""
        if self._ticket is None:
            raise AbandonedError

    async def settle(self) -> None:
        self._ticket = None
        while self._busy.locked():  # An interrupt that comes just before a statement starts is lost.
            await self.interrupt()
            await asyncio.sleep(_INTERRUPT_EVERY)

    def is_closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._ticket = None
        if self._busy.locked():
            threading.Thread(target=self._close_when_idle, name="ultra-close", daemon=True).start()
        else:
            self._close_when_idle()

    def _close_when_idle(self) -> None:
        with self._busy, suppress(Exception):  # One that is broken may fail to say goodbye.
            self.disconnect()

    @abstractmethod
    async def interrupt(self) -> None:
        """Ask the statement that is running to stop. This is called on the loop."""

    @abstractmethod
    def disconnect(self) -> None: ...
