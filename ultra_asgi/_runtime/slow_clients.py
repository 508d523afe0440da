"""Close the connections that uvicorn would keep for ever.

uvicorn times a connection only between an answer and the next byte, and puts no limit on a request's head. A client
that sends nothing, sends half a head, or never reads its answer holds a socket and its buffers. This subclass of its
protocol reads `cycle`, `scope` and `pipeline`, which are not public. A slow timer for each connection looks at them, so
a request pays for no timer of its own. `tests/cli/test_deploying.py` has the trials.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS = 10.0
"""For a whole head to arrive, from the connection's start or the last answer."""
SEND_SECONDS = 60.0
"""For a client to take any more of an answer that is ready."""
MAX_HEAD_BYTES = 64 << 10
"""Of a head, beyond what came in its first read."""
LOOK_SECONDS = 1.0

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
_feed = HttpToolsProtocol.data_received


class GuardedProtocol(HttpToolsProtocol):
    _head_bytes = 0
    _head: object = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(LOOK_SECONDS, self._look, (None, 0), LOOK_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        scope = self.scope
        _feed(self, data)
        # Each request begins with a new scope, and gets its cycle once its head is whole.
        if self.scope is scope and (self.cycle is None or self.cycle.scope is not scope):
            if self._head is not scope:
                self._head, self._head_bytes = scope, 0
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                if self.cycle is None or self.cycle.response_complete:
                    self.transport.write(_TOO_LARGE)
                self.transport.close()

    def _look(self, before: object, waited: float) -> None:
        """Close the connection if it has stood as it was `before` for too long."""
        unsent = self.transport.get_write_buffer_size()
        is_answered = self.cycle is None or self.cycle.response_complete
        now: object = (self.cycle, unsent)
        if not (is_answered or unsent):
            now, waited = None, 0  # A request is running, under its task's own timeout.
        elif now != before:
            waited = 0
        if waited >= (SEND_SECONDS if unsent else HEAD_SECONDS):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(LOOK_SECONDS, self._look, now, waited + LOOK_SECONDS)
