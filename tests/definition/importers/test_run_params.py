import asyncio

import httpx
import pytest

from tests.definition.importers.exports import outputs_of, save
from ultra_asgi import DefinitionError, Pipeline, TriggeredTask, UltraTask

STAMPS = {
    "params": {"prefix": "run-"},
    "run_params": {"id": "_prefix + Math.randomUUID()"},
    "steps": {"first": {"kind": "mapper", "map": {"$a": "_id"}}, "second": {"kind": "seen"}},
}
KINDS = {"seen": lambda document, context: [document["a"], context.params["id"]]}


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "stamps.json", STAMPS)


def assert_one_id_for_each(runs):
    assert all(one == other and one.startswith("run-") for one, other in runs)
    assert len({one for one, _ in runs}) == len(runs) > 1


def test_each_run_has_its_own_value_in_every_step(path):
    pipeline = Pipeline.load(path, kinds=KINDS)
    assert_one_id_for_each([asyncio.run(pipeline.run({}))[0] for _ in range(2)])


@pytest.mark.parametrize("task", [UltraTask, TriggeredTask])
def test_each_request_is_a_run(path, task):
    async def answers():
        transport = httpx.ASGITransport(task(Pipeline.load(path, kinds=KINDS)))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return [(await client.post("/", json={})).json() for _ in range(2)]

    assert_one_id_for_each([each if task is UltraTask else each[0] for each in asyncio.run(answers())])


def test_the_inputs_of_one_run_share_a_value_and_each_run_of_a_child_has_its_own(path, tmp_path):
    one, other = outputs_of(path, [{}, {}], kinds=KINDS)
    assert one == other
    parent = save(tmp_path / "parent.json", {"steps": {"child": {"kind": "pipeline", "file": path.name}}})
    assert_one_id_for_each(outputs_of(parent, [{}, {}], kinds=KINDS))


def test_a_value_given_at_load_stays(path):
    assert outputs_of(path, kinds=KINDS, params={"id": "x"}) == [["x", "x"]]


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [("id", "$a", "cannot read one"), ("id", "_prefx", 'did you mean "_prefix"'), ("prefix", "1", "has this name too")],
)
def test_mistakes(path, name, source, cause):
    with pytest.raises(DefinitionError, match=cause):
        Pipeline.load(save(path, STAMPS | {"run_params": {name: source}}), kinds=KINDS)
