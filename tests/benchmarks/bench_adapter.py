"""Function tasks, called directly, beside hand-written endpoints."""

import asyncio
import inspect
import json

from tests.benchmarks import quote
from tests.benchmarks.harness import Row, race
from tests.benchmarks.quote import asgi_driver, wsgi_driver
from ultra_asgi import UltraTask


def compare(rivals, count, rounds=25):
    """Race rivals that give the same response."""
    answers = [asyncio.run(given) if inspect.iscoroutine(given := rival(1)) else given for rival in rivals.values()]
    answers = [(status, marker, json.loads(body)) for status, marker, body in answers]
    assert answers[0][0] < 300
    assert all(answer == answers[0] for answer in answers), answers
    return race(rivals, count, rounds)


def against_frameworks(work, task, goal=None, **request):
    """Give two rows: beside the faster framework on raw bytes, and beside the faster one with its own JSON API."""
    usual = {"BlackSheep": quote.blacksheep(), "Falcon": quote.falcon_asgi()}
    raw = {"BlackSheep, raw bytes": quote.blacksheep_raw(), "Falcon, raw bytes": quote.falcon_asgi(raw=True)}
    times = compare({name: asgi_driver(app, **request) for name, app in {"ours": task, **usual, **raw}.items()}, 2000)
    yield Row(work, times["ours"], peer := min(raw, key=times.get), times[peer], goal=goal)
    yield Row("the same", times["ours"], peer := min(usual, key=times.get), times[peer])


def large_json():
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def echo(doc):
        return {"content": doc["content"]}

    async def route(request):
        return JSONResponse(await request.json())

    rows = [
        {"id": n, "name": f"item {n}", "price": n * 0.37, "tags": ["red", "large"], "ok": n % 3 == 0}
        for n in range(11_000)
    ]
    body = json.dumps(rows).encode()
    apps = {"ours": UltraTask(echo), "theirs": Starlette(routes=[Route("/quote", route, methods=["POST"])])}
    times = compare({name: asgi_driver(app, body) for name, app in apps.items()}, 4, 10)
    return Row("1 MB of JSON in and out", times["ours"], "Starlette", times["theirs"], goal=3)


def rows():
    yield from against_frameworks("function task, ASGI", quote.ours(), 2)
    yield from against_frameworks("with the whole document", UltraTask(quote.quote_from_whole), 2)
    browser = {**quote.HEADERS, **{f"sec-ch-{n}": "a value of some length" for n in range(14)}, "cookie": "a=1; b=2"}
    query = "region=eu&q=caf%C3%A9+au+lait&page=2"
    work = "with 23 headers and an escaped query"
    yield from against_frameworks(work, quote.ours(), headers=browser, query=query)

    apps = {"ours": quote.mounted(quote.ours()), "theirs": quote.fastapi_route()}
    times = compare({name: asgi_driver(app) for name, app in apps.items()}, 500)
    yield Row("mounted in FastAPI", times["ours"], "a FastAPI route", times["theirs"], goal=2)

    apps = {"ours": UltraTask(quote.quote_sync).wsgi, "whole": UltraTask(quote.quote_from_whole_sync).wsgi}
    apps |= {"Falcon": quote.falcon_wsgi(), "Falcon, raw bytes": quote.falcon_wsgi(raw=True)}
    times = compare({name: wsgi_driver(app) for name, app in apps.items()}, 2000)
    for work, ours in (("sync function, WSGI", times["ours"]), ("with the whole document", times["whole"])):
        yield Row(work, ours, "Falcon, raw bytes", times["Falcon, raw bytes"], goal=1.5)
        yield Row("the same", ours, "Falcon", times["Falcon"])
    yield large_json()
