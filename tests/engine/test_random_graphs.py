import asyncio
import os
from collections import Counter
from contextlib import aclosing
from random import Random

import pytest

from tests.engine.helpers import COLLECT, SPLIT, first_output, handled, mapper, python, same
from tests.engine.model import connections, expected, random_steps, text
from ultra_asgi import Binary, Context, DefinitionError, Pipeline, PipelineError, connect

GRAPHS = int(os.environ.get("ULTRA_RANDOM_GRAPHS", "400"))
INPUT = "input"


def build(steps, **options):
    calls = []
    return Pipeline({step.name: step.definition(calls) for step in steps}, connections(steps, **options)), calls


async def settled(work):
    """Give what `work` gives or raises, once it has neither hung nor left a task behind."""
    before = asyncio.all_tasks()
    try:
        async with asyncio.timeout(30):
            result = await work
    except PipelineError as error:
        result = error
    assert asyncio.all_tasks() == before
    return result


async def listed(outputs):
    return [output async for output in outputs]


def after_failure(steps, failed):
    error = {"error": "unlucky", "type": "ValueError", "step": failed}
    routed = [step for step in steps for sources, route in step.inlets if route == "error" and failed in names(sources)]
    return expected(steps, dict.fromkeys(names(routed), error))


def names(steps):
    return [step.name for step in steps]


def possible_calls(steps, outcome, failures):
    calls = Counter(outcome.calls)
    for failed in failures:
        then = after_failure(steps, failed)
        calls += possible_calls(steps, then, then.failures)
    return calls


async def test_runs_follow_the_model():
    seen = Counter()
    for seed in range(GRAPHS):
        steps = random_steps(Random(seed))
        pipeline, calls = build(steps)
        model = expected(steps, {"s0": {"history": [INPUT]}})
        result = await settled(pipeline.run({"history": [INPUT]}))
        if not model.failures:
            assert Counter(calls) == Counter(model.calls), seed
            assert Counter(map(text, result)) == Counter(output for _, output in model.outputs), seed
            if not any(step.may_repeat for step in steps):
                assert list(map(text, result)) == [output for _, output in model.outputs], seed
            seen["ended well"] += 1
            continue
        assert isinstance(result, PipelineError), seed
        assert result.step in model.failures, seed
        assert not Counter(calls) - possible_calls(steps, model, [result.step]), seed
        recovery = after_failure(steps, result.step)
        if not recovery.failures:
            assert not Counter(recovery.calls) - Counter(calls), seed
            assert not Counter(output for _, output in recovery.outputs) - Counter(map(text, result.outputs)), seed
        seen["took an error route" if recovery.calls else "failed"] += 1
    assert len(seen) == 3
    assert min(seen.values()) >= 10


async def test_a_join_outside_any_stream_fires_once_at_most():
    fired = 0
    for seed in range(GRAPHS):
        steps = random_steps(Random(seed))
        for step in steps:
            step.does = {"stream": "fail", "collect": "map"}.get(step.does, step.does)
        pipeline, calls = build(steps)
        await settled(pipeline.run({"history": [INPUT]}))
        joins = [step.name for step in steps for sources, route in step.inlets if sources[1:] and route == "success"]
        counts = Counter(name for name, _ in calls if name in joins)
        assert set(counts.values()) <= {1}, seed
        fired += len(counts)
    assert fired > 100


