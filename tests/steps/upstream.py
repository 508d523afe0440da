"""A loopback HTTP server that records what it gets and answers as a test tells it."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG = object()
"""Never answer, and record it when the client leaves."""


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
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = Seen(self.command, self.path, dict(self.headers), body, self.client_address[1])
        self.server.seen.append(seen)
        reply = self.server.answer(seen)
        if reply is HANG:
            self.rfile.read()
            self.server.abandoned.append(seen)
            self.close_connection = True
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

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class Upstream(ThreadingHTTPServer):
    """`answer(seen)` gives JSON, `(status, headers, JSON or bytes)` or `HANG`."""

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.seen = []
        self.abandoned = []
        self.answer = lambda seen: {"target": seen.target}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # Tests hang up on purpose.
