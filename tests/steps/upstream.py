"""A loopback HTTP server that records what it gets and answers as a test tells it."""

import json
import select
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG = object()
"""Never answer, and record it when the client leaves."""


class Raw(NamedTuple):
    """Send these bytes as they are, each piece as it comes. Then hang up, unless the connection `stays`."""

    pieces: Iterable[bytes] = ()
    stays: bool = False


DROP = Raw()
"""Hang up without an answer."""


def chunked(chunks, *headers):
    """Answer with a stream. A chunk that is `None` breaks it off."""

    def pieces():
        yield "\r\n".join(
            ["HTTP/1.1 200 OK", "transfer-encoding: chunked", "connection: close", *headers, "\r\n"]
        ).encode()
        for chunk in chunks:
            if chunk is None:
                return
            yield b"%x\r\n%b\r\n" % (len(chunk), chunk)
        yield b"0\r\n\r\n"

    return Raw(pieces())


def in_turn(*replies):
    """Give an `answer` that uses each of `replies` once, and then keeps to the last."""
    remaining = iter(replies)
    return lambda seen: next(remaining, replies[-1])


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes
    port: int


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.read_body()
        seen = Seen(self.command, self.path, dict(self.headers), body, self.client_address[1])
        self.server.seen.append(seen)
        reply = self.server.answer(seen)
        if reply is HANG:
            self.rfile.read()
            self.server.abandoned.append(seen)
            self.close_connection = True
            return
        if isinstance(reply, Raw):
            self.close_connection = not reply.stays
            try:
                for piece in reply.pieces:
                    self.wfile.write(piece)
            except ConnectionError:
                self.server.abandoned.append(seen)
            return
        status, headers, content = reply if isinstance(reply, tuple) else (200, {}, reply)
        if not isinstance(content, bytes):
            headers, content = {"content-type": "application/json", **headers}, json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"content-length": len(content), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def read_body(self):
        """A body that breaks off raises, so that its request is never `seen`."""
        if "transfer-encoding" not in self.headers:
            body = self.rfile.read(length := int(self.headers.get("content-length", 0)))
            assert len(body) == length
            return body
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
            self.server.uploaded.append(chunks[-1])
        self.rfile.readline()
        return b"".join(chunks)

    def do_CONNECT(self):
        """Be a proxy, for another server on this machine."""
        self.server.seen.append(Seen(self.command, self.path, dict(self.headers), b"", self.client_address[1]))
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as target:
            self.wfile.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
            other = {target: self.connection, self.connection: target}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    def log_message(self, *arguments):
        pass


class Upstream(ThreadingHTTPServer):
    """`answer(seen)` gives JSON, `(status, headers, JSON or bytes)`, a `Raw` or `HANG`."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.seen = []
        self.abandoned = []
        self.uploaded = []
        self.answer = lambda seen: {"target": seen.target}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # Tests hang up on purpose.
