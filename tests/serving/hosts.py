"""Reach an app through each server, or in process."""

import asyncio
import sys
from contextlib import contextmanager

import httpx

from tests.support import free_port, running


class InProcess(httpx.BaseTransport):
    """Lets a sync client call an ASGI app on a loop of its own."""

    def __init__(self, app, loop):
        self._transport = httpx.ASGITransport(app)
        self._loop = loop

    def handle_request(self, request):
        async def exchange():
            sent = httpx.Request(request.method, request.url, headers=request.headers, content=request.read())
            response = await self._transport.handle_async_request(sent)
            return httpx.Response(response.status_code, headers=response.headers.raw, stream=await whole(response))

        async def whole(response):
            return httpx.ByteStream(b"".join([chunk async for chunk in response.stream]))

        return asyncio.run_coroutine_threadsafe(exchange(), self._loop).result()


def command(server, target, port):
    arguments = {
        "uvicorn": ["--port", port, "--log-level", "warning"],
        "granian": ["--port", port, "--interface", "asgi", "--log-level", "warning"],
        "hypercorn": ["--bind", f"127.0.0.1:{port}", "--log-level", "warning"],
        "gunicorn": ["--bind", f"127.0.0.1:{port}", "--threads", 8, "--preload", "--log-level", "warning"],
    }[server]
    factory = ["--factory", target] if server in ("uvicorn", "granian") else [f"{target}()"]
    return [sys.executable, "-m", server, *arguments, *factory]


@contextmanager
def served(server, target, **options):
    """Serve the app that the function `target` makes, and give a client whose `process` is the server's."""
    port = free_port()
    with (
        running(command(server, target, port), port, **options) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        client.process = process
        yield client
