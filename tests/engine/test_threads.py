"""Sync steps that follow each other share one trip to a thread, and still obey every rule."""

import asyncio
import threading

import httpx
import pytest

from tests.engine.helpers import COLLECT, SPLIT, client, forever, mapper, same
from ultra_asgi import Pipeline, UltraTask, connect, inline


async def settled(task):
    async with asyncio.timeout(30):
        while task.stats.in_flight:
            await asyncio.sleep(0.005)


def test_sync_steps_answer_under_wsgi_and_their_error_routes_fire():
    def half(request):
        return {"half": 1 / int(request["query"]["n"][0])}

    steps = {"half": half, "shape": mapper({"content": "$"}), "sorry": same, "say": mapper({"content": "$type"})}
    connections = [connect("half", success="shape", error="sorry"), connect("sorry", success="say")]
    wsgi = httpx.Client(
        transport=httpx.WSGITransport(UltraTask(Pipeline(steps, connections)).wsgi), base_url="http://test"
    )
    assert wsgi.get("/?n=2").json() == {"half": 0.5}
    failed = wsgi.get("/?n=0")
    assert (failed.status_code, failed.json()) == (500, "ZeroDivisionError")


async def test_an_inline_function_stays_on_the_loop():
    pipeline = Pipeline({"a": lambda document: 1, "b": inline(lambda document: threading.get_ident())})
    assert (await client(pipeline).get("/")).json() == threading.get_ident()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("in_stream", [False, True])
@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_no_step_starts_once_the_run_is_over(ending, in_stream, fails):
    began, release, calls = threading.Event(), threading.Event(), []

    def slow(document):
        began.set()
        release.wait(30)
        return 1 / 0 if fails else "late"

    steps = {"list": mapper([1, 2]), "each": SPLIT if in_stream else mapper("$"), "slow": slow}
    steps |= {"next": calls.append, "sorry": calls.append}
    connections = [
        connect("list", success="each"),
        connect("each", success="slow"),
        connect("slow", success="next", error="sorry"),
    ]
    task = UltraTask(Pipeline(steps, connections), timeout=0.1 if ending == "timeout" else 30)
    request = asyncio.create_task(client(task, lambda task: task).get("/"))
    await asyncio.to_thread(began.wait, 30)
    if ending == "cancel":
        request.cancel()
    await asyncio.wait([request])
    assert request.cancelled() or request.result().status_code == 504
    assert task.stats.in_flight == 1
    release.set()
    await settled(task)
    assert calls == []


async def test_a_coroutine_from_a_lambda_is_awaited_and_cancelled_with_the_run():
    assert (await client(Pipeline({"a": lambda document: same("awaited")})).get("/")).json() == "awaited"
    task = UltraTask(Pipeline({"a": lambda document: forever(document)}), timeout=0.05)
    assert (await client(task, lambda task: task).get("/")).status_code == 504
    await settled(task)


async def test_a_stream_through_a_sync_step_keeps_its_order_and_loses_only_bad_documents():
    steps = {
        "each": SPLIT,
        "check": lambda number: number + 0 // (number % 1000),
        "bad": mapper("'bad'"),
        "all": COLLECT,
    }
    connections = [
        connect("each", success="check"),
        connect("check", success="all", error="bad", continue_=True),
        connect("bad", success="all"),
    ]
    assert await Pipeline(steps, connections).run(list(range(5000))) == [
        [n if n % 1000 else "bad" for n in range(5000)]
    ]
