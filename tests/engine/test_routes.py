"""Rules 1 to 7 and 9: fan-out, joins, failure and the answer."""

import asyncio
import functools
import logging

import pytest

from tests.engine.helpers import broken, client, failure, first_output, forever, mapper, mistakes, python, same
from ultra_asgi import Context, DefinitionError, HTTPError, Pipeline, TriggeredTask, UltraTask, connect, inline


def media_job(failing, notices):
    def work(name):
        async def call(document):
            await asyncio.sleep(0)
            if name in failing:
                raise RuntimeError(f"{name} went wrong")
            return {**document, name: "done"}

        return call

    def notice(name):
        return lambda document: notices.append((name, document))

    def elements(*names):
        return [{"element": name} for name in names]

    steps = {name: work(name) for name in ("source", "analyze", "qc", "mp4", "hls")}
    steps |= {name: notice(name) for name in ("qc_failed", "converted", "conversion_failed")}
    return Pipeline(
        steps,
        [
            {"from": elements("source"), "to": {"success": elements("analyze")}},
            {"from": elements("analyze"), "to": {"success": elements("qc")}},
            {"from": elements("qc"), "to": {"success": elements("mp4", "hls"), "error": elements("qc_failed")}},
            {
                "from": elements("mp4", "hls"),
                "to": {"success": elements("converted"), "error": elements("conversion_failed")},
            },
        ],
    )


async def test_a_media_job_that_ends_well_gives_one_notice():
    notices = []
    assert await media_job([], notices).run({}) == []
    checked = {"source": "done", "analyze": "done", "qc": "done"}
    assert notices == [("converted", {"mp4": {**checked, "mp4": "done"}, "hls": {**checked, "hls": "done"}})]


@pytest.mark.parametrize(
    ("failing", "notice"),
    [
        (["qc"], "qc_failed"),
        (["mp4"], "conversion_failed"),
        (["hls"], "conversion_failed"),
        (["mp4", "hls"], "conversion_failed"),
    ],
)
async def test_a_media_job_that_fails_gives_one_notice_with_no_document(failing, notice):
    notices = []
    error = await failure(media_job(failing, notices), {"secret": 1})
    assert error.step in failing
    assert isinstance(error.__cause__, RuntimeError)
    assert notices == [(notice, {"error": f"{error.step} went wrong", "type": "RuntimeError", "step": error.step})]


async def test_a_failure_with_no_error_route_gives_no_notice():
    notices = []
    assert (await failure(media_job(["analyze"], notices), {})).step == "analyze"
    assert notices == []


async def test_functions_are_called_like_a_tasks():
    def decorated(function):
        return functools.wraps(function)(lambda document: function(document))

    @decorated
    async def add(document):
        return [*document, "decorated"]

    @decorated
    def twice(document):
        yield from (document, document)

    def with_context(context: Context, document):
        return [*document, context.params["who"]]

    steps = {"a": add, "b": lambda document: same(document), "c": with_context, "d": twice}
    assert await Pipeline(steps, params={"who": "me"}).run([]) == [["decorated", "me"]] * 2


@pytest.mark.parametrize("value", [0, "", False, [], {}])
async def test_any_json_value_is_a_document(value):
    pipeline = Pipeline(dict.fromkeys("abcd", same), [connect("a", success=["b", "c"]), connect("b", "c", success="d")])
    assert await pipeline.run(value) == [{"b": value, "c": value}]


async def test_a_slow_sibling_delays_nobody_else():
    fast_side_ended = asyncio.Event()

    async def slow(document):
        await fast_side_ended.wait()
        return "slow"

    async def quick(document):
        await asyncio.sleep(0)
        return document

    steps = {"start": same, "slow": slow, "x": quick, "y": quick, "xy": quick, "both": same}
    steps["end"] = inline(lambda document: fast_side_ended.set())
    connections = [
        connect("start", success=["slow", "x", "y"]),
        connect("x", "y", success="xy"),
        connect("slow", "x", success="both"),
        connect("xy", success="end"),
    ]
    assert await asyncio.wait_for(Pipeline(steps, connections).run(1), 30) == [{"slow": "slow", "x": 1}]


