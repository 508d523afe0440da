"""Look at the start of a binary stream, and let it flow on."""

from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from itertools import chain

from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.document import Binary

HEAD_BYTES = 8 << 10


async def peek(binary: Binary, cleanup: AsyncExitStack, size: int = HEAD_BYTES) -> tuple[bytes, Binary]:
    """Give the first `size` bytes, and a `Binary` with all of them. A failure to read is left for its reader."""
    if isinstance(binary.body, bytes | bytearray | str):
        return next(iter(binary), b"")[:size], binary
    start = bytearray()
    failures: list[Exception] = []

    def start_again() -> Iterator[bytes]:
        yield bytes(start)
        if failures:
            raise failures[0]

    async def whole_stream() -> AsyncIterator[bytes]:
        for chunk in start_again():
            yield chunk
        async for chunk in stream:
            yield chunk

    if isinstance(binary.body, AsyncIterable):
        stream = await cleanup.enter_async_context(aclosing(aiter(binary)))
        whole, read = Binary(binary.header, whole_stream()), partial(anext, stream, None)
    else:  # It stays a plain iterable, which an inline function can read.
        chunks = binary.__iter__()
        cleanup.callback(_close, chunks)
        whole, read = Binary(binary.header, chain(start_again(), chunks)), partial(in_thread, next, chunks, None)
    try:
        while len(start) < size:
            if (chunk := await read()) is None:
                return bytes(start), Binary(binary.header, bytes(start))
            start += chunk
    except Exception as error:
        failures.append(error)
    return bytes(start[:size]), whole


def _close(chunks: Generator[bytes, None, None]) -> None:
    with suppress(ValueError):  # A worker thread is still reading it, and closes it when that read ends.
        chunks.close()
