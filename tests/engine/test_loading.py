"""Mistakes, large graphs, generated source and wrapping."""

import dataclasses
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as some

from tests.engine.helpers import COLLECT, SPLIT, broken, failure, mapper, mistakes, python, same, write
from ultra_asgi import DefinitionError, Pipeline, connect, inline, step
from ultra_asgi.definition.model import Definition
from ultra_asgi.steps.contract.calls import as_async

ROUTER = {"kind": "router", "routes": {"yes": "$ >= 0"}}


def test_every_mistake_comes_in_one_error_with_its_line_and_a_suggestion(tmp_path):
    file = write(
        tmp_path,
        "bad.yaml",
        """
        task: {timeuot: 1}
        steps:
          rows: {kind: csv_formatter}
          shape:
            kind: maper
          keep:
            kind: filter
            when: $a +
            retyr: 1
          ping: {kind: mapper}
          pong: {kind: mapper}
          stray: {kind: mapper}
          answer: {kind: mapper}
        connections:
          - {from: rows, to: [shape, ping]}
          - {from: shape, to: {success: keep}}
          - {from: keep, to: {success: anwser}}
          - {from: ping, to: {succes: pong}}
          - {from: pong, to: ping}
        """,
    )
    with pytest.raises(DefinitionError) as caught:
        Pipeline.load(file)
    wanted = [
        (1, 'did you mean "timeout"'),
        (5, 'did you mean "mapper"'),
        (8, "column"),
        (9, 'did you mean "retry"'),
        (12, "second open input"),
        (15, "put a parser"),
        (17, 'did you mean "answer"'),
        (18, 'did you mean "success"'),
        (19, "ping -> pong -> ping"),
    ]
    assert [(each.file, each.line) for each in caught.value.mistakes] == [(str(file), line) for line, _ in wanted]
    for mistake, (_, words) in zip(caught.value.mistakes, wanted, strict=True):
        assert words in mistake.message


@pytest.mark.parametrize(
    ("steps", "connections", "words"),
    [
        ({}, None, "needs `steps`"),
        ({"a": 1}, None, "expected a step"),
        ({"a": {}}, None, "needs a `kind`"),
        ({"a": python(same, timeout=0)}, None, "steps.a.timeout"),
        ({"a": same}, [connect("a", success="a")], "a -> a"),
        ({"a": same, "b": same}, [{"from": "a", "success": "b"}], "belongs under `to`"),
        ({"a": same, "b": same}, [{"from": "a", "to": "b", "continue": "yes"}], "true or false"),
        ({"a": same, "b": same}, {"a": "b"}, "expected a list"),
        ({"a": ROUTER, "b": same}, None, "names its routes"),
        ({"a": ROUTER}, None, "names its routes"),
        ({"a": ROUTER, "b": same}, [connect("a", yse="b")], 'did you mean "yes"'),
        ({"a": mapper("$"), "b": {"kind": "csv_parser"}}, None, "put a formatter"),
    ],
)
def test_one_mistake_is_reported_once(steps, connections, words):
    [mistake] = mistakes(steps, connections)
    assert words in mistake


NAMES = some.sampled_from(["a", "b", "c", "yes", "otherwise", "success", "error", "from", "to", "element", "continue"])
JUNK = some.recursive(
    NAMES | some.none() | some.booleans() | some.integers(0, 2),
    lambda inner: some.lists(inner, max_size=3) | some.dictionaries(NAMES, inner, max_size=3),
)
STEP = some.sampled_from([same, SPLIT, COLLECT, ROUTER, {"kind": "json_formatter"}]) | JUNK
CONNECTION = some.fixed_dictionaries({"from": JUNK, "to": JUNK}) | JUNK


@given(some.dictionaries(NAMES, STEP, max_size=3), some.lists(CONNECTION, max_size=4) | JUNK, JUNK)
def test_any_data_gives_a_pipeline_or_a_definition_error(steps, connections, junk):
    for data in (junk, {"steps": steps, "connections": connections}, {"steps": steps, "task": junk, "params": junk}):
        try:
            source = Pipeline.from_definition(Definition(data)).source
        except DefinitionError as error:
            assert error.mistakes
        else:
            assert "def run_steps" in source


def chain(count, *steps):
    return Pipeline({f"s{number}": steps[number % len(steps)] for number in range(count)})


async def test_long_chains_and_deep_nests_hit_no_limit_of_pythons():
    @inline
    def once(number):
        yield number + 1

    assert await chain(1000, mapper("$ + 1")).run(0) == [1000]
    assert await chain(500, once).run(0) == [500]
    assert await chain(500, SPLIT, COLLECT).run([1]) == [[1]]


@pytest.mark.parametrize("meeting", ["join", "arrivals"])
async def test_many_diamonds_hit_no_limit_of_pythons(meeting):
    def add(document):
        return max(document.values()) + 1 if isinstance(document, dict) else document

    steps, connections = {"top0": mapper("$")}, []
    for number in range(200):
        top, left, right, below = f"top{number}", f"left{number}", f"right{number}", f"top{number + 1}"
        if meeting == "join":
            steps |= {left: add, right: add, below: add}
            connections += [connect(top, success=[left, right]), connect(left, right, success=below)]
        else:
            steps |= {left: mapper("$ + 1"), right: {"kind": "filter", "when": "false"}, below: mapper("$")}
            connections += [
                connect(top, success=[left, right]),
                *(connect(each, success=below) for each in (left, right)),
            ]
    assert await Pipeline(steps, connections).run(0) == [200]


