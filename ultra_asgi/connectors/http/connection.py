"""One HTTP/1.1 connection: asyncio moves the bytes, and llhttp (through httptools) parses them.

A connection carries one exchange at a time. Each ends exactly once, in `_end`, which tells the pool. Only a connection
whose request was sent whole, and whose response was received whole with nothing after it, stays open for the next. So
no caller can ever read a part of another's response.

The ready-made clients do not fit. httpx and aiohttp cost several times the rest of a request, and pyreqwest cannot be
used in a process that was forked after its first call.
"""

import asyncio
import select
import ssl
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from ultra_asgi._runtime.spool import Spool
from ultra_asgi.connectors.http.address import Origin
from ultra_asgi.document import Binary

IDLE_SECONDS = 4.0
"""Servers often close an idle connection after 5 s, and a request sent at that moment is lost."""
SILENT_SECONDS = 300.0
"""The step's `timeout` and the task's are the real bounds. This only ends a run that has neither."""
MAX_HEAD = 128 << 10
READ_AHEAD = 512 << 10


class TransportError(Exception):
    """The exchange broke off. Where the request `was_sent`, the server may have acted on it."""

    def __init__(
        self, message: str, *, was_sent: bool = True, is_timeout: bool = False, is_transient: bool = True
    ) -> None:
        super().__init__(message)
        self.was_sent = was_sent
        self.is_timeout = is_timeout
        self.is_transient = is_transient


@dataclass
class Upload:
    """A request's body that is sent as it comes. Without a `length` it goes in chunked coding."""

    source: Binary
    length: int | None
    has_begun: bool = False
    """Once it has, another attempt would send only the rest, as if that were the whole."""


class Response:
    """What has arrived so far. It has a `status` once its head is whole."""

    status = 0
    reason = b""
    version = "1.1"
    cookies: tuple[str, ...] = ()
    has_begun = False
    """Whether any byte of it has come."""
    is_being_read = False
    error: Exception | None = None
    _spool: Spool | None = None
    _spool_limit = 0
    _held = 0
    _waiter: asyncio.Future[None] | None = None

    def __init__(self, connection: "Connection") -> None:
        self.connection: Connection | None = connection
        """`None` once the exchange is over, however it ended."""
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []

    def changed(self) -> asyncio.Future[None]:
        """Give a future that is done when more has arrived, or the exchange is over."""
        assert self.connection is not None
        self._waiter = self.connection.loop.create_future()
        return self._waiter

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def put(self, chunk: bytes) -> bool:
        """Hold a part of the body for the reader, and say whether there is room for more."""
        if self._spool is not None:
            self._spool.put(chunk)
            return self._spool.size <= self._spool_limit
        self.chunks.append(chunk)
        self._held += len(chunk)
        return self._held < READ_AHEAD

    async def read(self) -> bytes:
        """Give what has arrived of the body, or `b""` at its end. One that broke off raises instead of ending."""
        self.is_being_read = True
        while True:
            if self.chunks:
                data = b"".join(self.chunks)
                self.chunks, self._held = [], 0
                return data
            if self._spool is not None and self._spool.size:
                return self._spool.take()
            self._spool = None
            if self.error is not None:
                raise self.error
            if self.connection is None:
                return b""
            self.connection.resume_reading()
            await self.changed()

    def set_aside(self, limit: int) -> None:
        """Take up to `limit` more bytes without waiting for a reader, so that the connection comes free."""
        if self.connection is not None and self._spool is None:
            self._spool, self._spool_limit = Spool(), limit
            self.connection.resume_reading()

    def close(self) -> None:
        if self.connection is not None:
            self.connection.fail(TransportError("the response was closed before its end"))


