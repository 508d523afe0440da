"""Run branches side by side. The first failure cancels the rest, and none outlives the block."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ultra_asgi._runtime.cancelling import outlast
from ultra_asgi.engine.runtime.channels import Pipe

_ALL_ENDED = 0


class Branches:
    """Like a `TaskGroup`, but it raises the first failure as it is, and has marks that branches can wait for."""

    __slots__ = ("_cancellations", "_failure", "_loop", "_marks", "_owner", "_pipes", "_running", "_stopping", "_tasks")

    def __init__(self, *pipes: Pipe) -> None:
        self._pipes = pipes
        self._tasks: list[asyncio.Task[None]] = []
        self._running = 0
        self._marks: dict[int, list[asyncio.Future[None]] | None] = {}
        self._failure: BaseException | None = None
        self._stopping = False

    async def __aenter__(self) -> "Branches":
        owner = asyncio.current_task()
        assert owner is not None
        self._owner, self._loop, self._cancellations = owner, owner.get_loop(), owner.cancelling()
        return self

    def start(self, branch: Callable[[], Awaitable[None]]) -> None:
        self._running += 1
        self._tasks.append(self._loop.create_task(self._run(branch)))

    def go_on(self) -> None:
        """Stop a branch whose step has swallowed its cancellation."""
        if self._stopping:
            raise asyncio.CancelledError

    def reach(self, mark: int) -> None:
        for waiter in self._marks.get(mark) or ():
            if not waiter.done():
                waiter.set_result(None)
        self._marks[mark] = None

    async def reached(self, mark: int) -> None:
        if (waiters := self._marks.setdefault(mark, [])) is not None:
            waiters.append(waiter := self._loop.create_future())
            await waiter

    async def _run(self, branch: Callable[[], Awaitable[None]]) -> None:
        try:
            await branch()
        except BaseException as error:
            if not self._stopping:
                self._failure = error
                self._stop()
                self._owner.cancel()
        else:
            self._running -= 1
            if not self._running and _ALL_ENDED in self._marks:
                self.reach(_ALL_ENDED)

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            for task in self._tasks:
                if task is not asyncio.current_task():
                    task.cancel()
            for pipe in self._pipes:
                pipe.cut()

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None and not self._running:
            return
        if error is None and not self._stopping:
            try:
                return await self.reached(_ALL_ENDED)
            except asyncio.CancelledError as cancelled:
                error = cancelled
        self._stop()
        if isinstance(error, GeneratorExit):
            return
        interruption = await outlast(self._tasks)
        if self._failure is not None and self._owner.uncancel() <= self._cancellations:
            raise self._failure
        raise interruption or error or asyncio.CancelledError
