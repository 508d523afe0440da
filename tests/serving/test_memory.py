import os
import socket
import threading
from pathlib import Path

import pytest

from tests.serving.hosts import served
from tests.support import peak_memory

BLOCK = os.urandom(1 << 20)
BLOCKS = 1000


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory use from /proc")
@pytest.mark.parametrize("path", ["/pipe", "/pipe-sync"])
@pytest.mark.parametrize(("server", "host"), [("uvicorn", "starlette_host"), ("gunicorn", "flask_host")])
def test_a_gigabyte_streams_through_in_little_memory(server, host, path):
    assert added_memory(server, host, path) < 50e6


def added_memory(server, host, path):
    with served(server, f"tests.serving.apps:{host}") as client:
        client.post(path, content=b"warm")
        before = peak_memory(client.process.pid)
        with socket.create_connection(("127.0.0.1", client.base_url.port), 100) as connection:

            def upload():
                head = f"POST {path} HTTP/1.1\r\nHost: t\r\nConnection: close\r\nContent-Length: {BLOCKS << 20}\r\n\r\n"
                for block in (head.encode(), *[BLOCK] * BLOCKS):
                    connection.sendall(block)

            threading.Thread(target=upload).start()
            received, tail = 0, b""
            while chunk := connection.recv(1 << 20):
                received, tail = received + len(chunk), (tail + chunk[-7:])[-7:]
        assert (received > BLOCKS << 20, tail) == (True, b"\r\n0\r\n\r\n")
        return peak_memory(client.process.pid) - before