async def test_a_wide_fan_out_joins():
    names = [f"s{number}" for number in range(500)]
    steps = {"start": same, **dict.fromkeys(names, python(same, retry=1)), "end": inline(len)}
    assert await Pipeline(steps, [connect("start", success=names), connect(names, success="end")]).run({}) == [500]


def test_the_source_of_a_small_pipeline():
    assert Pipeline({"double": mapper("$ * 2"), "wait": same}).source == (
        "async def run_steps(document, run):\n"
        "    params = run.params\n"
        "    emit = run.emit\n"
        "    out_1 = out_2 = None\n"
        "    try:\n"
        "        out_1 = step_1(document, params)\n"
        "    except Exception as error:\n"
        "        raise Failure(1, error, document) from None\n"
        "    run.last_step = 1\n"
        "    if out_1 is not None:\n"
        "        try:\n"
        "            out_2 = await step_2(out_1)\n"
        "        except Exception as error:\n"
        "            raise Failure(2, error, out_1) from None\n"
        "        run.last_step = 2\n"
        "    if out_2 is not None:\n"
        "        emit(2, out_2)\n"
    )


async def test_tracebacks_show_the_generated_line():
    error = await failure(Pipeline({"a": broken}, name="shop"), {})
    shown = "".join(traceback.format_exception(error))
    assert "<pipeline shop " in shown
    assert "out_1 = await step_1(document)" in shown


async def test_no_name_reaches_the_source():
    a, b, c, route = (f"{each}'\"\n{{}}; EVIL()" for each in "abcd")
    steps = {a: {"kind": "router", "routes": {route: "true"}}, b: same, c: same, "end": same}
    pipeline = Pipeline(steps, [{"from": a, "to": {route: [b, c]}}, connect(b, c, success="end")], name=a)
    assert await pipeline.run(1) == [{b: 1, c: 1}]
    assert "EVIL" not in pipeline.source


KEEP = {"kind": "filter", "when": "$method == 'GET'"}


@pytest.mark.parametrize(
    ("steps", "connections", "reads"),
    [
        ({"a": KEEP, "b": mapper("$query"), "c": mapper("$")}, None, {"method", "query"}),
        ({"a": KEEP}, None, None),
        ({"a": KEEP, "b": mapper("$")}, None, None),
        ({"a": mapper("$query"), "b": inline(lambda document: document)}, None, {"query"}),
        ({"a": mapper("$tier"), "b": inline(lambda document: document)}, None, None),
        ({"a": mapper("$query"), "b": mapper("$")}, [connect("a", error="b", keep_original=True)], None),
        (
            {"a": KEEP, "b": mapper("$uri"), "c": mapper("$a")},
            [connect("a", success="b"), connect("a", "b", success="c")],
            None,
        ),
    ],
)
def test_a_pipeline_of_expressions_is_a_plain_function_that_says_what_it_reads(steps, connections, reads):
    handler = Pipeline(steps, connections).first_output({}, False, print)
    assert (handler.mode, handler.takes_context, handler.lingers, handler.reads) == ("inline", False, False, reads)


async def test_functions_get_only_the_fields_they_read_unless_an_expression_sees_the_request_too():
    async def region(request):
        return request["query"]

    async def add(request):
        request["content"].append(1)
        return request["content"]

    assert Pipeline([region, mapper("$")]).first_output({}, False, print).reads == {"query"}
    assert Pipeline([python(same, input="$content.id")]).first_output({}, False, print).reads == {"content"}
    assert Pipeline([{**KEEP, "when": "$tier == 'gold'"}, region]).first_output({}, False, print).reads is None
    pipeline = Pipeline({"start": same, "a": add, "b": add, "c": same}, [connect("start", success=["a", "b", "c"])])
    assert await pipeline.run({"content": [], "more": 0}) == [[1], [1], {"content": [], "more": 0}]


@pytest.mark.parametrize(("attempts", "calls"), [(False, ["a", "b"]), (True, ["a", "b", "b"])])
async def test_a_wrapped_copy_sees_each_step_or_each_attempt(attempts, calls):
    seen = []

    def trace(node, action):
        async def traced(*arguments):
            seen.append(node.name)
            return await as_async(action)(*arguments)

        return dataclasses.replace(action, call=traced, mode="async")

    pipeline = Pipeline({"a": mapper("$"), "b": python(broken, retry=1, fallback=0)})
    assert await pipeline.wrapped(trace, attempts=attempts).run(1) == await pipeline.run(1) == [0]
    assert seen == calls


@pytest.mark.parametrize("decorate", [lambda plain: plain, dataclasses.dataclass])
async def test_a_plain_class_can_be_a_kind(decorate, monkeypatch):

    @step("times")
    @decorate
    class Times:
        factor: int
        plus: int = 1

        def run(self, document):
            return document * self.factor + self.plus

    assert await Pipeline({"a": {"kind": "times", "factor": 3}}).run(2) == [7]
    assert 'did you mean "factor"' in mistakes({"a": {"kind": "times", "factr": 3}})[0]


def test_a_misspelt_param_is_a_mistake(tmp_path):
    (tmp_path / "p.yaml").write_text("params: {free_from: 50}\nsteps: {a: {kind: split}}")
    with pytest.raises(DefinitionError, match=r'p\.yaml:1: params: no param "free_form".*did you mean "free_from"'):
        Pipeline.load(tmp_path / "p.yaml", params={"free_form": 1})
