import importlib
import sys
import threading
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict

import msgspec
import pydantic
import pytest

from ultra_asgi import Context, DefinitionError, HTTPError, Pipeline, PipelineError

if TYPE_CHECKING:
    from decimal import Decimal


def calling(call, **settings):
    return Pipeline({"a": {"kind": "python", "call": call, **settings}})


async def refusal(pipeline, document):
    with pytest.raises(PipelineError) as caught:
        await pipeline.run(document)
    cause = caught.value.__cause__
    assert isinstance(cause, HTTPError)
    assert cause.status == 422
    return cause.detail


@pytest.fixture
def load(write):
    return lambda call, folder=".": Pipeline.load(
        write(f"{folder}/p.yaml", f"steps: {{a: {{kind: python, call: '{call}'}}}}")
    )


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith("host_")]:
        del sys.modules[name]


async def test_folders_with_the_same_module_names_stay_apart(write, load):
    for folder in ("one", "two"):
        write(f"{folder}/early.py", f"NAME = {folder!r}")
        write(f"{folder}/lib/late.py", "from early import NAME")
        write(f"{folder}/json/data.txt")
        shop = (
            "import early, json\ndef f(doc):\n    import lib.late\n    return json.dumps([early.NAME, lib.late.NAME])"
        )
        write(f"{folder}/shop.py", shop)
    one, two = load("shop:f", "one"), load("shop:f", "two")
    assert [await each.run({}) for each in (two, one)] == [['["two", "two"]'], ['["one", "one"]']]
    assert not {"early", "lib"} & set(sys.modules)


@pytest.mark.parametrize("call", ["lib.shop:f", "lib.shop.f", "lib/shop.py:f", "./lib/shop.py:f", "lib.shop:Shop.f"])
async def test_spellings_of_call(write, load, call):
    write("lib/shop.py", "def f(doc): return 1\nclass Shop: f = staticmethod(f)")
    assert await load(call).run({}) == [1]


async def test_beside_the_file_first_and_then_anywhere(write, load):
    write("here/textwrap.py", "def dedent(doc): return 'beside'")
    assert await load("textwrap:dedent", "here").run(" a") == ["beside"]
    assert await load("textwrap:dedent", "there").run(" a") == ["a"]


@pytest.mark.parametrize("host_is_first", [True, False])
async def test_the_host_and_the_pipeline_share_a_module(write, load, on_path, host_is_first):
    write("host_shop.py", "seen = []\ndef f(doc): seen.append(doc)")
    if host_is_first:
        importlib.import_module("host_shop")
    await load("host_shop:f").run(1)
    assert importlib.import_module("host_shop").seen == [1]


async def test_a_folder_inside_the_hosts_package(write, load, on_path):
    write("host_app/__init__.py", "seen = []")
    write("host_app/pipelines/__init__.py")
    write("host_app/pipelines/shop.py", "from .. import seen\ndef f(doc): seen.append(doc)")
    await load("shop:f", "host_app/pipelines").run(1)
    assert importlib.import_module("host_app").seen == [1]


async def test_a_new_load_sees_an_edit_and_an_old_one_does_not(write, load, tmp_path):
    write("shop.py", "import rates\ncalls = []\ndef f(doc):\n    calls.append(1)\n    return [rates.RATE, len(calls)]")
    write("rates.py", "RATE = 1")
    old, same = load("shop:f"), load("shop:f")
    write("rates.py", "RATE = 2")
    assert [await each.run({}) for each in (old, same, load("shop:f"))] == [[[1, 1]], [[1, 2]], [[2, 1]]]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("call", "source", "message"),
    [
        ("shopp:f", "", 'no module "shopp"; did you mean "shop"?'),
        ("shop:prise", "def price(doc): ...", 'did you mean "price"?'),
        ("shop", "", '"module:function"'),
        ("shop:f", "f = 1", "name a function"),
        ("shop:f", "def f(a, b): ...", "must take one document"),
        ("shop:f", "\nimport absent_thing", "shop.py:1: ModuleNotFoundError: No module named 'absent_thing'"),
        ("shop:f", "def f(:", "SyntaxError"),
        ("shop:f", "raise SystemExit(3)", "SystemExit"),
        ("shop:f", "def f(doc: 'Ordr'): ...", "cannot read the annotation Ordr"),
    ],
)
def test_a_call_that_cannot_work(write, load, call, source, message):
    write("shop.py", source)
    with pytest.raises(DefinitionError) as caught:
        load(call)
    [mistake] = caught.value.mistakes
    assert (mistake.where, mistake.line) == ("steps.a.call", 1)
    assert message in mistake.message


