"""Let concurrent callers share one round trip."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from itertools import chain, repeat
from typing import Any, Generic, TypeVar

from ultra_asgi.connectors.brokers.contract import PartlyStored, Refused

T = TypeVar("T")

MAX_BATCH = 1000


class Batcher(Generic[T]):
    """Calls `send` with whatever gathered during its last call, so a lone item never waits for company."""

    def __init__(self, send: Callable[[list[T]], Awaitable[Sequence[Any] | None]]) -> None:
        self._send = send
        self._waiting: deque[tuple[T, asyncio.Future[Any]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    def submit(self, item: T) -> asyncio.Future[Any]:
        """Give the future of what `send` answers for `item`."""
        loop = asyncio.get_running_loop()
        self._waiting.append((item, answer := loop.create_future()))
        if self._sender is None or self._sender.done():
            self._sender = loop.create_task(self._send_all(), context=Context())
        return answer

    async def _send_all(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(MAX_BATCH, len(self._waiting)))]
            if batch := [each for each in batch if not each[1].done()]:
                await self._send_batch(batch)

    async def _send_batch(self, batch: list[tuple[T, asyncio.Future[Any]]]) -> None:
        """Every failure goes to the callers whom it concerns, so the task that sends cannot die of one."""
        try:
            results = await self._send([item for item, _ in batch]) or [None] * len(batch)
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)
        except Exception as error:
            if isinstance(error, Refused) and len(batch) > 1:
                middle = len(batch) // 2
                await self._send_batch(batch[:middle])
                await self._send_batch(batch[middle:])
                return
            errors = error.errors if isinstance(error, PartlyStored) else ()
            for (_, answer), own_error in zip(batch, chain(errors, repeat(error)), strict=False):
                if answer.done():
                    continue
                if own_error is None:
                    answer.set_result(None)
                else:
                    answer.set_exception(own_error)
