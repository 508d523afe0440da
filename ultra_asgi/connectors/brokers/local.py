"""What the two brokers without a server share: a thread for the disk, and polling."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from time import monotonic
from typing import Any, Self, TypeVar

from ultra_asgi.connectors.brokers.contract import Connected, Delivery

T = TypeVar("T")

POLL = 0.05
MAX_TAKE_BYTES = 16 << 20


class OnDisk(Connected[tuple[ThreadPoolExecutor, Any]]):
    """Runs its calls one at a time in a thread of its own."""

    def twin(self) -> Self:
        """It borrows that thread, and what is open there."""
        twin = super().twin()
        twin._current = self._current and (self._current[0], AsyncExitStack())
        return twin

    @abstractmethod
    def _open(self, closing: ExitStack) -> Any:
        """Open, in that thread, what each call gets as its first argument."""

    async def _connect(self, closing: AsyncExitStack) -> tuple[ThreadPoolExecutor, Any]:
        thread, opened = ThreadPoolExecutor(1, "ultra-queue"), ExitStack()
        closing.callback(thread.shutdown, wait=False)
        closing.push_async_callback(lambda: asyncio.wrap_future(thread.submit(opened.close)))
        return thread, await asyncio.wrap_future(thread.submit(self._open, opened))

    async def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        async with self._connection() as (thread, opened):
            return await asyncio.wrap_future(thread.submit(function, opened, *arguments))


async def poll(look: Callable[[], Awaitable[list[Delivery]]], wait: float) -> list[Delivery]:
    deadline = monotonic() + wait
    while not (found := await look()) and monotonic() < deadline:
        await asyncio.sleep(POLL)
    return found
