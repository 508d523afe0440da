import asyncio
import os
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack

import httpx
import pytest

from tests.brokers import Nats
from tests.support import running
from ultra_asgi import Feed, UltraTask

ULTRA = [sys.executable, "-m", "ultra_asgi.cli"]


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not true after {seconds} s: {condition}"
        await asyncio.sleep(0.01)
    return result


async def front_of(client):
    """Give what a client's task knows of the workers and of its requests."""
    return await client.task.pipeline._front.get()


class Site:
    """A broker, with worker processes and fronts in this process."""

    def __init__(self, folder, closing):
        self.folder = folder
        self.closing = closing
        self._log = folder / "workers.log"
        self._runs = folder / "runs"
        self._runs.touch()
        self._output = closing.enter_context(self._log.open("a"))

    def start_broker(self, *arguments):
        self.broker = self.closing.enter_context(Nats(self.folder / "nats", *arguments))
        self.url = self.broker.url

    @property
    def log(self):
        return self._log.read_text()

    @property
    def runs(self):
        """Each run so far, as its key, its process and its attempt."""
        return [(key, int(pid), int(n)) for key, pid, n in map(str.split, self._runs.read_text().splitlines())]

    def count_runs(self):
        return Counter(key for key, _, _ in self.runs)

    def run(self, *arguments, port=None, **variables):
        variables = os.environ | {"RUNS": str(self._runs)} | variables
        command = running([*ULTRA, *arguments], port, env=variables, stdout=self._output, stderr=self._output)
        return self.closing.enter_context(command)

    async def worker(self, target="narrow", *options, url=None, starts=1, **variables):
        """`target` is a file, or a name in `jobs`, which is then served as "work"."""
        before = self.log.count(" is serving ")
        targets = [f"tests.messaging.feed.jobs:{target}", "--name", "work"] if isinstance(target, str) else [target]
        process = self.run("work", *targets, "--feed", url or self.url, *options, **variables)
        await until(lambda: self.log.count(" is serving ") >= before + starts or process.poll() is not None)
        assert process.poll() is None, self.log
        return process

    def front(self, name="work", url=None, redeliver=False, kind=UltraTask, **settings):
        task = kind(Feed(url or self.url, name, redeliver=redeliver), **settings)
        self.closing.push_async_callback(task.pipeline.aclose)
        client = httpx.AsyncClient(transport=httpx.ASGITransport(task), base_url="http://test")
        client.task = task
        return client


@pytest.fixture
async def bare_site(tmp_path):
    async with AsyncExitStack() as closing:
        yield Site(tmp_path, closing)


@pytest.fixture
def site(bare_site):
    bare_site.start_broker()
    return bare_site
