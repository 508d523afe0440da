"""Pipelines beside hand-written endpoints, Hamilton and `asyncio.TaskGroup`."""

import asyncio
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import orjson

from tests.benchmarks.bench_adapter import against_frameworks, compare
from tests.benchmarks.harness import Row, race
from tests.benchmarks.quote import asgi_driver
from ultra_asgi import Pipeline, UltraTask, connect

QUOTE = """
params: {discount: 0.9}
steps:
  sum:
    kind: mapper
    map:
      $customer: $content.customer
      $region: $query.region[0]
      $net: $content.items.reduce((sum, item) => sum + item.qty * item.price, 0)
      $gold: $['x-tier'] == 'gold'
  answer:
    kind: mapper
    map:
      $status: 201
      $['x-quote']: "'v1'"
      $content:
        customer: $customer
        region: $region
        total: "$net * ($gold ? _discount : 1)"
"""

HAMILTON_NODES = """
async def order(body: dict, tier: str, region: str) -> dict:
    return {**body, "tier": tier, "region": region}

async def net(order: dict) -> float:
    return sum(item["qty"] * item["price"] for item in order["items"])

async def terms(order: dict) -> dict:
    return {"customer": order["customer"], "region": order["region"], "rate": 0.9 if order["tier"] == "gold" else 1}

async def priced(net: float, terms: dict) -> dict:
    return {**terms, "total": net * terms["rate"]}

async def answer(priced: dict) -> dict:
    return {"customer": priced["customer"], "region": priced["region"], "total": priced["total"]}
"""


def quote_file():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "quote.yaml")).write_text(QUOTE)
        return UltraTask(Pipeline.load(path))


def five_functions():
    async def order(doc):
        return {**doc["content"], "tier": doc["x-tier"], "region": doc["query"]["region"][0]}

    async def net(order):
        return sum(item["qty"] * item["price"] for item in order["items"])

    async def terms(order):
        return {"customer": order["customer"], "region": order["region"], "rate": 0.9 if order["tier"] == "gold" else 1}

    async def priced(both):
        return {**both["terms"], "total": both["net"] * both["terms"]["rate"]}

    async def answer(priced):
        content = {"customer": priced["customer"], "region": priced["region"], "total": priced["total"]}
        return {"status": 201, "x-quote": "v1", "content": content}

    connections = [
        connect("order", success=["net", "terms"]),
        connect("net", "terms", success="priced"),
        connect("priced", success="answer"),
    ]
    return UltraTask(Pipeline([order, net, terms, priced, answer], connections))


def hamilton_in_starlette():
    from hamilton import async_driver, base
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    nodes = sys.modules["quote_nodes"] = ModuleType("quote_nodes")
    exec(HAMILTON_NODES, vars(nodes))
    driver = async_driver.AsyncDriver({}, nodes, result_builder=base.DictResult())

    async def route(request):
        inputs = {"tier": request.headers["x-tier"], "region": request.query_params["region"]}
        result = await driver.raw_execute(["answer"], inputs={"body": orjson.loads(await request.body()), **inputs})
        return Response(orjson.dumps(result["answer"]), 201, {"x-quote": "v1"}, "application/json")

    return Starlette(routes=[Route("/quote", route, methods=["POST"])])


def repeated(function, document):
    async def rival(count):
        for _ in range(count):
            result = await function(document)
        return result

    return rival


def fan_out(work, width, pause, goal=None):
    async def start(doc):
        return doc

    async def fetch(doc):
        await asyncio.sleep(pause)
        return {"id": doc["id"]}

    async def merge(parts):
        return {"parts": parts}

    names = [f"fetch{number}" for number in range(width)]

    async def by_hand(doc):
        doc = await start(doc)
        async with asyncio.TaskGroup() as group:
            tasks = {name: group.create_task(fetch(doc)) for name in names}
        return [await merge({name: task.result() for name, task in tasks.items()})]

    steps = {"start": start, **dict.fromkeys(names, fetch), "merge": merge}
    pipeline = Pipeline(steps, [connect("start", success=names), connect(names, success="merge")])
    document = {"id": 7, "user": {"name": "Ada", "roles": ["admin"]}}
    rivals = {"ours": repeated(pipeline.run, document), "theirs": repeated(by_hand, document)}
    assert asyncio.run(rivals["ours"](1)) == asyncio.run(rivals["theirs"](1))
    times = race(rivals, 1500 // width)
    return Row(work, times["ours"], "asyncio.TaskGroup", times["theirs"], goal=goal)


def split_and_collect(count, through="a mapper"):
    double = {"kind": "mapper", "map": {"$n": "$n * 2"}} if through == "a mapper" else lambda doc: {"n": doc["n"] * 2}
    pipeline = Pipeline({"each": {"kind": "split"}, "double": double, "all": {"kind": "collect"}})
    rival = repeated(pipeline.run, [{"n": n} for n in range(count)])
    assert asyncio.run(rival(1)) == [{"items": [{"n": n * 2} for n in range(count)]}]
    return Row(
        f"split and collect {count:,} documents, through {through}", race({"ours": rival}, 1 + 2000 // count, 7)["ours"]
    )


def rows():
    yield from against_frameworks("pipeline file of mappers, ASGI", quote_file(), 2)
    times = compare({"ours": asgi_driver(five_functions()), "theirs": asgi_driver(hamilton_in_starlette())}, 300, 15)
    yield Row("five async function steps with a join", times["ours"], "Hamilton in Starlette", times["theirs"], goal=25)
    yield fan_out("three-way fan-out and join of steps that wait", 3, 0, goal=1.2)
    yield fan_out("the same, waiting on a timer", 3, 1e-6, goal=1.2)
    yield fan_out("the same, thirty ways", 30, 0)
    yield from map(split_and_collect, (5, 10_000, 100_000))
    yield from (split_and_collect(count, "a sync function") for count in (10_000, 100_000))