@dataclass
class Line:
    qty: int
    due: date


class LineDict(TypedDict):
    qty: int
    due: date


class LineStruct(msgspec.Struct):
    qty: int
    due: date


class LineModel(pydantic.BaseModel):
    qty: int
    due: date


@pytest.mark.parametrize("model", [Line, LineDict, LineStruct, LineModel])
async def test_an_annotation_converts_and_refuses(model):
    seen = []

    def take(lines: list[model]):
        seen.extend(lines)

    pipeline = calling(take, input="$content.lines")
    await pipeline.run({"content": {"lines": [{"qty": 2, "due": "2030-01-02"}]}})
    assert seen == [model(qty=2, due=date(2030, 1, 2))]
    wrong = {"content": {"lines": [{"qty": "many", "due": "2030-01-02"}]}}
    assert (await refusal(pipeline, wrong)).startswith("$content.lines[0].qty: ")
    assert await refusal(pipeline, {"content": {}}) == "$content.lines: is missing"
    schema = pipeline.graph.nodes["a"].action.input_schema
    assert schema["properties"]["content"]["properties"]["lines"]["type"] == "array"
    assert schema["$defs"][model.__name__]["required"] in (["qty", "due"], ["due", "qty"])


@pytest.mark.parametrize("model", [Line, LineStruct, LineModel])
async def test_expressions_read_a_returned_model(model):
    async def make(doc):
        return model(qty=2, due=date(2030, 1, 2))

    def again(line: model):
        return line

    steps = {"make": make, "again": again, "map": {"kind": "mapper", "map": {"$n": "$qty + 1"}}}
    assert await Pipeline(steps).run({}) == [{"n": 3}]


async def test_every_sort_of_function_gets_its_input_and_context():
    def plain(context, n: "int") -> "Decimal":
        return [n, type(context)]

    async def waiting(n: int, *, run: Context):
        return [n, type(run)]

    def stream(n: int, context):
        yield [n, type(context)]

    async def waiting_stream(n: int, context):
        yield [n, type(context)]

    for function in (plain, waiting, stream, waiting_stream):
        assert await calling(function, input="$path_params.id").run({"path_params": {"id": "7"}}) == [[7, Context]]
        assert "Expected `int`" in await refusal(calling(function, input="$id"), {"id": "7"})


@pytest.mark.parametrize("annotation", [dict, dict[str, Any], Any, "dict", threading.Thread])
async def test_a_loose_annotation_checks_nothing(annotation):
    def same(doc: annotation):
        return doc

    assert await calling(same).run([1]) == [[1]]


@dataclass
class Basket:
    STARTER: ClassVar[list[str]] = ["bag"]
    item: str


async def test_what_a_converted_input_hands_out_is_not_changed_by_later_steps():
    def begin(basket: Basket):
        return {"items": basket.STARTER, "item": basket.item}

    def add(document):
        document["items"].append(document["item"])
        return document["items"]

    pipeline = Pipeline([begin, add])
    assert [await pipeline.run({"item": item}) for item in ("tea", "jam")] == [[["bag", "tea"]], [["bag", "jam"]]]


async def test_text_is_not_taken_for_base64():
    def size(body: bytes):
        return len(body)

    assert await calling(size).run(b"abcd") == [4]
    assert "Expected `bytes`" in await refusal(calling(size), "abcd")


async def test_inline_runs_on_the_loop():
    def thread(doc):
        return threading.get_ident()

    assert await calling(thread, inline=True).run({}) == [threading.get_ident()]
    assert await calling(thread).run({}) != [threading.get_ident()]
