import asyncio
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from ultra_asgi import Pipeline, UltraTask
from ultra_asgi._runtime.threads import in_thread
from ultra_asgi.serving import readiness
from ultra_asgi.serving.readiness import Readiness
from ultra_asgi.steps.contract import Action, Step
from ultra_asgi.testing import async_client


def depending_on(ping):
    @asynccontextmanager
    async def opened():
        yield SimpleNamespace(ping=ping)

    class Uses(Step):
        def build(self, setup):
            setup.secrets.add("hunter-2")
            setup.resource(opened, "the shop")
            return Action(dict)

    return UltraTask(Pipeline({"a": {"kind": "uses"}}, kinds={"uses": Uses}))


async def test_many_polls_make_one_probe_and_show_no_cause(caplog, monkeypatch):
    monkeypatch.setattr(readiness, "FRESH_SECONDS", 600)
    pings = []

    async def ping():
        pings.append(None)
        raise OSError("hunter-2 was refused")

    async with async_client(Readiness([depending_on(ping), UltraTask(lambda request: {})])) as http:
        answers = [*await asyncio.gather(*(http.get("/") for _ in range(20))), await http.get("/")]
    assert [(each.status_code, each.json()) for each in answers] == [(503, {"ready": False, "away": ["the shop"]})] * 21
    assert (len(pings), caplog.messages) == (1, ["the shop is away: OSError: *** was refused"])


@pytest.mark.parametrize("in_a_thread", [True, False])
async def test_a_probe_that_hangs_is_away_and_is_not_joined_by_others(monkeypatch, in_a_thread):
    monkeypatch.setattr(readiness, "FRESH_SECONDS", 0)
    monkeypatch.setattr(readiness, "PROBE_SECONDS", 0.05)
    is_back, under_way = threading.Event(), []

    def wait():
        under_way.append(None)
        is_back.wait(60)

    async def ping():
        if in_a_thread:
            await in_thread(wait)
        elif not is_back.is_set():
            await asyncio.Future()

    async with async_client(Readiness([depending_on(ping)])) as http, asyncio.timeout(30):
        assert [(await http.get("/")).status_code for _ in range(5)] == [503] * 5
        assert len(under_way) <= 1
        is_back.set()
        while (answer := await http.get("/")).status_code != 200:
            await asyncio.sleep(0.01)
    assert answer.json() == {"ready": True, "away": []}
