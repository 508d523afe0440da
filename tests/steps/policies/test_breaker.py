import asyncio

import pytest

from tests.engine.helpers import client, failure, forever
from tests.steps.policies.support import Service, calls
from ultra_asgi import Context, PipelineError
from ultra_asgi.errors import CallError, HTTPError
from ultra_asgi.steps.policies import breaker

DOWN = CallError("down", is_transient=True)


@pytest.fixture
def clock(monkeypatch):
    now = [1000]
    monkeypatch.setattr(breaker, "monotonic", lambda: now[0])
    return now


def guarded(service):
    return calls(service, breaker={"failures": 2, "reset": 30}, fallback={"got": None})


async def got(pipeline, *ids):
    return [(await pipeline.run({"id": id}))[0]["got"] for id in ids]


async def test_it_opens_tries_one_call_later_and_closes(clock):
    pipeline = guarded(service := Service(DOWN, "up", DOWN, DOWN, DOWN))
    assert await got(pipeline, 1, 2, 3, 4, 5) == [None, "up", None, None, None]
    clock[0] += 31
    assert await got(pipeline, 6, 7) == [None, None]
    clock[0] += 31
    assert await got(pipeline, 8, 9) == [8, 9]
    assert service.seen == [1, 2, 3, 4, 6, 8, 9]


async def test_one_trial_at_a_time_and_another_if_its_caller_leaves(clock):
    pipeline = guarded(Service(DOWN, DOWN, forever))
    await got(pipeline, 1, 2)
    clock[0] += 31
    trial = asyncio.create_task(got(pipeline, 3))
    await asyncio.sleep(0)
    assert await got(pipeline, 4) == [None]
    trial.cancel()
    await asyncio.wait([trial])
    assert await got(pipeline, 5) == [5]


@pytest.mark.parametrize("error", [CallError("answered 404"), HTTPError(422)])
async def test_bad_inputs_do_not_open_it(error):
    pipeline = calls(Service(error, error), {"in": lambda request: {"id": 1}}, breaker={"failures": 2})
    assert [(await client(pipeline).get("/")).is_success for _ in range(3)] == [False, False, True]


async def test_a_service_that_hangs_until_the_tasks_timeout_opens_it():
    pipeline = calls(Service(forever), {"in": {"kind": "mapper", "map": {"$id": 1}}}, breaker={"failures": 1})
    http = client(pipeline, timeout=0.05)
    assert [(await http.get("/")).status_code for _ in range(2)] == [504, 503]


async def test_a_call_that_the_rate_held_back_is_no_success():
    service = Service(OSError(), OSError())
    pipeline = calls(service, breaker={"failures": 2, "reset": 1000}, rate={"count": 1, "per": 0.2})
    await failure(pipeline, {"id": 1})
    with pytest.raises(PipelineError):
        await pipeline.run({"id": 1}, Context(deadline=0))
    await failure(pipeline, {"id": 1})
    assert "its breaker is open" in str(await failure(pipeline, {"id": 1}))
