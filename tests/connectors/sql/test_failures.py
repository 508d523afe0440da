"""Errors say the same on every database and quote no row, and the pool outlives its connections."""

import asyncio
import traceback

import pytest

from tests.connectors.sql.servers import proxied
from tests.connectors.sql.support import Database, on, sql
from tests.steps.support import failure, load
from ultra_asgi.connectors.sql.account import DatabaseAccount
from ultra_asgi.errors import CallError
from ultra_asgi.testing import async_client

PRIVATE = "hush" + "-hush"


def assert_is_discreet(error):
    assert (error.__cause__, error.__context__) == (None, None)
    assert PRIVATE not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("row", "state", "status"),
    [
        ("1, :v, 1", "23505", 409),
        ("9, 'b', 1", "23503", 500),
        ("1, 'b', NULL", "23502", 500),
        ("1, 'b', 0", "23514", 500),
    ],
)
async def test_violations(db, row, state, status):
    await db.do("""CREATE TABLE extra (item INT, code VARCHAR(20), n INT NOT NULL, note TEXT,
        CONSTRAINT one_code UNIQUE (code), CONSTRAINT positive CHECK (n > 0),
        FOREIGN KEY (item) REFERENCES items (id))""")
    await db.do("INSERT INTO extra VALUES (1, :v, 1, '')", {"v": PRIVATE})
    error = await failure(db.load(sql(f"INSERT INTO extra VALUES ({row}, :v)")), {"v": PRIVATE})
    assert (error.fields["sql"]["state"], error.status, error.is_transient) == (state, status, False)
    names = {"23505": "extra.code" if db.name == "sqlite" else "one_code", "23514": "positive"}
    if state in names:
        assert error.fields == {"sql": {"state": state, "constraint": names[state]}}
    assert_is_discreet(error)


async def test_a_message_that_quotes_a_value_is_cut_short(db):
    statement = "SELECT json_extract('{}', :v)" if db.name == "sqlite" else "INSERT INTO items VALUES (:v, 'x')"
    assert_is_discreet(await failure(db.load(sql(statement)), {"v": f"it's \"{PRIVATE}"}))


@on("postgresql")
async def test_what_a_function_raises_reaches_only_an_error_route(db):
    await db.do(
        "CREATE OR REPLACE FUNCTION refuse(t text) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE '%', t; END $$"
    )
    error = await failure(db.load(sql("SELECT refuse(:v)")), {"v": PRIVATE})
    assert error.fields["reason"] == PRIVATE
    assert_is_discreet(error)


@on("postgresql", "mariadb")
async def test_connections_that_stop_answering_are_replaced(db):
    async with proxied(db.url) as proxy:
        pipeline = Database(proxy.url).load(sql("SELECT 1 AS a", output="row"))
        await asyncio.gather(*(pipeline.run({}) for _ in range(30)))
        proxy.freeze()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pipeline.run({}), 0.1)
        async with asyncio.timeout(30):
            assert await asyncio.gather(*(pipeline.run({}) for _ in range(30))) == [[{"a": 1}]] * 30
        await pipeline.aclose()


@on("postgresql", "mariadb")
async def test_a_commit_whose_answer_is_lost_is_not_repeated(db):
    async with proxied(db.url) as proxy:
        step = sql(["SELECT 1", "INSERT INTO items SELECT max(id) + 1, 'x' FROM items"], retry=3)
        pipeline = Database(proxy.url).load(step)
        await pipeline.open()
        proxy.cuts_after = b"COMMIT"
        error = await failure(pipeline)
    assert (error.is_transient, error.may_repeat) == (True, False)
    assert await db.ids() in ([1, 2], [1, 2, 3])


@on("postgresql", "mariadb")
async def test_ping_raises_while_the_database_is_away(db, tmp_path):
    async with proxied(db.url) as proxy:
        opening = DatabaseAccount(url=proxy.url).open(tmp_path)
        pool = await opening.__aenter__()
        await pool.ping()
    with pytest.raises(CallError, match="cannot connect") as caught:
        await pool.ping()
    await opening.__aexit__(None, None, None)
    assert (caught.value.is_transient, caught.value.may_repeat) == (True, True)


async def test_callers_that_leave_the_queue_lose_no_connection(db):
    pipeline = db.load(sql("UPDATE items SET name = 'x'"), pool_size=2)
    for turns in range(8):
        tasks = [asyncio.ensure_future(pipeline.run({})) for _ in range(6)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for task in tasks[1:]:
            task.cancel()
        await asyncio.wait(tasks)
        assert tasks[0].result() == [{"rows": [], "count": 2}]
    await pipeline.aclose()


@on("postgresql", "mariadb")
@pytest.mark.parametrize("is_shared", [False, True])
async def test_a_timeout_within_the_commit_is_not_retried(db, is_shared):
    step = sql(["SELECT 1", "INSERT INTO items SELECT max(id) + 1, 'x' FROM items"])
    step = {"kind": "transaction", "account": "db", "steps": {"a": step}} if is_shared else step
    async with proxied(db.url) as proxy:
        pipeline = Database(proxy.url).load(step | {"retry": 2, "timeout": 0.5})
        await pipeline.open()
        proxy.freezes_after = b"COMMIT"
        assert isinstance(await failure(pipeline), TimeoutError)
    assert await db.ids() in ([1, 2], [1, 2, 3])


async def test_a_client_gets_409_and_only_an_error_route_learns_more(db, caplog):
    seen = []
    steps = {
        "add": sql("INSERT INTO items VALUES (1, :v)", bind={"v": "$content.v"}),
        "note": {"call": lambda document: seen.append(document["sql"]["state"])},
    }
    pipeline = load(steps, accounts={"db": {"url": db.url}}, connections=[{"from": "add", "to": {"error": "note"}}])
    caplog.set_level("DEBUG", "ultra_asgi")
    async with async_client(pipeline) as client:
        response = await client.post("/", json={"v": PRIVATE})
    assert (response.status_code, seen) == (409, ["23505"])
    assert "23505" not in response.text
    assert "23505" in caplog.text
    assert PRIVATE not in caplog.text


@on("postgresql", "mariadb")
async def test_a_transaction_that_deadlocks_is_retried_whole(db):
    arrived, both = [], asyncio.Event()

    async def meet(document):
        arrived.append(document)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return document

    first, second = (sql(f"UPDATE items SET name = 'x' WHERE id = :{name}", into="$r") for name in "ab")
    steps = {"first": first, "meet": {"call": meet}, "second": second}
    pipeline = db.load({"kind": "transaction", "account": "db", "steps": steps, "retry": 1})
    await asyncio.gather(pipeline.run({"a": 1, "b": 2}), pipeline.run({"a": 2, "b": 1}))
    await pipeline.aclose()
    assert len(arrived) == 3