async def test_a_task_and_a_stream_of_outputs_agree_with_the_model():
    for seed in range(GRAPHS // 2):
        steps = random_steps(Random(seed), failing=False)
        pipeline, _ = build(steps)
        outputs = expected(steps, {"s0": {"history": [INPUT]}}).outputs
        dropped = []
        handler = pipeline.first_output({}, False, dropped.append)
        first = await settled(handled(handler, {"history": [INPUT]}))
        assert (first is None and not outputs) or (outputs[0][0], text(first)) in outputs, seed
        assert sum(dropped) == max(len(outputs) - 1, 0), seed
        streamed = await settled(listed(pipeline.all_outputs([{"history": [INPUT]}], Context())))
        if not any(step.does == "collect" for step in steps):  # It would end the stream of inputs.
            assert Counter(map(text, streamed)) == Counter(output for _, output in outputs), seed


async def test_no_run_hangs_where_failures_cost_one_document():
    went_on = 0
    for seed in range(GRAPHS):
        steps = random_steps(Random(seed))
        try:
            pipeline, calls = build(steps, continue_=True)
        except DefinitionError as error:
            assert "cannot be a join's source" in str(error)
            continue
        result = await settled(listed(pipeline.all_outputs([{"history": [f"{n}"]} for n in range(3)], Context())))
        went_on += isinstance(result, list) and any(seen.startswith("<") for _, seen in calls)
    assert went_on >= 10


async def drained(work):
    outputs = await work
    for output in outputs if isinstance(outputs, list) else [outputs]:
        if isinstance(output, Binary):
            await output.read()


def odd_fails(document):
    return [1, 2, 3][len(str(document)) % 4]


ROUTER = {"kind": "router", "routes": {"yes": "$ == 2"}}
KINDS = [
    mapper("[1, 2, 3]"),
    SPLIT,
    COLLECT,
    odd_fails,
    python(same, retry=1),
    python(odd_fails, retry=1, timeout=30),
    lambda document: [document, document],
    ROUTER,
    {"kind": "head", "count": 2},
    {"kind": "batch", "size": 2},
    {"kind": "sort", "by": "$", "whole_run": True},
    {"kind": "join", "key": "1", "merge": False},
    {"kind": "json_formatter"},
    {"kind": "json_formatter", "whole_run": False},
    {"kind": "json_parser"},
    {"kind": "pipeline", "steps": {"list": mapper("[1, 2]"), "each": SPLIT}},
]


def mixed_graph(random):
    """Grow a graph of every shape of step, keeping each addition that loads."""
    pipeline = Pipeline(
        steps := {"s0": mapper("[[1, 2], [3], []]"), "s1": SPLIT}, links := [connect("s0", success="s1")]
    )
    for number in range(2, 14):
        added = []
        for _ in range(random.choice([1, 1, 1, 2])):
            sources = random.sample(list(steps), random.choice([1, 1, 1, 2]))
            is_router = steps[sources[0]] is ROUTER
            route = random.choice(["yes", "otherwise"] if is_router else ["success", "success", "success", "error"])
            added.append(connect(sources, **{route: f"s{number}"}, continue_=random.random() < 0.5))
        more = {f"s{number}": random.choice(KINDS)}
        if more[f"s{number}"] is ROUTER:
            more[f"after{number}"] = same
            added.append(connect(f"s{number}", yes=f"after{number}"))
        try:
            pipeline = Pipeline(steps | more, links + added)
        except DefinitionError:
            continue
        steps, links = steps | more, links + added
    return pipeline


async def test_no_mix_of_shapes_hangs_or_breaks_the_engine():
    async def read_all(outputs):
        async with aclosing(outputs):
            async for output in outputs:
                await drained(same(output))

    ends = Counter()
    for seed in range(GRAPHS // 4):
        pipeline = mixed_graph(Random(seed))
        for work in (
            lambda pipeline: drained(pipeline.run({})),
            lambda pipeline: drained(first_output(pipeline, {})),
            lambda pipeline: read_all(pipeline.all_outputs([{}, {}], Context())),
        ):
            result = await settled(work(pipeline))
            assert not isinstance(result and result.__cause__, NameError | AssertionError), seed
            ends[type(result)] += 1
    assert min(ends[PipelineError], ends[type(None)]) > 20


@pytest.mark.parametrize("turns", [0, 1, 2, 3, 5, 8])
async def test_a_cancelled_run_leaves_nothing_behind(turns):
    for seed in range(GRAPHS // 6):
        pipeline, _ = build(random_steps(Random(seed)))
        before = asyncio.all_tasks()
        run = asyncio.create_task(pipeline.run({"history": [INPUT]}))
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = run.cancel()
        await asyncio.gather(run, return_exceptions=True)
        assert run.cancelled() == was_running, seed
        assert asyncio.all_tasks() == before, seed
