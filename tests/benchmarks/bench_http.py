"""Tasks that call an HTTP service, with default settings, beside BlackSheep with aiohttp and orjson.

The service runs in a process of its own, so the CPU time is the endpoint's alone.
"""

import asyncio
import sys
import time
from urllib.parse import quote

import aiohttp
import orjson
from blacksheep import Application, Content, Request, Response, Router

from tests.benchmarks.harness import Row, race
from tests.benchmarks.quote import asgi_driver
from tests.steps.support import load
from tests.support import free_port, running
from ultra_asgi import UltraTask
from ultra_asgi._runtime.resources import Resource

AT_ONCE = 32
LOOKUPS = 200
PARTS = ("user", "orders", "offers")


async def service(scope, receive, send):
    if scope["path"].startswith("/slow/"):
        await asyncio.sleep(0.02)
    records = [{"id": number, "name": f"item {number}", "price": number * 3} for number in range(10)]
    body = orjson.dumps({"path": scope["path"], "records": records})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def by_hand(url):
    """Give an app for each job. Like ours, each escapes its values and refuses a status that is a failure."""
    session = Resource(lambda: aiohttp.ClientSession(url, cookie_jar=aiohttp.DummyCookieJar(), raise_for_status=True))
    kept = {}

    async def get(part, key):
        async with (await session.get()).get(f"/{part}/{quote(key, safe='')}") as response:
            return orjson.loads(await response.read())

    async def one(key):
        return await get("user", key)

    async def three(key):
        return dict(zip(PARTS, await asyncio.gather(*(get(part, key) for part in PARTS)), strict=True))

    async def cached(key):
        if key not in kept or kept[key][0] < time.monotonic():
            kept[key] = (time.monotonic() + 60, await get("user", key))
        return kept[key][1]

    async def lookups(key):
        slots = asyncio.Semaphore(16)

        async def lookup(number):
            async with slots:
                return (await get("slow", str(number)))["path"]

        return await asyncio.gather(*map(lookup, range(LOOKUPS)))

    def serving(job):
        app = Application(router=Router())

        @app.router.get("/quote")
        async def route(request: Request):
            return Response(200, None, Content(b"application/json", orjson.dumps(await job(request.query["id"][0]))))

        return app

    return {job.__name__: serving(job) for job in (one, three, cached, lookups)}


def pipelines(url):
    def get(part, **settings):
        return {"kind": "http", "url": f"{url}/{part}/${{$query.id[0]}}", **settings}

    answer = {"kind": "mapper", "map": {"$content": {part: f"${part}.content" for part in PARTS}}}
    joined = [{"from": list(PARTS), "to": {"success": "answer"}}]
    start = [{"from": "start", "to": {"success": list(PARTS)}}]
    lookups = {
        "ids": {"kind": "generate", "expression": str(list(range(LOOKUPS)))},
        "lookup": {"kind": "http", "url": url + "/slow/${$}", "concurrency": 16},
        "path": {"kind": "mapper", "map": {"$": "$content.path"}},
        "all": {"kind": "json_formatter"},
    }
    fan_out = {"start": {"kind": "mapper", "map": {"$query": "$query"}}, **{part: get(part) for part in PARTS}}
    return {
        "one": load({"user": get("user")}),
        "three": load(fan_out | {"answer": answer}, connections=start + joined),
        "cached": load({"user": get("user", cache={"ttl": 60})}),
        "lookups": load(lookups),
    }


def compare(apps, count, at_once, clock=time.process_time):
    answers = {}

    def rival(name):
        drivers = [asgi_driver(apps[name], b"", {"accept": "*/*"}, "id=ada", "GET") for _ in range(at_once)]

        async def requests(count):
            status, _, body = (await asyncio.gather(*(driver(count // at_once) for driver in drivers)))[0]
            answers[name] = (status, orjson.loads(body))

        return requests

    times = race({name: rival(name) for name in apps}, count, rounds=5, clock=clock)
    assert answers["ours"] == answers["theirs"], answers
    assert answers["ours"][0] == 200
    return times["ours"], "BlackSheep with aiohttp", times["theirs"]


def rows():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    ours, theirs = pipelines(url), by_hand(url)

    def apps(job):
        return {"ours": UltraTask(ours[job]), "theirs": theirs[job]}

    server = f"-m uvicorn {__name__}:service --port {port} --lifespan off --log-level error"
    with running([sys.executable, *server.split()], port):
        yield Row("one HTTP call, 32 at once", *compare(apps("one"), 1600, AT_ONCE), 1, 1.5)
        yield Row("three HTTP calls joined, 32 at once", *compare(apps("three"), 640, AT_ONCE), 1, 1.5)
        yield Row("a cached lookup, against a dict", *compare(apps("cached"), 3200, AT_ONCE))
        work = f"{LOOKUPS} lookups of 20 ms with `concurrency: 16`, by the clock"
        yield Row(work, *compare(apps("lookups"), 1, 1, time.perf_counter))
