"""The `pipeline` kind."""

import pytest

from tests.engine.helpers import COLLECT, SPLIT, broken, client, failure, mapper, same, write
from ultra_asgi import DefinitionError, Pipeline, connect

CHILD = """
    params: {rate: 1, unit: kg, size: 0}
    steps:
      say:
        kind: mapper
        map:
          $: "`${$n * _rate} ${_unit} ${_size}`"
    """


def nested(steps, connections=None):
    return {"kind": "pipeline", "steps": steps, "connections": connections}


async def test_a_child_file_takes_plain_and_computed_params(tmp_path):
    (tmp_path / "lib").mkdir()
    write(tmp_path, "lib/child.yaml", CHILD)
    parent = """
        params: {factor: 2}
        steps:
          child:
            kind: pipeline
            file: lib/child.yaml
            params: {rate: _factor, unit: metres, size: $size}
        """
    pipeline = Pipeline.load(write(tmp_path, "parent.yaml", parent), params={"factor": 3})
    assert await pipeline.run({"n": 2, "size": 9}) == ["6 metres 9"]


async def test_nested_steps_see_the_params_of_the_task():
    async def who(document, context):
        return [document, context.params["who"]]

    pipeline = Pipeline({"sub": nested({"a": mapper("_who"), "b": who})}, params={"who": "file"})
    assert (await client(pipeline, params={"who": "task"}).get("/")).json() == ["task", "task"]


async def test_a_child_with_one_output_is_no_stream_and_one_with_more_is():
    steps = {"start": same, "one": nested({"a": SPLIT, "b": COLLECT}), "many": nested({"a": SPLIT}), "end": same}
    pipeline = Pipeline(steps, [connect("start", success=["one", "many"]), connect("one", "many", success="end")])
    assert await pipeline.run([1, 2]) == [{"one": [1, 2], "many": [1, 2]}]


async def test_a_pipeline_can_be_a_step_of_another():
    assert await Pipeline({"a": mapper("$ + 1"), "b": Pipeline({"c": mapper("$ * _by")}, params={"by": 5})}).run(1) == [
        10
    ]


async def test_a_childs_failure_is_its_steps_and_its_answer_is_kept():
    child = nested(
        {"inner": broken, "sorry": mapper({"content": "'from the child'"})}, [connect("inner", error="sorry")]
    )
    error = await failure(Pipeline({"outer": child, "told": same}, [connect("outer", error="told")]), {})
    assert str(error) == 'step "outer" failed: step "inner" failed: ValueError: broken'
    assert error.outputs == [{"error": "broken", "type": "ValueError", "step": "outer"}]
    assert error.answer == {"content": "from the child"}


def test_mistakes_in_children_have_their_own_file_and_line(tmp_path):
    write(tmp_path, "child.yaml", CHILD)
    write(tmp_path, "bad.yaml", "steps:\n  a: {kind: maper}\n  b: {kind: pipeline, file: parent.yaml}\n")
    parent = """
        steps:
          one: {kind: pipeline, file: chlid.yaml}
          two: {kind: pipeline, file: child.yaml, params: {rat: 2}}
          three: {kind: pipeline, file: bad.yaml}
          four:
            kind: pipeline
            steps:
              inner: {kind: fliter}
        """
    with pytest.raises(DefinitionError) as caught:
        Pipeline.load(write(tmp_path, "parent.yaml", parent))
    found = [
        (each.file.rpartition("/")[2], each.line, each.message.rpartition("; ")[2]) for each in caught.value.mistakes
    ]
    assert found == [
        ("parent.yaml", 2, 'did you mean "child.yaml"?'),
        ("parent.yaml", 3, 'did you mean "rate"?'),
        ("parent.yaml", 8, 'did you mean "filter"?'),
        ("bad.yaml", 2, 'did you mean "mapper"?'),
        ("bad.yaml", 3, "name another file"),
    ]


def test_files_that_multiply_each_other_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ultra_asgi.engine.load.MAX_CHILDREN", 50)
    write(tmp_path, "0.yaml", CHILD)
    for level in range(1, 12):
        steps = "".join(f"  s{each}: {{kind: pipeline, file: {level - 1}.yaml}}\n" for each in range(6))
        file = write(tmp_path, f"{level}.yaml", f"steps:\n{steps}")
    with pytest.raises(DefinitionError, match="more than 50 child pipelines"):
        Pipeline.load(file)


def test_a_child_that_is_a_source_stays_one_when_observed():
    pipeline = Pipeline({"child": {"source": True, "steps": {"one": {"kind": "mapper", "map": {"$": 1}}}}})
    assert pipeline.observed(None, traced=True).graph.open_input is None
