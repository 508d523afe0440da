import asyncio
from itertools import count
from random import Random
from time import monotonic

import pytest

from tests.engine.helpers import COLLECT, SPLIT, client, failure, mapper, python
from tests.steps.policies.support import Service, calls
from ultra_asgi import Context, Metrics, Pipeline, TriggeredTask, connect
from ultra_asgi.errors import CallError
from ultra_asgi.steps.policies import limits


class Lookup:
    """Takes a random number of the loop's turns, and notes how many calls overlap."""

    def __init__(self, seed=0, fails=()):
        self.random, self.fails, self.seen = Random(seed), fails, []
        self.now = self.most = 0

    async def __call__(self, document):
        self.seen.append(document)
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            for _ in range(self.random.randrange(5, 40)):
                await asyncio.sleep(0)
        finally:
            self.now -= 1
        if document in self.fails:
            raise ValueError(document)
        return document


async def test_a_rate_spaces_calls_and_refuses_one_whose_turn_is_too_late(monkeypatch):
    async def sleep(seconds):
        waits.append(seconds)

    waits = []
    monkeypatch.setattr(limits, "monotonic", lambda: 0)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    pipeline = calls(Service(), rate={"count": 2, "per": 10}, fallback="busy")
    for _ in range(5):
        await pipeline.run({"id": 1})
    assert await pipeline.run({"id": 1}, Context(deadline=monotonic() + 15)) == ["busy"]
    await pipeline.run({"id": 1})
    assert waits == [10, 10, 20, 20]


async def test_concurrency_limits_all_runs_together():
    pipeline = Pipeline({"a": python(lookup := Lookup(), concurrency=3)})
    assert await asyncio.gather(*map(pipeline.run, range(20))) == [[each] for each in range(20)]
    assert lookup.most == 3


@pytest.mark.parametrize("seed", range(5))
async def test_documents_overlap_in_that_step_alone_and_keep_their_order(seed):
    before, first, between, second, after = (Lookup(seed + each) for each in range(5))

    async def quick(document):
        between.seen.append(document)
        return document

    steps = {
        "each": SPLIT,
        "odd": {"kind": "filter", "when": "$ % 2"},
        "first": python(first, concurrency=8),
        "between": quick,
        "second": python(second, concurrency=4),
    }
    odd = list(range(1, 200, 2))
    assert await Pipeline(steps).run(list(range(200))) == between.seen == odd
    assert (first.most, second.most) == (8, 4)
    steps = {"each": SPLIT, "before": before, "a": python(Lookup(), concurrency=8), "after": after, "all": COLLECT}
    assert await Pipeline(steps).run(odd) == [before.seen] == [after.seen] == [odd]
    assert (before.most, after.most) == (1, 1)


async def test_branches_of_one_document_overlap_and_join():
    one, other = Lookup(1), Lookup(2)
    steps = {"each": SPLIT, "all": COLLECT, "a": python(one, concurrency=4), "b": python(other, concurrency=4)}
    steps["sum"] = mapper("$a + $b")
    connections = [connect("each", success=["all", "a", "b"]), connect("a", "b", success="sum")]
    assert await Pipeline(steps, connections).run(list(range(50))) == [list(range(50)), *range(0, 100, 2)]
    assert (one.most, other.most) == (4, 4)


async def test_a_failure_ends_the_stream_where_it_would_without_overlap():
    lookup, after = Lookup(fails=[20, 23]), Lookup()
    error = await failure(Pipeline({"each": SPLIT, "a": python(lookup, concurrency=8), "b": after}), list(range(99)))
    assert (error.__cause__.args, error.outputs, after.seen, lookup.now) == ((20,), list(range(20)), list(range(20)), 0)


async def test_a_stream_that_breaks_off_first_finishes_what_it_gave():
    async def breaks(document):
        for number in range(5):
            yield number
        raise ValueError

    error = await failure(Pipeline({"each": breaks, "a": python(Lookup(), concurrency=8)}), {})
    assert (error.step, error.outputs) == ("each", list(range(5)))


async def test_an_error_route_keeps_its_documents_place():
    steps = {"each": SPLIT, "a": python(Lookup(fails=[2, 3]), concurrency=4), "bad": mapper("'bad'"), "all": COLLECT}
    connections = [
        connect("each", success="a"),
        connect("a", success="all", error="bad", continue_=True),
        connect("bad", success="all"),
    ]
    assert await Pipeline(steps, connections).run(list(range(6))) == [[0, 1, "bad", "bad", 4, 5]]


async def test_an_endless_stream_is_read_only_a_little_ahead():
    async def endless(document):
        for number in count():
            yield number

    steps = {"each": endless, "a": python(lookup := Lookup(), concurrency=4), "head": {"kind": "head", "count": 30}}
    assert await Pipeline(steps).run({}) == lookup.seen == list(range(30))
    assert lookup.most == 4


async def test_a_triggered_tasks_inputs_overlap():
    pipeline = Pipeline({"a": python(lookup := Lookup(), concurrency=4)})
    assert (await client(pipeline, TriggeredTask).post("/", json=list(range(10)))).json() == list(range(10))
    assert lookup.most == 4


async def test_each_policy_shows_in_the_metrics():
    metrics, down = Metrics(), CallError("down", is_transient=True, may_repeat=True)
    service = Service(*[Lookup()] * 2, down, down)
    ids = {"ids": mapper("[{id: 1}, {id: 1}, {id: 2}]"), "each": SPLIT}
    await client(calls(service, ids, cache={"ttl": 60}), name="policed").get("/")
    failing = calls(service, ids, retry=1, breaker={"failures": 1}, rate={"count": 1, "per": 0.5}, fallback=0)
    await client(failing, name="policed").get("/")
    busy = client(calls(Lookup(), ids, concurrency=1), name="policed")
    await asyncio.gather(busy.get("/"), busy.get("/"))
    counted = {
        sample.name.removeprefix("ultra_").removesuffix("_total"): sample.value
        for family in metrics.collect()
        for sample in family.samples
        if sample.labels == {"task": "policed", "step": "call"}
    }
    assert counted.pop("concurrency_waits") >= 1
    assert counted.pop("rate_waits") >= 1
    expected = {"cache_hits": 1, "cache_misses": 2, "step_retries": 1, "breaker_openings": 1, "breaker_refusals": 2}
    assert counted == expected | {"step_errors": 3}


async def test_calls_that_waited_for_a_place_still_keep_to_the_rate(monkeypatch):
    async def service(id):
        began.append(clock[0])
        if id == 0:
            await recovered.wait()

    async def sleep(seconds):
        clock[0] += seconds

    began, clock, recovered, next_turn = [], [0], asyncio.Event(), asyncio.sleep
    monkeypatch.setattr(limits, "monotonic", lambda: clock[0])
    monkeypatch.setattr(asyncio, "sleep", sleep)
    pipeline = calls(service, rate={"count": 1, "per": 10}, concurrency=1)
    runs = asyncio.gather(*(pipeline.run({"id": id}) for id in range(4)))
    while not began:
        await next_turn(0)
    clock[0] = 100
    recovered.set()
    await runs
    assert began == [0, 100, 110, 120]
