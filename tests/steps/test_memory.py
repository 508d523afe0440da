"""Steps that hold a stream count its bytes, and a large input is refused in little more memory than it takes."""

import subprocess
import sys
from datetime import date
from pathlib import Path

import pydantic
import pytest

from tests.steps.support import load
from ultra_asgi import PipelineError
from ultra_asgi.engine.runtime import sinks

HOLDERS = [
    {"kind": "sort", "by": "$id"},
    {"kind": "collect"},
    {"kind": "tail", "count": 5000},
    {"kind": "batch", "size": 5000},
    {"kind": "batch", "size": 5000, "by": "1"},
    {"kind": "aggregate", "fields": {"all": {"list": "$text"}}},
    {"kind": "aggregate", "by": "$text"},
    {"kind": "aggregate", "by": "$id", "fields": {"one": {"last": "$"}}},
    {"kind": "join", "key": "$id"},
]


def documents():
    """Give about 4 MB."""
    return [{"id": n, "text": f"{n:1000}"} for n in range(3000)]


def holding(step):
    if step["kind"] != "join":
        return load({"each": {"kind": "split"}, "it": step})
    steps = {"start": {"kind": "filter", "when": True}, "a": {"kind": "split"}, "b": {"kind": "split"}, "it": step}
    connections = [{"from": "start", "to": {"success": ["a", "b"]}}, {"from": ["a", "b"], "to": {"success": "it"}}]
    return load(steps, connections=connections)


@pytest.mark.parametrize("step", HOLDERS, ids=str)
async def test_a_step_that_holds_a_stream_counts_its_bytes(step):
    assert await holding(step | {"max_bytes": 12_000_000}).run(documents())
    with pytest.raises(PipelineError, match=r"more than 2,000,000 bytes in memory.*`max_bytes`"):
        await holding(step | {"max_bytes": 2_000_000}).run(documents())


@pytest.mark.parametrize("step", [{"kind": "tail", "count": 1100}, {"kind": "batch", "size": 1100}], ids=str)
async def test_what_has_been_let_go_does_not_count(step):
    assert await holding(step | {"max_bytes": 2_000_000}).run(documents() + documents())


def test_the_list_for_a_join_counts_its_bytes(monkeypatch):
    monkeypatch.setattr(sinks, "MAX_JOINED_BYTES", 2_000_000)
    listing = sinks.LISTING.call()
    listing.add(documents(), "")
    with pytest.raises(OverflowError, match="`collect`"):
        listing.add(documents(), "")


LINES = {"type": "array", "items": {"$ref": "#/$defs/line"}}
DEFINED = {"$defs": {"line": {"required": ["n"], "properties": {"n": {"type": "integer"}}}}}


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"properties": {"a/b": {"maxItems": 100}}}, "$['a/b']: has more than 100 items"),
        ({"allOf": [{"additionalProperties": LINES}]} | DEFINED, "$['a/b'][20000].n: is not of type"),
        ({"required": ["id"]}, "$id: is required"),
        ({"type": "array"}, '$: is not of type "array"'),
        ({"additionalProperties": False}, "$['a/b']: does not fit"),
        ({"anyOf": [{"type": "null"}, {"type": "string"}]}, "$: does not fit the schema"),
    ],
)
async def test_the_first_problem_of_a_large_value_is_named(schema, problem):
    with pytest.raises(PipelineError) as caught:
        await load({"check": {"kind": "validate", "schema": schema}}).run({"a/b": [{"n": 1}] * 20_000 + [{"n": ""}]})
    assert caught.value.__cause__.detail.startswith(problem)


async def test_a_large_value_is_judged_as_it_would_be_sent():
    days = [date(2030, 1, 1)] * 20_000
    assert await load({"check": {"kind": "validate", "schema": {"items": {"type": "string"}}}}).run(days) == [days]


class Order(pydantic.BaseModel):
    type: list[int]
    default: list[int] = []


async def test_a_model_stops_at_the_first_bad_item_of_a_large_list():
    def count(order: Order):
        return {"count": len(order.default)}

    pipeline = load({"count": count})
    assert await pipeline.run({"type": [], "default": ["1"] * 20_000}) == [{"count": 20_000}]
    with pytest.raises(PipelineError) as caught:
        await pipeline.run({"type": [], "default": ["a"] * 20_000})
    assert caught.value.__cause__.detail.startswith("$default[0]: ")
    assert "[1]" not in caught.value.__cause__.detail


def trial(program):
    """Run a program under a cap of 2 GB, and give its lines. `peak()` is the most megabytes that it has held."""
    start = """
import asyncio, re, resource
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from ultra_asgi import Binary, Pipeline, PipelineError, jsonio
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
def refusal(steps, document):
    try:
        asyncio.run(Pipeline(steps).run(document))
    except PipelineError as error:
        return error.__cause__
"""
    done = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


on_linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="the peak of memory is read from /proc")


@pytest.mark.slow
@on_linux
def test_refusing_a_large_array_takes_no_more_than_parsing_it():
    *statuses, growth = trial("""
import typing, jsonschema_rs, msgspec, pydantic
def by_pydantic(items: list[pydantic.PositiveInt]): ...
def by_msgspec(items: typing.Annotated[list[dict], msgspec.Meta(max_length=100)]): ...
value = jsonio.decode(b"[" + b'{"a":1},' * 1_900_000 + b"{}]")
parsed = peak()
for schema in [{"maxItems": 100}, {"items": False}, {"enum": [1]}, {"not": {}}, {"anyOf": [{"items": False}]}]:
    print(refusal({"check": {"kind": "validate", "schema": schema}}, value).status)
for function in (by_pydantic, by_msgspec):
    print(refusal([function], value).status)
print(peak() - parsed)
""")
    assert statuses == ["422"] * 7
    assert int(growth) < 30


@pytest.mark.slow
@on_linux
def test_wide_rows_into_sort_are_refused_under_a_gigabyte():
    message, megabytes = trial("""
def lines():
    yield ",".join(f"c{n}" for n in range(100)).encode() + b"\\n"
    yield from [(b"ab," * 99 + b"ab\\n") * 1000] * 900
print(refusal({"rows": {"kind": "csv_parser"}, "sorted": {"kind": "sort", "by": "$c1"}}, Binary({}, lines())))
print(peak())
""")
    assert "`max_bytes`" in message
    assert int(megabytes) < 1100
