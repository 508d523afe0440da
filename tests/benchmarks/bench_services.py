"""The `http`, `sql` and `verify_signature` steps, each at two sizes, beside the same work written by hand."""

import asyncio
import hmac
import json
import sys
import tempfile
from contextlib import asynccontextmanager

import httpx
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.benchmarks.harness import Row, race
from tests.steps.postgres import postgres
from tests.steps.support import load
from tests.support import free_port, running
from ultra_asgi._runtime.resources import Resource

ROUNDS = 5
QUERY = "SELECT id, name, price FROM items WHERE id < :count ORDER BY id"


def items(count):
    return [{"id": number, "name": f"item {number}", "price": number * 3} for number in range(count)]


BODIES = {f"/items/{count}": json.dumps(items(count)).encode() for count in (10, 100)}


async def service(scope, receive, send):
    body = BODIES[scope["path"]]
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def compare(work, ours, peers, count, at_once=1):
    """Each rival is an async function of no arguments. A row is for the fastest peer."""

    async def check():
        expected = await ours()
        assert all([await peer() == expected for peer in peers.values()]), work

    def repeated(rival):
        async def one_after_another(times):
            for _ in range(times):
                await rival()

        async def repeat(times):
            await asyncio.gather(*(one_after_another(times // at_once) for _ in range(at_once)))

        return repeat

    asyncio.run(check())
    best = race({name: repeated(rival) for name, rival in {"ours": ours, **peers}.items()}, count, ROUNDS)
    peer = min(peers, key=best.get)
    return Row(work, best["ours"], peer, best[peer])


def http_rows():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    pipeline = load({"get": {"kind": "http", "url": url + "/items/${$count}"}})
    limits = httpx.Limits(max_connections=200, max_keepalive_connections=200)
    client = Resource(lambda: httpx.AsyncClient(base_url=url, limits=limits, trust_env=False))
    server = f"-m uvicorn {__name__}:service --port {port} --lifespan off --log-level error"
    with running([sys.executable, *server.split()], port):
        for size, at_once in ((10, 1), (100, 1), (10, 20)):

            async def ours(size=size):
                return (await pipeline.run({"count": size}))[0]["content"]

            async def by_hand(size=size):
                return (await (await client.get()).get(f"/items/{size}")).raise_for_status().json()

            yield compare(f"http, {size} records, {at_once} at once", ours, {"httpx client": by_hand}, 100, at_once)


def sql_rows(name, url, driver):
    pipeline = load({"get": {"kind": "sql", "account": "db", "statement": QUERY}}, accounts={"db": {"url": url}})
    engine, statement = create_engine(url.replace("postgresql:", "postgresql+psycopg:")), text(QUERY)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, price INTEGER)"))
        connection.execute(text("INSERT INTO items VALUES (:id, :name, :price)"), items(1000))

    def select(count):
        with engine.connect() as connection:
            return [dict(row) for row in connection.execute(statement, {"count": count}).mappings()]

    @asynccontextmanager
    async def open_async_engine():
        opened = create_async_engine(url.replace(":", f"+{driver}:", 1))
        yield opened
        await opened.dispose()

    async_engine = Resource(open_async_engine)
    for size in (10, 100):

        async def ours(size=size):
            return (await pipeline.run({"count": size}))[0]["rows"]

        async def in_thread(size=size):
            return await asyncio.to_thread(select, size)

        async def awaited(size=size):
            async with (await async_engine.get()).connect() as connection:
                return [dict(row) for row in (await connection.execute(statement, {"count": size})).mappings()]

        peers = {"SQLAlchemy in a thread": in_thread, f"SQLAlchemy with {driver}": awaited}
        yield compare(f"sql, {name}, {size} rows", ours, peers, 200)
    engine.dispose()


def signature_rows():
    pipeline = load({"verify": {"kind": "verify_signature", "header": "x-signature", "secrets": "a-shared-secret"}})
    for kilobytes in (10, 100):
        body = bytes(kilobytes * 1000)
        request = {"x-signature": hmac.digest(b"a-shared-secret", body, "sha256").hex(), "content": body}

        async def ours(request=request):
            return bool(await pipeline.run(request))

        async def by_hand(request=request):
            digest = hmac.new(b"a-shared-secret", request["content"], "sha256").hexdigest()
            return hmac.compare_digest(digest, request["x-signature"])

        yield compare(f"verify_signature, {kilobytes} kB", ours, {"hmac": by_hand}, 500)


def rows():
    yield from http_rows()
    with tempfile.TemporaryDirectory() as folder:
        yield from sql_rows("SQLite", f"sqlite:///{folder}/items.db", "aiosqlite")
    with postgres() as url:
        yield from sql_rows("PostgreSQL", url, "asyncpg")
    yield from signature_rows()
