"""A bounded soak through uvicorn on loopback: errors, timeouts, disconnects and ten times the allowed concurrency.

Linux only. ULTRA_SOAK_REQUESTS changes its length.
"""

import asyncio
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from typing import NamedTuple

import httpx
import uvloop

from tests.benchmarks.soak_app import MAX_IN_FLIGHT
from tests.support import free_port, running, wait_until

CONNECTIONS = 10 * 2 * MAX_IN_FLIGHT
MAX_GROWTH = 5_000_000
# The weight of each kind of request, and its status where it is neither refused nor timed out in the queue.
KINDS = {
    "/function": (7000, 200),
    "/function/wait": (1200, 200),
    "/function/malformed": (300, 400),
    "/function/fail": (100, 500),
    "/function/hang": (5, 504),
    "/function/endless": (10, 200),
    "/function/cut": (100, None),
    "/graph": (1000, 200),
    "/graph/fail": (50, 500),
    "/graph/hang": (5, 504),
    "/graph/slow": (2, 504),
    "/graph/leave": (100, None),
}


class Outcome(NamedTuple):
    statuses: Counter
    """`None` counts the clients that left."""
    seconds: float
    growth: int


async def converse(port, jobs, statuses):
    """Send each job, and check its answer. Nothing may go unanswered, or get another request's body."""
    writer = None
    for number, path in jobs:
        if writer is None:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        body = b"{" if path.endswith("malformed") else b'{"n":%d}' % number
        head = f"POST {path} HTTP/1.1\r\nhost: soak\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
        writer.write(b"%b\r\n\r\n%b" % (head.encode(), body[:2] if path.endswith("cut") else body))
        status = length = None
        if (usual := KINDS[path][1]) is not None:
            answer = await reader.readuntil(b"\r\n\r\n")
            status, length = int(answer[9:12]), re.search(rb"content-length: (\d+)", answer)
            assert status in (usual, 503, 504), (path, answer)
        if length:
            content = await reader.readexactly(int(length[1]))
            assert content == body if status == 200 else b'"request_id"' in content, (path, content)
        if not length or b"connection: close" in answer:
            writer.close()
            writer = None
        statuses[status] += 1
    if writer:
        writer.close()


async def load(port, count, seed):
    chance, weights = random.Random(seed), [weight for weight, _ in KINDS.values()]
    jobs, statuses = enumerate(chance.choices(list(KINDS), weights, k=count)), Counter()
    async with asyncio.timeout(60 + count / 1000), asyncio.TaskGroup() as clients:
        for _ in range(CONNECTIONS):
            clients.create_task(converse(port, jobs, statuses))
    return statuses


def soak(count, warm_up):
    """Run it, and assert that every request was answered or refused and that nothing is left behind."""
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--factory", "tests.benchmarks.soak_app:make", "--port", port]
    command += ["--log-level", "warning", "--timeout-keep-alive", 120]
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "XDG_STATE_HOME": home, "ULTRA_PREVIEW_KEY": "soak"}
        with running(command, port, env=environment), httpx.Client(trust_env=False, timeout=30) as http:

            def report():
                return http.get(f"http://127.0.0.1:{port}/report").json()

            def at_rest():
                now = report()
                return all(now[name] <= fresh[name] for name in ("slots", "tasks", "descriptors")) and now

            fresh = report()
            uvloop.run(load(port, warm_up, seed=0))
            before, began = wait_until(at_rest), time.monotonic()
            statuses = uvloop.run(load(port, count, seed=1))
            seconds, after = time.monotonic() - began, wait_until(at_rest)
    assert statuses.total() == count
    assert after["threads"] <= 4 * MAX_IN_FLIGHT
    return Outcome(statuses, seconds, after["memory"] - before["memory"])


def rows():
    count = int(os.environ.get("ULTRA_SOAK_REQUESTS", 1_000_000))
    statuses, seconds, growth = soak(count, warm_up=30_000)
    shares = ", ".join(f"{number:,} {status or 'left'}" for status, number in statuses.most_common())
    yield f"{count:,} requests on {CONNECTIONS} connections in {seconds:.0f} s: {shares}; no slot or task is left"
    yield f"memory grew by {growth / 1e6:.1f} MB (must be under 5){'' if growth < MAX_GROWTH else ' **short**'}"