async def test_a_change_in_place_reaches_no_sibling_and_no_param():
    async def change(document):
        document["inner"]["list"].append("changed")
        return document

    steps = {"start": mapper({"inner": "_defaults"}), "view": mapper({"inner": "$inner"}), "one": change, "two": change}
    connections = [connect("start", success=["view", "two", "kept"]), connect("view", success="one")]
    pipeline = Pipeline({**steps, "kept": mapper("$inner")}, connections, params={"defaults": {"list": []}})
    straight = Pipeline({"start": steps["start"], "one": change}, params={"defaults": {"list": []}})
    changed = {"inner": {"list": ["changed"]}}
    for _ in range(2):
        assert await pipeline.run({}) == [changed, changed, {"list": []}]
        assert await straight.run({}) == [changed]
        (await pipeline.run({}))[2]["list"].append("changed by the caller")


def routed(first_match, *more):
    router = {"kind": "router", "routes": {"big": "$ > 10", "even": "$ % 2 == 0"}, "first_match": first_match}
    steps = {"pick": router, "big": mapper("'big'"), "even": mapper("'even'"), "other": mapper("'other'"), "end": same}
    return steps, [connect("pick", big="big", even="even", otherwise="other"), *more]


async def test_a_source_that_was_routed_away_is_absent_and_an_empty_join_is_skipped():
    pipeline = Pipeline(*routed(False, connect("big", "even", success="end")))
    assert await pipeline.run(12) == [{"big": "big", "even": "even"}]
    assert await pipeline.run(2) == [{"even": "even"}]
    assert await pipeline.run(3) == ["other"]


async def test_a_step_runs_once_for_each_arrival():
    pipeline = Pipeline(*routed(False, connect("big", success="end"), connect("even", success="end")))
    assert await pipeline.run(12) == ["big", "even"]


@pytest.mark.parametrize(("first_match", "arrivals"), [(True, ["big", "even"]), (False, ["big", "other"])])
async def test_arrivals_that_exclude_each_other_can_go_on_to_a_join(first_match, arrivals):
    spare = ({"even", "other"} - set(arrivals)).pop()
    merge = [connect(name, success="end") for name in arrivals]
    steps, connections = routed(first_match, *merge, connect("end", spare, success="last"))
    assert await Pipeline({**steps, "last": same}, connections).run(13) == [{"end": "big"}]


def test_a_step_that_can_run_twice_cannot_be_a_joins_source():
    merge = [connect("big", success="end"), connect("even", success="end")]
    steps, connections = routed(False, *merge, connect("end", "other", success="last"))
    [mistake] = mistakes({**steps, "last": same}, connections)
    assert mistake.startswith('connections[3].from: "end" cannot be a join\'s source')


async def test_a_failure_cancels_its_siblings_and_awaits_them_before_the_error_route():
    events = []

    async def slow(document):
        try:
            await forever(document)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            events.append("cancelled")
        return "swallowed"

    async def fails(document):
        await asyncio.sleep(0)
        raise KeyError("gone")

    for order in (["slow", "fails"], ["fails", "slow"]):
        steps = {"start": same, **{name: {"slow": slow, "fails": fails}[name] for name in order}}
        steps |= {"next": inline(lambda _: events.append("next")), "sorry": inline(lambda _: events.append("sorry"))}
        connections = [
            connect("start", success=order),
            connect("slow", success="next"),
            connect("fails", error="sorry"),
        ]
        assert (await failure(Pipeline(steps, connections), {})).step == "fails"
    assert events == ["cancelled", "sorry"] * 2
    assert asyncio.current_task().cancelling() == 0


async def test_a_step_that_cancels_itself_does_not_hang_the_run():
    async def cancelled(document):
        await asyncio.sleep(0)
        raise asyncio.CancelledError

    pipeline = Pipeline({"start": same, "a": forever, "b": cancelled}, [connect("start", success=["a", "b"])])
    run = asyncio.create_task(pipeline.run({}))
    await asyncio.wait([run], timeout=30)
    assert run.cancelled()


async def test_each_connections_error_list_fires_and_only_one_keeps_the_original():
    async def spoils(document):
        document.clear()
        raise ValueError("no")

    connections = [connect("a", error="plain"), connect("a", error="full", keep_original=True)]
    error = await failure(Pipeline({"a": spoils, "plain": same, "full": same}, connections), {"n": 1})
    told = {"error": "no", "type": "ValueError", "step": "a"}
    assert error.outputs == [told, {**told, "original": {"n": 1}}]


