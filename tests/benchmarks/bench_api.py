"""The example API's get, with its key, rate limit, CORS and `args`, beside the same in FastAPI, on PostgreSQL."""

import asyncio
import importlib
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median, quantiles
from unittest.mock import patch

import httpx

from tests.benchmarks.harness import Row, race
from tests.benchmarks.quote import asgi_driver
from tests.steps.postgres import postgres
from tests.support import ROOT, free_port, running
from ultra_asgi import mount_folder
from ultra_asgi._runtime.resources import Resource
from ultra_asgi.serving.middleware import NotFound

AT_ONCE = 32
PER_SECOND = 1000
"""A load that both servers can bear."""
PEER = "FastAPI with pydantic and asyncpg"
HEADERS = {"host": "localhost", "x-api-key": "acme-example-key"}
ORDER = b'{"id":1,"status":"new","note":"","total_cents":600}'


def ours():
    return mount_folder(NotFound(), ROOT / "example_app/api")


def theirs():
    return importlib.import_module("tests.benchmarks.orders_fastapi").app


def together(app, start=None):
    async def routed(scope, receive, send):
        scope["path"], scope["raw_path"] = "/orders/1", b"/orders/1"
        await app(scope, receive, send)

    drivers = [asgi_driver(routed, b"", HEADERS, "", "GET") for _ in range(AT_ONCE)]

    async def drive(count):
        if start:
            await start.get()
        assert set(await asyncio.gather(*(driver(count // AT_ONCE) for driver in drivers))) == {(200, None, ORDER)}

    return drive


def cpu_row():
    peer = theirs()
    start = Resource(lambda: peer.router.lifespan_context(peer))
    best = race({"ours": together(ours()), "theirs": together(peer, start)}, AT_ONCE * 40, 8)
    return Row(f"an order by its id, {AT_ONCE} at once", best["ours"], PEER, best["theirs"], 3, 5)


async def p99(port, seconds=2):
    """Send at a steady rate. A request's time counts from when it was due, so that a stall hides none."""
    lines = ["GET /orders/1 HTTP/1.1", *map(": ".join, HEADERS.items()), "", ""]
    request = "\r\n".join(lines).encode()
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(AT_ONCE)]
    began, times = time.perf_counter(), []

    async def client(number, reader, writer):
        for turn in range(number, PER_SECOND * seconds, AT_ONCE):
            due = began + turn / PER_SECOND
            await asyncio.sleep(due - time.perf_counter())
            writer.write(request)
            assert (await reader.readuntil(b"}")).endswith(ORDER)
            times.append(time.perf_counter() - due)
        writer.close()

    await asyncio.gather(*(client(number, *each) for number, each in enumerate(connections)))
    return quantiles(times, n=100)[98]


def latency_row():
    """It also makes the order that both rows read."""
    with ExitStack() as stack:
        ports = {"ours": free_port(), "theirs": free_port()}
        for name, port in ports.items():
            options = ["--factory", f"{__name__}:{name}", "--no-access-log", "--log-level", "warning", "--port", port]
            stack.enter_context(running([sys.executable, "-m", "uvicorn", *options], port, stdout=subprocess.DEVNULL))
        order = {"lines": [{"sku": "tea", "quantity": 2, "cents": 300}]}
        httpx.post(f"http://127.0.0.1:{port}/orders", json=order, headers=HEADERS, trust_env=False).raise_for_status()
        rounds = [{name: asyncio.run(p99(port)) for name, port in ports.items()} for _ in range(6)][1:]
    usual = {name: median(each[name] for each in rounds) for name in ports}
    return Row(f"its p99 through uvicorn, at {PER_SECOND} a second", usual["ours"], PEER, usual["theirs"], 1)


def rows():
    with postgres() as url, tempfile.TemporaryDirectory() as state:
        settings = {"DATABASE_URL": url, "RATE": "1000000000", "XDG_STATE_HOME": state}
        with patch.dict(os.environ, settings):
            yield latency_row()
            yield cpu_row()
