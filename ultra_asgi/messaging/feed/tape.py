"""A client's upload on its way to a worker."""

import asyncio
from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile

from ultra_asgi.http.body import CHUNK
from ultra_asgi.messaging.feed.link import WINDOW, Link


class Tape:
    """Reads the client only as fast as a worker takes. With `keeps`, it can play again, from disk, to another."""

    def __init__(self, first: bytes, chunks: AsyncIterator[bytes], keeps: bool) -> None:
        self._first = first
        self._chunks = chunks
        self._kept = SpooledTemporaryFile(WINDOW) if keeps else None  # noqa: SIM115
        self._reading: asyncio.Task[bytes] | None = None

    async def play(self, link: Link) -> None:
        await link.write(self._first)
        if self._kept is not None:
            self._kept.seek(0)
            while chunk := self._kept.read(CHUNK):
                await link.write(chunk)
        while True:
            # Losing a worker cancels this, which must not end the upload.
            self._reading = self._reading or asyncio.create_task(self._read())
            chunk = await asyncio.shield(self._reading)
            if not chunk:
                return link.end("whole")
            self._reading = None
            if self._kept is not None:
                self._kept.write(chunk)
            await link.write(chunk)

    def close(self) -> None:
        if self._reading is not None:
            self._reading.cancel()
        if self._kept is not None:
            self._kept.close()

    async def _read(self) -> bytes:
        return await anext(self._chunks, b"")
