import asyncio

import pytest

from tests.connectors.sql.support import on, sql
from tests.steps.support import failure, load, run
from ultra_asgi import PipelineError


def transaction(*steps, **settings):
    return {"kind": "transaction", "account": "db", "steps": dict(zip("abcdef", steps, strict=False)), **settings}


def insert(*ids, **settings):
    return sql([f"INSERT INTO items VALUES ({each}, 'x')" for each in ids], **settings)


async def test_a_later_statement_uses_an_earlier_ones_id(db):
    first = {"kind": "sql", "statement": "INSERT INTO items VALUES (3, 'x') RETURNING id", "output": "row"}
    second = sql("INSERT INTO items SELECT id + 1, name FROM items WHERE id = :id")
    assert await run(db.load(transaction(first, second))) == [{"rows": [], "count": 1}]
    assert await db.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("last", [insert(1), {"kind": "fail"}, {"call": lambda document: 1 / 0}])
async def test_any_failure_undoes_all(db, last):
    await failure(db.load(transaction(insert(3), last)))
    assert await db.ids() == [1, 2]


async def test_a_step_with_a_fallback_is_undone_alone(db):
    await run(db.load(transaction(insert(3), insert(4, "nothing", fallback={}), insert(5))))
    assert await db.ids() == [1, 2, 3, 5]


async def test_a_nested_one_is_undone_alone_or_with_the_outer(db):
    inner = transaction(insert(4), insert("nothing"), fallback={})
    await run(db.load(transaction(insert(3), inner, transaction(insert(5))), pool_size=1))
    await failure(db.load(transaction(transaction(insert(6)), insert(1))))
    assert await db.ids() == [1, 2, 3, 5]


@pytest.mark.parametrize(("last", "ids"), [(6, [1, 2, 3, 4, 5, 6]), (1, [1, 2])])
async def test_branches_take_turns(db, last, ids):
    connections = [{"from": ["a"], "to": {"success": ["b", "c", "d"]}}]
    step = transaction(insert(3), transaction(insert(4)), insert(5), insert(last), connections=connections)
    await (failure if last == 1 else run)(db.load(step, pool_size=1))
    assert await db.ids() == ids


async def test_a_streams_outputs_wait_for_the_commit(db):
    seen = []
    step = transaction({"kind": "split"}, sql("INSERT INTO items VALUES (:id, 'x') RETURNING id", output="row"))
    rows = [{"id": n} for n in range(3, 1500 if db.name == "sqlite" else 9)]
    await failure(db.load(step, {"call": lambda document: seen.append(document)}), [*rows, {"id": 1}])
    assert (seen, await db.ids()) == ([], [1, 2])
    assert await run(db.load(step), rows) == rows


async def test_an_inner_error_route_does_not_save_it(db):
    connections = [{"from": ["a"], "to": {"success": ["b"]}}, {"from": ["b"], "to": {"error": ["c"]}}]
    await failure(db.load(transaction(insert(3), insert(1), insert(4), connections=connections)))
    assert await db.ids() == [1, 2]


async def test_a_timeout_undoes_all_and_frees_the_connection(db):
    step = transaction(
        sql("INSERT INTO items VALUES (:n, 'x')", into="$r"), sql(db.slow_query), timeout=0.3, fallback=0
    )
    pipeline = db.load(step, pool_size=1)
    assert await pipeline.run({"n": 2_000_000_000}) == [0]
    async with asyncio.timeout(30):
        while await pipeline.run({"n": 3}) == [0]:
            pass
    await pipeline.aclose()
    assert 2_000_000_000 not in await db.ids()


async def test_it_goes_on_after_an_inner_timeout(db):
    slow = sql(["INSERT INTO items VALUES (4, 'x')", db.slow_query], bind={"n": "2000000000"}, timeout=0.5, fallback={})
    await run(db.load(transaction(insert(3), slow, insert(5))))
    assert await db.ids() == [1, 2, 3, 5]


@on("sqlite")
async def test_nothing_runs_outside_once_the_database_has_given_it_up(db):
    gives_up = sql("INSERT OR ROLLBACK INTO items VALUES (3, 'x')")
    connections = [{"from": ["a"], "to": {"success": ["b"]}}, {"from": ["b"], "to": {"error": ["c"]}}]
    await failure(db.load(transaction(insert(3), gives_up, insert(4), connections=connections)))
    assert await db.ids() == [1, 2]


@on("postgresql", "mariadb")
async def test_another_account_is_outside_it(db):
    steps = {"all": transaction(insert(3), insert(4, account="audit"), insert(1))}
    await failure(load(steps, accounts={name: {"url": db.url} for name in ("db", "audit")}))
    assert await db.ids() == [1, 2, 4]


@pytest.mark.parametrize("key", [{}, {"key": "1"}])
async def test_a_cache_inside_it_shares_nothing(db, key):
    count = sql("SELECT count(*) AS n FROM items", output="row", cache={"ttl": 60, **key})
    pipeline = db.load(transaction(sql("INSERT INTO items VALUES (:id, 'x')"), count))
    assert [await pipeline.run({"id": 3}), await run(pipeline, {"id": 4})] == [[{"n": 3}], [{"n": 4}]]


async def test_many_at_once_keep_apart(db):
    pipeline = db.load(
        transaction(
            sql("INSERT INTO items VALUES (:id, 'x')", into="$r"),
            sql("SELECT 1 FROM items WHERE id = :id AND id % 2 = 0", output="row"),
        )
    )
    results = await asyncio.gather(*(pipeline.run({"id": n}) for n in range(3, 41)), return_exceptions=True)
    await pipeline.aclose()
    assert [type(each) for each in results] == [PipelineError, list] * 19
    assert await db.ids() == [1, *range(2, 41, 2)]


async def test_a_stream_that_continues_commits_the_rest(db):
    connections = [{"from": "a", "to": {"success": "b"}}, {"from": "b", "to": {"error": "c"}, "continue": True}]
    steps = {"kind": "split"}, sql("INSERT INTO items VALUES (:id, 'x')"), {"kind": "discard"}
    await run(db.load(transaction(*steps, connections=connections)), [{"id": 3}, {"id": 1}, {"id": 4}])
    assert await db.ids() == [1, 2, 3, 4]


async def test_a_file_is_written_whole_before_the_commit(db):
    add = sql("INSERT INTO items VALUES (:id, 'x') RETURNING id", output="row")
    step = transaction({"kind": "split"}, add, {"kind": "json_formatter"})
    await failure(db.load(step), [{"id": 3}, {"id": 1}])
    assert await run(db.load(step, {"kind": "json_parser"}), [{"id": 3}, {"id": 4}]) == [{"id": 3}, {"id": 4}]
    assert await db.ids() == [1, 2, 3, 4]
