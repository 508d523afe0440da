"""Tasks that run SQL, with default settings, beside BlackSheep with orjson and an asyncpg pool or aiosqlite."""

import asyncio
import tempfile

import aiosqlite
import asyncpg
import orjson
from blacksheep import Application, Content, Request, Response, Router

from tests.benchmarks.harness import Row, race
from tests.benchmarks.quote import asgi_driver
from tests.steps.postgres import postgres
from tests.steps.support import load, run
from ultra_asgi import UltraTask
from ultra_asgi._runtime.resources import Resource

AT_ONCE = 32
ONE = "SELECT id, name, price FROM items WHERE id = :id"
FIFTY = "SELECT id, name, price FROM items WHERE id >= :id ORDER BY id LIMIT 50"
INSERT = "INSERT INTO sales (item, note) VALUES (:id, 'sold') RETURNING item, note"
TABLES = """
    CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, price INTEGER); CREATE TABLE sales (item INTEGER, note TEXT);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
    INSERT INTO items SELECT i, 'item ' || i, i * 3 FROM n
"""


def pipeline(url, statement, **settings):
    step = {"kind": "sql", "account": "db", "statement": statement, **settings}
    return load({"sql": step}, accounts={"db": {"url": url}})


def by_hand(job):
    app = Application(router=Router())

    @app.router.get("/quote")
    async def route(request: Request):
        return Response(200, None, Content(b"application/json", orjson.dumps(await job(int(request.query["id"][0])))))

    return app


def compare(work, url, statement, output, peer, job, must, goal):
    ours = UltraTask(pipeline(url, statement, output=output, bind={"id": "$query.id[0]"}, types={"id": "integer"}))
    answers = {}

    def together(name, app):
        drivers = [asgi_driver(app, b"", {"host": "localhost"}, "id=7", "GET") for _ in range(AT_ONCE)]

        async def drive(count):
            await drivers[0](1)
            answers[name] = set(await asyncio.gather(*(driver(count // AT_ONCE) for driver in drivers)))

        return drive

    best = race({"ours": together("ours", ours), "theirs": together("theirs", by_hand(job))}, AT_ONCE * 40, 8)
    assert answers["ours"] == answers["theirs"], answers
    assert [status for status, *_ in answers["ours"]] == [200]
    return Row(f"{work}, {AT_ONCE} at once", best["ours"], peer, best["theirs"], must, goal)


def postgres_rows(url):
    pool, peer = Resource(lambda: asyncpg.create_pool(url)), "BlackSheep with an asyncpg pool"
    one, fifty, insert = (statement.replace(":id", "$1") for statement in (ONE, FIFTY, INSERT))

    async def read_one(number):
        return dict(await (await pool.get()).fetchrow(one, number))

    async def read_fifty(number):
        rows = list(map(dict, await (await pool.get()).fetch(fifty, number)))
        return {"rows": rows, "count": len(rows)}

    async def write(number):
        return dict(await (await pool.get()).fetchrow(insert, number))

    yield compare("one PostgreSQL row", url, ONE, "row", peer, read_one, 1.2, 2)
    yield compare("50 PostgreSQL rows", url, FIFTY, "rows", peer, read_fifty, 1.2, 2)
    yield compare("INSERT with RETURNING", url, INSERT, "row", peer, write, 1, 2)


def sqlite_row(file):
    database = Resource(lambda: aiosqlite.connect(file))

    async def read_one(number):
        ((key, name, price),) = await (await database.get()).execute_fetchall(ONE, {"id": number})
        return {"id": key, "name": name, "price": price}

    return compare("one SQLite row", f"sqlite:///{file}", ONE, "row", "BlackSheep with aiosqlite", read_one, 1.5, 3)


def rows():
    with postgres() as url:
        asyncio.run(run(pipeline(url, TABLES)))
        yield from postgres_rows(url)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(pipeline(f"sqlite:///{folder}/items.db", TABLES)))
        yield sqlite_row(f"{folder}/items.db")
