"""Carry documents or bytes from one branch of a run to another, in bounded memory."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from ultra_asgi._runtime.spool import Spool
from ultra_asgi.errors import UltraError

PIPE_BYTES = 1 << 18


class CutShort(UltraError):
    """A binary body will never be whole, because the run that made it has failed."""


class Channel:
    """A queue with one reader. `put` never waits: a writer asks for `room` when it can afford to."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.items: list[Any] = []
        self.ended = False
        self.closed = False
        """Whether the reader has left."""
        self.load = 0
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def is_full(self) -> bool:
        return self.load >= self.limit and not self.closed

    def put(self, items: list[Any], load: int = 1) -> None:
        if items and not self.closed:
            self.items += items
            self.load += load
            self.notify()

    def end(self) -> None:
        self.ended = True
        self.notify()

    def close(self) -> None:
        self.closed, self.items = True, []
        self.notify()

    async def room(self) -> None:
        while self.is_full:
            await self.change()

    async def ready(self) -> None:
        while not (self.items or self.ended or self.closed):
            await self.change()

    def take(self) -> list[Any]:
        items, self.items, self.load = self.items, [], 0
        self.notify()
        return items

    async def batches(self) -> AsyncGenerator[list[Any], None]:
        try:
            await self.ready()
            while self.items:
                yield self.take()
                await self.ready()
        finally:
            self.close()

    def notify(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)

    async def change(self) -> None:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter


class Pipe(Channel):
    """The body of a `Binary` that a run is still writing.

    Until it has a reader it overflows to disk, since that reader may be waiting for the stream to end.
    """

    def __init__(self) -> None:
        super().__init__(PIPE_BYTES)
        self._is_read = self._is_released = self._is_cut = False
        self._overflow = Spool()

    @property
    def is_full(self) -> bool:
        return self._is_read and not self._is_released and super().is_full

    def put(self, items: list[Any], load: int = 1) -> None:
        if self.load >= self.limit and not self.closed and not self.is_full:
            self._overflow.put(b"".join(self.take()))
        chunks = [chunk.encode() if isinstance(chunk, str) else chunk for chunk in items if chunk]
        super().put(chunks, sum(map(len, chunks)))

    def body(self) -> "bytes | Pipe":
        """Give the bytes where all are here already, as those are far cheaper to send than a stream."""
        return b"".join(self.take()) if self.ended and not self._is_cut and not self._overflow.size else self

    def release(self) -> None:
        """Stop holding the writer back: the reader will not go on until the run has ended."""
        self._is_released = True
        self.notify()

    def cut(self) -> None:
        if not self.ended:
            self._is_cut = True
            self.end()

    def __aiter__(self) -> "Pipe":
        return self

    async def __anext__(self) -> bytes:
        self._is_read = True
        if not self._overflow.size:
            await self.ready()
        if self._overflow.size:
            return self._overflow.take()
        if self._is_cut:
            raise CutShort("the run failed before this body was whole")
        if not self.items:
            raise StopAsyncIteration
        return b"".join(self.take())

    async def aclose(self) -> None:
        self._overflow.clear()
        self.close()
