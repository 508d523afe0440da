"""Read a WSGI request's body."""

import threading
from collections.abc import Iterator, Mapping
from socket import socket
from time import monotonic
from typing import IO, Any

from ultra_asgi._runtime.spool import Spool
from ultra_asgi.document import Context
from ultra_asgi.errors import HTTPError
from ultra_asgi.http.body import CHUNK, Inflater, Meter, cut_short
from ultra_asgi.http.problems import timed_out

_LONGEST_WAIT = 24 * 3600.0


def read_some(environ: Mapping[str, Any], size: int, timeout: float) -> bytes:
    try:
        if "gunicorn.socket" in environ:
            return _read_in_time(environ["wsgi.input"], environ["gunicorn.socket"], size, timeout)
        return environ["wsgi.input"].read(size)  # type: ignore[no-any-return]
    except TimeoutError:
        raise timed_out(timeout) from None
    except Exception as error:  # Each server has its own exceptions for a broken upload.
        raise cut_short() from error


def _read_in_time(source: IO[bytes], connection: socket, size: int, timeout: float) -> bytes:
    """Left alone, gunicorn waits for ever on a client that has gone silent."""
    usual = connection.gettimeout()
    connection.settimeout(min(timeout, _LONGEST_WAIT))
    try:
        return source.read(size)
    finally:
        connection.settimeout(usual)


def read_chunks(
    environ: Mapping[str, Any], length: int | None, limit: int, timeout: float, size: int = CHUNK
) -> Iterator[bytes]:
    """Give `length` bytes, or without a length all that the server has."""
    if length is None and not environ.get("wsgi.input_terminated"):
        if "HTTP_TRANSFER_ENCODING" in environ:
            raise HTTPError(411, "this server needs a content-length")
        return
    meter = Meter(limit, length or 0)
    remaining = limit + 1 if length is None else length
    while remaining > 0 and (chunk := read_some(environ, min(remaining, size), timeout)):
        remaining -= len(chunk)
        yield meter.count(chunk)
    meter.end()


def read_rest(
    start: bytes, environ: Mapping[str, Any], length: int | None, limit: int, timeout: float, deadline: float
) -> bytes:
    """Join a body that begins with `start`."""
    chunks = [start]
    for chunk in read_chunks(environ, length and length - len(start), limit, timeout, 16 * CHUNK):
        chunks.append(chunk)
        if monotonic() > deadline:
            raise timed_out(timeout)
    return b"".join(chunks)


class WsgiUpload:
    """Gives a body to the pipeline as it asks, in whichever thread that is."""

    def __init__(self, source: Iterator[bytes], context: Context, timeout: float) -> None:
        self._source = source
        self._context = context
        self._timeout = timeout
        self._spool = Spool()
        self._lock = threading.Lock()
        self._error: HTTPError | None = None
        self._is_whole = False

    def chunks(self, inflater: Inflater | None) -> Iterator[bytes]:
        while True:
            with self._lock:
                chunk = self._spool.take() or self._read()
            if not chunk:
                break
            for piece in inflater.inflate(chunk) if inflater else (chunk,):
                self._context.deadline = monotonic() + self._timeout
                yield piece
        if inflater:
            inflater.end()

    def spool_rest(self) -> None:
        """Finish reading before a response begins: a client that sends all before it reads would block the server."""
        with self._lock:
            while chunk := self._read():
                self._spool.put(chunk)

    def close(self, still_read: bool) -> None:
        """End the request. The input is the server's again, so what is unread must not pass for the end."""
        if not (still_read and self._is_whole):
            self._error = self._error or cut_short()

    def _read(self) -> bytes:
        if self._error:
            raise self._error
        try:
            chunk = next(self._source, b"")
            if self._context.remaining == 0:
                raise timed_out(self._timeout)
        except HTTPError as error:
            self._error = error
            raise
        self._context.deadline = monotonic() + self._timeout
        self._is_whole = not chunk
        return chunk
