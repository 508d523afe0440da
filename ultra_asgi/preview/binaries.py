"""Look at the start of a binary stream, and let it flow on."""

from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterator
from contextlib import AsyncExitStack, aclosing, closing

from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.document import Binary

HEAD_BYTES = 8 << 10


class _Start:
    """The first chunks of a body, and how it ended if it has."""

    def __init__(self, wanted: int) -> None:
        self.data = bytearray()
        self.is_whole = False
        self.error: Exception | None = None
        self._wanted = wanted

    @property
    def wants_more(self) -> bool:
        return len(self.data) < self._wanted and not self.is_whole

    def take(self, chunk: bytes | None) -> None:
        self.data += chunk or b""
        self.is_whole = chunk is None

    def read(self, chunks: Iterator[bytes]) -> None:
        while self.wants_more:
            self.take(next(chunks, None))

    def again(self) -> Iterator[bytes]:
        yield bytes(self.data)
        if self.error is not None:
            raise self.error


async def peek(binary: Binary, cleanup: AsyncExitStack, size: int = HEAD_BYTES) -> tuple[bytes, Binary]:
    """Give the first `size` bytes, and a `Binary` with all of them. A failure to read is left for its reader."""
    if isinstance(binary.body, bytes | bytearray | str):
        return next(iter(binary), b"")[:size], binary
    start = _Start(size)
    body: AsyncGenerator[bytes, None] | Generator[bytes, None, None]
    try:
        if isinstance(binary.body, AsyncIterable):
            stream = await cleanup.enter_async_context(aclosing(aiter(binary)))
            body = _resumed_async(start, stream)
            while start.wants_more:
                start.take(await anext(stream, None))
        else:  # It stays a plain iterable, which an inline function can read.
            chunks = binary.__iter__()
            cleanup.callback(_close_unless_running, chunks)
            body = _resumed(start, chunks)
            await in_thread(start.read, chunks)
    except Exception as error:
        start.error = error
    return bytes(start.data[:size]), Binary(binary.header, bytes(start.data) if start.is_whole else body)


def _close_unless_running(chunks: Generator[bytes, None, None]) -> None:
    """A worker thread that is still reading closes it when that read ends."""
    try:
        chunks.close()
    except ValueError:
        pass


def _resumed(start: _Start, rest: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    with closing(rest):
        yield from start.again()
        yield from rest


async def _resumed_async(start: _Start, rest: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(rest):
        for chunk in start.again():
            yield chunk
        async for chunk in rest:
            yield chunk
