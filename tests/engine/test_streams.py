"""Rule 8."""

import asyncio
import itertools
import tracemalloc

import pytest

from tests.engine.helpers import COLLECT, SPLIT, client, failure, first_output, mapper, python, same
from ultra_asgi import Context, Pipeline, PipelineError, TriggeredTask, connect, inline


async def even_only(number):
    if number % 2:
        raise ValueError("odd")
    return number


async def even_only_later(number):
    await asyncio.sleep(0)
    return await even_only(number)


async def all_outputs(pipeline, *inputs):
    return [output async for output in pipeline.all_outputs(inputs, Context(pipeline.params))]


async def test_collect_ends_the_innermost_stream_unless_told():
    assert await Pipeline({"a": SPLIT, "b": SPLIT, "c": COLLECT}).run([[1, 2], [], [3]]) == [[1, 2], [], [3]]
    whole = Pipeline({"a": SPLIT, "b": SPLIT, "c": {**COLLECT, "whole_run": True}})
    assert await whole.run([[1, 2], [], [3, None]]) == [[1, 2, 3, None]]


async def test_requests_do_not_share_a_gatherer():
    pipeline = Pipeline({"a": SPLIT, "b": even_only_later, "c": COLLECT})
    assert await asyncio.gather(pipeline.run([2, 4]), pipeline.run([6, 8])) == [[[2, 4]], [[6, 8]]]


async def test_a_stream_that_never_began_gives_nothing_to_collect():
    steps = {"pick": {"kind": "router", "routes": {"list": "$ instanceof Array"}}, "a": SPLIT, "b": COLLECT, "c": same}
    pipeline = Pipeline(steps, [connect("pick", list="a", otherwise="c"), connect("a", success="b")])
    assert (await pipeline.run([]), await pipeline.run(1)) == ([[]], [1])


async def test_a_join_happens_in_the_shared_stream_and_a_deeper_source_brings_a_list():
    steps = {"order": SPLIT, "id": mapper("$id"), "line": {**SPLIT, "path": "$lines"}, "both": same}
    pipeline = Pipeline(steps, [connect("order", success=["id", "line"]), connect("id", "line", success="both")])
    outputs = await pipeline.run([{"id": 1, "lines": ["a", "b"]}, {"id": 2, "lines": []}])
    assert outputs == [{"id": 1, "line": ["a", "b"]}, {"id": 2, "line": []}]


@pytest.mark.parametrize("check", [even_only, even_only_later])
async def test_a_failure_fails_the_run_unless_its_connection_says_continue(check):
    def pipeline(**options):
        steps = {"each": SPLIT, "check": check, "bad": mapper("'bad ' + $original"), "all": COLLECT}
        to_check = connect("check", success="all", error="bad", keep_original=True, **options)
        return Pipeline(steps, [connect("each", success="check"), to_check, connect("bad", success="all")])

    assert await pipeline(continue_=True).run([0, 1, 2, 3]) == [[0, "bad 1", 2, "bad 3"]]
    assert (await failure(pipeline(), [0, 1, 2, 3])).outputs == [["bad 1"]]


async def test_continue_with_no_error_route_drops_the_document():
    connections = [connect("each", success="check"), connect("check", continue_=True)]
    assert await Pipeline({"each": SPLIT, "check": even_only}, connections).run(list(range(5000))) == list(
        range(0, 5000, 2)
    )


async def test_continue_cancels_only_that_documents_siblings_and_fires_no_join_twice():
    async def slow(number):
        await asyncio.sleep(30 if number % 2 else 0)
        return number

    steps = {"each": SPLIT, "check": even_only_later, "slow": slow, "quick": same, "bad": mapper("$type"), "end": same}
    connections = [
        connect("each", success=["check", "slow", "quick"]),
        connect("check", error="bad", continue_=True),
        connect("quick", "bad", success="end"),
    ]
    outputs = await Pipeline(steps, connections).run([0, 1, 2])
    assert outputs == [0, 2, 0, 2, {"quick": 0}, {"bad": "ValueError"}, {"quick": 2}]


async def test_a_streams_own_failure_is_never_continued_past():
    def stream(document):
        yield 1
        raise OSError("cut off")

    error = await failure(Pipeline({"a": stream, "b": same}, [connect("a", error="b", continue_=True)]), {})
    assert error.outputs == [1, {"error": "cut off", "type": "OSError", "step": "a"}]


@pytest.mark.parametrize("mark", [inline, lambda function: function])
async def test_a_generator_may_yield_one_object_again_and_again(mark):
    def pages(document):
        for document["page"] in range(200):
            yield document
            yield None

    assert await Pipeline({"a": mark(pages)}).run({}) == [{"page": page} for page in range(200)]