async def test_a_failure_on_an_error_route_follows_its_own_and_the_first_is_reported():
    connections = [connect("a", error="b"), connect("b", error="c")]
    error = await failure(Pipeline({"a": broken, "b": broken, "c": mapper("$step")}, connections), {})
    assert (error.step, error.outputs) == ("a", ["b"])
    assert 'step "b" failed' in error.__notes__[0]


@pytest.mark.parametrize("task", [UltraTask, TriggeredTask])
@pytest.mark.parametrize(
    ("raised", "sorry", "status", "is_problem"),
    [
        (ValueError("private"), {"content": "'sorry'"}, 500, False),
        (HTTPError(404, "none"), {"content": "'sorry'"}, 404, False),
        (ValueError("private"), {"content": "'sorry'", "status": 200}, 200, False),
        (ValueError("private"), {"note": "$error", "status": 200}, 500, True),
    ],
)
async def test_a_failed_run_never_answers_200_by_accident(task, raised, sorry, status, is_problem):
    async def fails(document):
        raise raised

    steps = {"start": same, "fine": mapper({"content": 1}), "fails": fails, "sorry": mapper(sorry)}
    pipeline = Pipeline(steps, [connect("start", success=["fine", "fails"]), connect("fails", error="sorry")])
    response = await client(pipeline, task).get("/")
    assert response.status_code == status
    assert ("problem" in response.headers["content-type"]) == is_problem
    assert "private" not in response.text


async def test_continue_outside_a_stream_does_not_hide_a_failure():
    pipeline = Pipeline({"a": broken, "b": same}, [connect("a", error="b", continue_=True)])
    assert (await client(pipeline).get("/")).status_code == 500


async def test_the_log_names_the_step_and_the_expression(caplog):
    with caplog.at_level(logging.ERROR, "ultra_asgi"):
        await client(Pipeline({"total": mapper("$content.price * 2")})).post("/", json={"cost": 1})
    assert all(part in caplog.messages[0] for part in ('step "total"', "$content.price * 2", "cost"))


async def test_the_answer_is_the_first_output_as_written_and_the_rest_are_counted():
    async def late(document):
        await asyncio.sleep(0.01)
        return "late"

    pipeline = Pipeline(
        {"late": late, "soon": mapper("'soon'"), "start": same}, [connect("start", success=["soon", "late"])]
    )
    dropped = []
    assert await pipeline.run({}) == ["late", "soon"]
    assert await pipeline.first_output({}, False, dropped.append).call({}) == "late"
    assert dropped == [1]


async def test_reply_early_lets_the_rest_finish_through_shutdown(caplog):
    release, finished = asyncio.Event(), []

    async def rest(document):
        await release.wait()
        finished.append(True)
        raise ValueError("too late to tell")

    pipeline = Pipeline(
        {"start": same, "rest": rest, "ack": mapper("'ok'")}, [connect("start", success=["rest", "ack"])]
    )
    task = UltraTask(pipeline, reply_early=True)
    assert (await client(task, lambda task: task).get("/")).json() == "ok"
    assert (task.stats.in_flight, finished) == (1, [])
    asyncio.get_running_loop().call_later(0.02, release.set)
    await task.aclose()
    assert finished == [True]
    assert "too late to tell" in caplog.text


async def test_reply_early_with_no_output_waits_for_the_end():
    assert await first_output(Pipeline({"a": {"kind": "filter", "when": "false"}}), {}, reply_early=True) is None
    assert (await client(Pipeline({"a": broken}), reply_early=True).get("/")).status_code == 500


async def test_listed_steps_take_their_own_names():
    pipeline = Pipeline([same, same, lambda number: number + 1, mapper("$ * 2")])
    assert (list(pipeline.graph.nodes), await pipeline.run(1)) == (["same", "same_2", "lambda", "mapper"], [4])


async def test_a_disabled_step_passes_its_input_on():
    assert await Pipeline({"off": python("no_such:module", disabled=True), "on": mapper("$ + 1")}).run(1) == [2]


async def test_a_supplied_kind_finds_its_settings_in_the_context():
    async def transcode(document, context):
        return {**document, **context.settings}

    steps = {"a": {"kind": "transcode", "codec": "h264", "retry": 1}, "b": {"kind": "transcode", "size": 720}}
    assert await Pipeline(steps, kinds={"transcode": transcode}).run({}) == [{"codec": "h264", "size": 720}]


