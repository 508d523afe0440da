"""The steps that exports need, used by themselves."""

import asyncio

import pytest

from ultra_asgi import Binary, DefinitionError, Pipeline, PipelineError, connect
from ultra_asgi.definition.importers.snaplogic.wiring import GIVE_FILES, GIVE_STREAMS, TAKE_BINARY


def run(document, *steps, **options):
    return asyncio.run(Pipeline(steps, **options).run(document))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"kind": "generate"}, "give one of"),
        ({"kind": "generate", "document": 1, "documents": []}, "give one of"),
        ({"kind": "sequence", "count": -1}, "0 or more"),
        ({"kind": "sequence", "start": "$n"}, "cannot read a document"),
        ({"kind": "conditional", "cases": [{"when": "_nope", "set": {}}]}, "nope"),
        ({"kind": "conditional", "cases": [{"when": True, "set": {"$a[": 1}}]}, "expected a path"),
        ({"kind": "filter", "settings": {"wen": True}}, 'did you mean "when"'),
    ],
)
def test_mistakes(step, cause):
    with pytest.raises(DefinitionError, match=cause):
        Pipeline([step])


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"kind": "generate", "expression": "$n"}, "must give a list"),
        ({"kind": "split", "path": "$list", "keep": ["$n"]}, "only objects"),
        ({"kind": "split", "path": "$none", "keep": ["$n"]}, "is missing"),
        ({"kind": "mapper", "pass_through": True, "spread": True, "map": {"$n[*].a": "$list"}}, "cannot write"),
    ],
)
def test_failures(step, cause):
    with pytest.raises(PipelineError, match=cause):
        run({"n": 1, "list": [1]}, step)


def test_spread_keeps_further_items_and_goes_into_nested_lists():
    step = {"kind": "mapper", "pass_through": True, "spread": True, "map": {"$a[*].b[*].c": "[[1, 2]]"}}
    assert run({"a": [{"x": 0}, {"y": 0}]}, step) == [{"a": [{"x": 0, "b": [{"c": 1}, {"c": 2}]}, {"y": 0}]}]


def test_a_long_sequence_is_made_as_it_is_read():
    steps = {"kind": "sequence", "count": 10**15, "into": "$"}, {"kind": "head", "count": 2}
    assert run({}, *steps) == [1, 2]


def test_each_run_numbers_from_the_start():
    pipeline = Pipeline([{"kind": "split"}, {"kind": "sequence", "into": "line"}])
    assert [asyncio.run(pipeline.run([{}, {}])) for _ in range(2)] == [[{"line": 1}, {"line": 2}]] * 2


def test_a_source_is_not_a_second_open_input():
    steps = {"rates": {"kind": "generate", "source": True, "document": {"eur": 2}}, "order": dict, "both": dict}
    pipeline = Pipeline(steps, [connect("order", "rates", success="both")])
    assert asyncio.run(pipeline.run({"n": 1})) == [{"order": {"n": 1}, "rates": {"eur": 2}}]


def test_discard_reads_binary_data_to_its_end():
    chunks = iter([b"a", b"b"])
    assert run(Binary({}, chunks), {"kind": "discard"}) == []
    assert list(chunks) == []


@pytest.mark.parametrize("kind", sorted({*GIVE_STREAMS, *GIVE_FILES, *TAKE_BINARY}))
def test_what_the_wiring_knows_of_a_kind_is_what_it_declares(kind):
    needed = {"sort": {"by": "$n"}, "join": {"key": "$n"}, "file_writer": {"path": "out.txt"}}
    needed |= {each: {"count": 1} for each in ("head", "tail")}
    steps = {"a": {"kind": "split"}, "b": {"kind": "sequence", "count": 1, "source": True}} if kind == "join" else {}
    links = [connect("a", "b", success="it")] if steps else None
    action = Pipeline({**steps, "it": {"kind": kind, **needed.get(kind, {})}}, links).graph.nodes["it"].action
    assert (kind in TAKE_BINARY) == (action.takes != "document")
    assert (kind in GIVE_FILES) == (action.is_gatherer and action.gives == "binary")
    assert (kind in GIVE_STREAMS) == (action.is_stream or (action.is_gatherer and action.gives != "binary"))