@pytest.mark.parametrize("mark", [inline, lambda function: function])
async def test_head_stops_an_endless_stream_through_other_gatherers(mark):
    closed = asyncio.Event()
    loop = asyncio.get_running_loop()

    def endless(document):
        try:
            yield from itertools.count()
        finally:
            loop.call_soon_threadsafe(closed.set)

    steps = {"a": mark(endless), "b": {"kind": "batch", "size": 2}, "c": {"kind": "head", "count": 2}}
    assert await Pipeline(steps).run({}) == [{"items": [0, 1]}, {"items": [2, 3]}]
    await asyncio.wait_for(closed.wait(), 30)


async def test_head_runs_no_step_for_later_documents_unless_another_route_needs_them():
    steps = {"each": SPLIT, "check": even_only, "head": {"kind": "head", "count": 2}}
    assert await Pipeline(steps).run([0, 2, 3]) == [0, 2]
    connections = [connect("each", success="check"), connect("check", success=["head", "all"])]
    assert await Pipeline({**steps, "all": COLLECT}, connections).run([0, 2, 4]) == [0, 2, [0, 2, 4]]


async def test_two_streams_can_be_united_or_joined_by_key():
    steps = {"start": same, "a": {**SPLIT, "path": "$a"}, "b": {**SPLIT, "path": "$b"}}
    document = {"a": [{"id": 2}, {"id": 1}], "b": [{"id": 1, "x": True}]}
    united = [
        connect("start", success=["a", "b"]),
        *(connect(name, success="id") for name in "ab"),
        connect("id", success="all"),
    ]
    [ids] = await Pipeline({**steps, "id": mapper("$id"), "all": COLLECT}, united).run(document)
    assert sorted(ids) == [1, 1, 2]
    keyed = [connect("start", success=["a", "b"]), connect("a", "b", success="join")]
    assert await Pipeline({**steps, "join": {"kind": "join", "key": "$id"}}, keyed).run(document) == [
        {"id": 1, "x": True}
    ]


async def test_a_triggered_tasks_inputs_are_one_stream():
    assert (await client(Pipeline({"a": even_only, "b": COLLECT}), TriggeredTask).post("/", json=[2, 4])).json() == [
        [2, 4]
    ]
    pipeline = Pipeline({"a": even_only, "b": mapper("$error")}, [connect("a", error="b", continue_=True)])
    assert await all_outputs(pipeline, 0, 1, 2) == [0, "odd", 2]
    with pytest.raises(PipelineError) as caught:
        await all_outputs(Pipeline({"a": SPLIT, "b": even_only}), [0, 2], [1])
    assert caught.value.outputs == [0, 2]


async def test_a_source_that_is_joined_with_the_input_runs_for_each(tmp_path):
    (tmp_path / "rate.json").write_text('{"rate": 3}')
    reader = {"kind": "file_reader", "path": "'rate.json'", "root": str(tmp_path)}
    steps = {"n": same, "read": reader, "table": {"kind": "json_parser"}, "times": mapper("$n * $table[0].rate")}
    pipeline = Pipeline(steps, [connect("read", success="table"), connect("n", "table", success="times")])
    assert await all_outputs(pipeline, 1, 2) == [3, 6]


async def test_outputs_do_not_run_far_ahead_of_their_reader():
    made = itertools.count()

    @inline
    def endless(document):
        yield from made

    outputs = Pipeline({"a": endless}).all_outputs([{}], Context())
    assert await anext(outputs) == 0
    for _ in range(200):
        await asyncio.sleep(0)
    await outputs.aclose()
    assert next(made) < 5000


async def test_a_long_stream_takes_little_memory_and_lets_others_run():
    @inline
    def rows(document):
        for number in range(30_000):
            yield {"text": f"{number:>1000}"}

    turns = 0
    tracemalloc.start()
    try:
        run = asyncio.create_task(first_output(Pipeline({"a": rows, "b": mapper("$text"), "c": python(same)}), {}))
        while not run.done():
            turns += 1
            await asyncio.sleep(0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert run.result().strip() == "0"
    assert peak < 10 << 20
    assert turns > 5


@pytest.mark.parametrize(("targets", "made"), [(["a"], 100), (["a", "b"], 50)])
async def test_no_step_runs_on_a_document_that_head_will_not_take(targets, made):
    seen = []
    steps = {"each": SPLIT, "note": inline(lambda number: seen.append(number) or number)}
    steps |= {name: mapper("$") for name in targets} | {"first": {"kind": "head", "count": 100}}
    connections = [connect("each", success="note"), connect("note", success=targets)]
    connections += [connect(name, success="first") for name in targets]
    assert len(await Pipeline(steps, connections).run(list(range(1000)))) == 100
    assert seen == list(range(made))