async def test_sources_run_without_an_input_but_a_task_needs_one(tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    pipeline = Pipeline({"read": {"kind": "file_reader", "path": "'a.txt'", "root": str(tmp_path)}})
    [binary] = await pipeline.run()
    assert await binary.read() == b"hello"
    with pytest.raises(DefinitionError, match="a task needs an open input"):
        UltraTask(pipeline)


async def not_now(document):
    raise HTTPError(502, "not now")


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ({"kind": "fail", "status": 502, "message": "not now"}, 502),
        (not_now, 502),
        ({"kind": "validate", "schema": {"type": "array"}}, 500),
        (broken, 500),
    ],
)
async def test_an_error_that_the_author_raises_on_an_error_route_answers(route, status):
    pipeline = Pipeline({"work": broken, "sorry": route}, [connect("work", error="sorry")])
    async with client(pipeline) as http:
        response = await http.get("/")
    assert (response.status_code, response.json()["detail"] == "not now") == (status, status == 502)
    assert (await failure(pipeline, {})).step == "work"


async def test_what_a_run_writes_in_its_params_does_not_reach_the_next():
    async def remember(document, context):
        before = context.params["user"]
        context.params["user"] = "ada"
        return before

    pipeline = Pipeline({"remember": remember}, params={"user": "nobody"})
    for served in (pipeline, Pipeline({"child": pipeline})):
        assert [await served.run({}) for _ in range(2)] == [["nobody"]] * 2
        for task in (UltraTask, TriggeredTask):
            async with client(served, task) as http:
                assert ["nobody" in (await http.post("/")).text for _ in range(2)] == [True, True]


async def test_a_failed_runs_outputs_hold_no_param():
    pipeline = Pipeline({"a": broken, "e": mapper("_list")}, [connect("a", error="e")], params={"list": []})
    (await failure(pipeline, {})).outputs[0].append(1)
    assert (await failure(pipeline, {})).outputs == [[]]


DROPS = {"kind": "filter", "when": "false"}


@pytest.mark.parametrize(
    ("steps", "connections"),
    [
        ({"a": same, "drop": DROPS, "b": same}, None),
        ({"a": mapper("$"), "drop": lambda document: None, "b": mapper("1")}, None),
        ({"a": mapper("[1, 2]"), "each": {"kind": "split"}, "drop": DROPS, "b": mapper("1")}, None),
        ({"a": mapper("[]"), "drop": {"kind": "split"}, "b": same}, None),
        ({"drop": {"kind": "router", "routes": {"yes": "false"}}, "b": same}, [connect("drop", yes="b")]),
    ],
)
async def test_the_log_names_the_step_that_dropped_the_document(steps, connections, caplog):
    response = await client(Pipeline(steps, connections)).get("/")
    assert (response.status_code, response.json()["detail"]) == (504, "the pipeline ended without an output")
    assert 'the step "drop" dropped the document' in caplog.messages[0]
    assert "no_output: 204" in caplog.messages[0]


@pytest.mark.parametrize(
    ("steps", "body", "status"),
    [
        ({"a": mapper("$content.total")}, None, 400),
        ({"a": {"kind": "split", "path": "$content"}}, None, 400),
        ({"a": same, "b": {"kind": "mapper", "pass_through": True}, "c": mapper("$content")}, None, 400),
        ({"a": mapper("$content.total")}, {}, 500),
        ({"a": mapper("$query"), "b": mapper("$content")}, None, 500),
        ({"a": {"kind": "mapper", "drop": "$content"}, "b": mapper("$content")}, {}, 500),
        ({"a": mapper("$content ?? 'none'")}, None, 200),
    ],
)
async def test_a_body_that_is_read_and_was_not_sent_is_the_clients_fault(steps, body, status):
    assert (await client(Pipeline(steps)).post("/", json=body)).status_code == status


@pytest.mark.parametrize("expression", ["$missing", "$a.missing"])
async def test_whatever_an_expression_misses_its_error_has_one_type(expression):
    pipeline = Pipeline({"a": mapper(expression), "b": mapper("$type")}, [connect("a", error="b")])
    assert (await failure(pipeline, {"a": {}})).outputs == ["ExpressionError"]