class Connection(asyncio.Protocol):
    """A pool sets `on_end` to hear that an exchange is over, and `on_full` that a response waits for its reader."""

    transport: asyncio.Transport
    _timer: asyncio.TimerHandle

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.is_open = True
        self.active_at = monotonic()
        self.proxy_headers: str | None = None
        """The lines to add to each request, where the other end is a proxy that forwards it."""
        self.on_end: Callable[[Connection], None] = lambda connection: None
        self.on_full: Callable[[Response], None] = lambda response: None
        self._parser = self._new_parser()
        self._response: Response | None = None
        self._upload: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._is_tunnel_pending = False
        self._is_paused = False
        self._is_head_only = False
        self._is_answered = False
        self._keeps_alive = False
        self._bytes_outside_body = 0

    def send(self, head: bytes, body: bytes | Upload, is_head_only: bool) -> Response:
        """Begin an exchange. `is_head_only` says that the response has no body, whatever its headers say."""
        response = self._response = Response(self)
        self._is_head_only = is_head_only
        self._is_answered = False
        self._bytes_outside_body = 0
        self.active_at = monotonic()
        if not self.is_open or self.transport.is_closing():
            self.fail(TransportError("the server closed the connection", was_sent=False))
        elif isinstance(body, bytes):
            self.transport.write(head + body)
        else:
            body.has_begun = True
            self.transport.write(head)
            self._upload = self.loop.create_task(self._send_upload(body))
        return response

    async def tunnel(self, origin: Origin, proxy_headers: str, tls: ssl.SSLContext) -> None:
        """Have the proxy at the other end connect to `origin`, and speak TLS through it."""
        place = f"{origin.authority}:{origin.port}" if origin.has_usual_port else origin.authority
        self._is_tunnel_pending = True
        response = self.send(f"CONNECT {place} HTTP/1.1\r\nhost: {place}\r\n{proxy_headers}\r\n".encode(), b"", True)
        while response.connection is not None:
            await response.changed()
        if response.error is not None:
            raise response.error
        if response.status >= 300 or not self.is_open:
            raise TransportError(f"the proxy answered {response.status}")
        self._timer.cancel()  # A slow handshake is not idleness.
        secured = await self.loop.start_tls(self.transport, self, tls, server_hostname=origin.host)
        assert secured is not None
        self._is_tunnel_pending = False
        self.connection_made(secured)

    def has_news(self) -> bool:
        """Say whether the socket holds something, such as its end, that the event loop has not yet reported."""
        if self.transport.is_closing():
            return True
        socket = self.transport.get_extra_info("socket")
        if not hasattr(select, "poll"):  # Windows.
            return bool(select.select([socket], [], [], 0)[0])
        poll = select.poll()
        poll.register(socket.fileno(), select.POLLIN)
        return bool(poll.poll(0))

    def resume_reading(self) -> None:
        if self._is_paused and self.is_open:
            self._is_paused = False
            self.active_at = monotonic()
            self.transport.resume_reading()

    def fail(self, error: Exception) -> None:
        """Close, and end the exchange with `error` if there is one."""
        self.close()
        if self._response is not None:
            self._response.error = error
            self._end(self._response)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.transport.abort()
        self._timer.cancel()

    def _end(self, response: Response) -> None:
        if self._upload is not None:
            self._upload.cancel()
            self._upload = None
            self.close()
        elif not self._keeps_alive:
            self.close()
        elif self._is_head_only:
            self._parser = self._new_parser()  # The old one still expects the body.
        self.resume_reading()
        self._response = response.connection = None
        response.wake()
        self.on_end(self)

    def _new_parser(self) -> HttpResponseParser:
        parser = HttpResponseParser(self)
        # Browsers and other clients read such responses too. None of these changes where a body ends.
        parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        return parser

    def _check_silence(self) -> None:
        """One slow timer for each connection costs far less than one for each request."""
        limit = IDLE_SECONDS if self._response is None else SILENT_SECONDS
        if monotonic() - self.active_at >= limit:
            self.fail(TransportError(f"nothing moved for {limit:g} s", is_timeout=True))
        else:
            self._timer = self.loop.call_later(IDLE_SECONDS, self._check_silence)

    async def _send_upload(self, upload: Upload) -> None:
        """The last bytes go only once the source has ended well, so that no server takes a part for the whole."""
        size = 0
        ending = b"0\r\n\r\n" if upload.length is None else b""
        try:
            async with aclosing(aiter(upload.source)) as chunks:
                async for chunk in chunks:
                    if not chunk:
                        continue
                    size += len(chunk)
                    if upload.length is None:
                        await self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                    elif size < upload.length:
                        await self._write(chunk)
                    elif size == upload.length:
                        ending = chunk
                    else:
                        break
            if upload.length not in (None, size):
                raise ValueError(f"the body does not have the {upload.length} bytes that its content-length says")
            await self._write(ending)
        except Exception as error:
            self.fail(error)
            return
        self._upload = None
        if self._is_answered and self._response is not None:
            self._end(self._response)

    async def _write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
        self.active_at = monotonic()
        if self._writable.is_set():
            await asyncio.sleep(0)  # A source need not wait, and the loop must get to read an early answer.
        else:
            await self._writable.wait()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.active_at = monotonic()
        self._timer = self.loop.call_later(IDLE_SECONDS, self._check_silence)

    def data_received(self, data: bytes) -> None:
        response = self._response
        if response is None:
            self.close()
            return
        response.has_begun = True
        self.active_at = monotonic()
        self._bytes_outside_body += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self._is_answered:
                self.fail(TransportError(f"the response is not valid HTTP: {error.__context__ or error}"))
                return
            self._keeps_alive = False  # Something followed a whole response.
        if self._is_answered:
            # A server that accepts early may still be reading. One that refuses has no use for the rest.
            if self._upload is None or response.status >= 300:
                self._end(response)
        elif self._bytes_outside_body > MAX_HEAD:
            self.fail(TransportError(f"the response's headers are over {MAX_HEAD} bytes", is_transient=False))
        else:
            response.wake()
            if self._is_paused:
                self.on_full(response)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self.close()
        response = self._response
        if response is None:
            return
        if self._is_answered or (error is None and _ends_with_connection(response)):
            self._end(response)
        elif error is not None:
            self.fail(TransportError(str(error) or type(error).__name__))
        else:
            self.fail(TransportError("the server closed the connection before its response was whole"))

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # What the parser calls, and only during an exchange.

    def on_message_begin(self) -> None:
        if self._is_answered:
            raise TransportError("a second response")

    def on_status(self, reason: bytes) -> None:
        assert self._response is not None
        self._response.reason += reason

    def on_header(self, raw_name: bytes, raw_value: bytes) -> None:
        response = self._response
        if response is None or response.status:  # Trailers are left out.
            return
        name = raw_name.decode("latin-1").lower()
        try:
            value = raw_value.strip().decode()
        except UnicodeDecodeError:
            value = raw_value.strip().decode("latin-1")
        if name == "set-cookie":
            response.cookies += (value,)
        if name in response.headers:
            value = f"{response.headers[name]}, {value}"
        response.headers[name] = value

    def on_headers_complete(self) -> None:
        response, parser = self._response, self._parser
        assert response is not None
        status = parser.get_status_code()
        if status < 200:  # An interim response, such as 103. The real one follows.
            response.reason, response.headers, response.cookies = b"", {}, ()
            return
        response.status = status
        response.version = parser.get_http_version()
        self._keeps_alive = parser.should_keep_alive() or self._is_tunnel_pending
        self._is_answered = self._is_head_only

    def on_body(self, chunk: bytes) -> None:
        if self._is_answered or self._response is None:
            raise TransportError("a body where none belongs")
        self._bytes_outside_body = 0
        if not self._response.put(chunk) and not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()

    def on_message_complete(self) -> None:
        assert self._response is not None
        self._is_answered = self._response.status != 0


def _ends_with_connection(response: Response) -> bool:
    headers = response.headers
    is_framed = "content-length" in headers or "transfer-encoding" in headers
    return response.status != 0 and not is_framed
