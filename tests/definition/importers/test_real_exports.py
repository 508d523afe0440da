"""Exports from SnapLogic's own designer, against the results that SnapLogic gave."""

import asyncio
import json
import shutil

import httpx
import pytest

from tests.definition.importers.exports import converted, outputs_of
from tests.support import public_data
from ultra_asgi import Pipeline, TriggeredTask

pytestmark = pytest.mark.parametrize("form", [lambda path: path, converted], ids=["export", "converted"])


def copied(name, tmp_path):
    for each in (public_data("snaplogic") / name).glob("*.*"):
        shutil.copyfile(each, tmp_path / each.name)
    return tmp_path / "pipeline.slp", public_data("snaplogic") / name / "expected"


def test_the_calculator_as_a_triggered_task(form, tmp_path):
    path, expected = copied("calculator", tmp_path)
    requests = json.loads((tmp_path / "task.json").read_text())["requests"]

    async def answers():
        transport = httpx.ASGITransport(TriggeredTask(Pipeline.load(form(path))))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return [(await client.get("/", params=each["params"])).json() for each in requests]

    assert len(requests) == 5
    assert asyncio.run(answers()) == [json.loads((expected / f"{each['name']}.json").read_text()) for each in requests]


@pytest.mark.parametrize(("name", "count"), [("join", 1), ("flows", 3)])
def test_the_files_are_the_same_bytes(form, name, count, tmp_path):
    path, expected = copied(name, tmp_path)
    assert outputs_of(form(path)) == []
    assert [(tmp_path / each.name).read_bytes() == each.read_bytes() for each in expected.iterdir()] == [True] * count
