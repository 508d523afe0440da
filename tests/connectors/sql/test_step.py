import asyncio
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from tests.connectors.sql.support import Database, on, sql
from tests.steps.support import failure, mistakes, run
from ultra_asgi import DefinitionError, Pipeline, PipelineError
from ultra_asgi._runtime.coroutines import at_once
from ultra_asgi.connectors.sql.statements import read_statements


async def test_rows_and_counts(db):
    assert await db.do("SELECT * FROM items WHERE id = :id", {"id": 2}) == {
        "rows": [{"id": 2, "name": "jam"}],
        "count": 1,
    }
    assert await db.do("SELECT * FROM items WHERE id = 9") == {"rows": [], "count": 0}
    assert await db.do("UPDATE items SET name = :n", {"a": 1}, bind={"n": "'x' + $a"}) == {"rows": [], "count": 2}
    assert await db.do("INSERT INTO items VALUES (3, 'x') RETURNING id", output="row") == {"id": 3}
    assert await db.ids() == [1, 2, 3]


async def test_one_row_is_404_when_missing_and_an_error_when_several(db):
    for statement in ("SELECT * FROM items WHERE id = 9", "DELETE FROM items WHERE id = 9"):
        error = await failure(db.load(sql(statement, output="row", not_found="no item")))
        assert (error.status, error.detail) == (404, "no item")
    assert "several rows" in str(await failure(db.load(sql("DELETE FROM items RETURNING id", output="row"))))
    assert await db.ids() == [1, 2]


async def test_a_value_stays_a_value(db):
    name = "x'); DROP TABLE items; -- :id %s ?"
    await db.do("INSERT INTO items VALUES (3, :name)", {"name": name})
    assert await db.do("SELECT name FROM items WHERE id = 3", output="row") == {"name": name}


async def test_colons_semicolons_and_percents_in_strings_are_text(db):
    statement = """SELECT '{"a":1}; :b 5%' AS "c:d", :n AS n -- :comment's;\n/* :e; */;"""
    assert await db.do(statement, {"n": 1}, output="row") == {"c:d": '{"a":1}; :b 5%', "n": 1}


@pytest.mark.parametrize("members", [":ids", "(:ids)"])
@pytest.mark.parametrize(("ids", "count"), [([1, 2, 9], 2), ([], 0), (1, 1)])
async def test_in_takes_a_list(db, members, ids, count):
    assert (await db.do(f"SELECT id FROM items WHERE id in {members}", {"ids": ids}))["count"] == count


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("uuid", "x"),
        ("integer", "1.5"),
        ("integer", 1 << 70),
        ("date", "2023-02-29"),
        ("decimal", "NaN"),
        ("text", "\0"),
    ],
)
async def test_a_parameter_of_the_wrong_type_is_422(kind, value):
    error = await failure(Database("sqlite://").load(sql("SELECT :v", types={"v": kind})), {"v": value})
    assert (error.status, error.detail) == (422, f'"v" is not a valid {kind}')


@on("sqlite", "postgresql", "pgbouncer")
async def test_an_error_rolls_back_and_shows_no_parameter(db):
    statements = ["CREATE TABLE extra (a TEXT)", "INSERT INTO items VALUES (3, :v)", "INSERT INTO items VALUES (1, :v)"]
    error = await failure(db.load(sql(statements)), {"v": "private"})
    assert error.status == 409
    assert "private" not in str(error)
    assert await db.ids() == [1, 2]
    assert "extra" in str(await failure(db.load(sql("SELECT * FROM extra"))))


@pytest.mark.parametrize("before", [["INSERT INTO items SELECT :id, 'x' WHERE :n > 1"], []])
async def test_a_timeout_stops_the_statement_and_rolls_back(db, before):
    pipeline = db.load(sql([*before, db.slow_query], timeout=0.1, fallback="late"), pool_size=1)
    await pipeline.open()
    for number in range(3, 6):
        assert await pipeline.run({"id": number, "n": 2_000_000_000}) == ["late"]
    async with asyncio.timeout(30):  # The only connection is free long before the count could have ended.
        while await pipeline.run({"id": 6, "n": 1}) == ["late"]:
            pass
    await pipeline.aclose()
    assert await db.ids() == [1, 2]


async def test_a_write_that_timed_out_behind_a_reader_is_never_committed(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/shop.db")
    await db.do("CREATE TABLE items (id INTEGER)")
    pipeline = db.load(sql("INSERT INTO items VALUES (:id)", timeout=0.2, fallback="late"), pool_size=1)
    await pipeline.open()
    with closing(sqlite3.connect(tmp_path / "shop.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM items;")
        assert await pipeline.run({"id": 1}) == ["late"]
    while await pipeline.run({"id": 2}) == ["late"]:  # It needs the only connection, so the first has ended.
        pass
    await pipeline.aclose()
    assert set(await db.ids()) == {2}


@pytest.mark.parametrize("settings", [{}, {"output": "stream"}, {"for_each": "[$]"}])
@on("sqlite", "postgresql", "pgbouncer")
async def test_a_previews_form_cannot_write_and_leaves_the_connection_as_it_was(db, settings):
    statement = "INSERT INTO items VALUES (:id, 'x') RETURNING id"
    if db.url.startswith("postgresql"):
        body = "INSERT INTO items VALUES (n, 'x') RETURNING id"
        await db.do(f"CREATE OR REPLACE FUNCTION charge(n int) RETURNS int LANGUAGE sql AS $$ {body} $$")
        statement = "SELECT charge(:id)"
    pipeline = db.load(sql(statement, **settings), pool_size=1)
    call = pipeline.graph.nodes["step0"].action.read_only.call({"id": 7}, {})
    with pytest.raises(PermissionError, match="a preview's SQL is read-only"):
        await (anext(call) if "output" in settings else call)
    await run(pipeline, {"id": 8})
    assert await db.ids() == [1, 2, 8]


async def test_a_previews_form_reads(db):
    pipeline = db.load(sql("SELECT name FROM items WHERE id = 1", output="row"))
    assert await pipeline.graph.nodes["step0"].action.read_only.call({}, {}) == {"name": "tea"}
    await pipeline.aclose()


async def test_for_each_is_one_transaction(db):
    insert = "INSERT INTO items VALUES (:id, 'x')"
    assert (await db.do(insert, [{"id": 3}, {"id": 4}], for_each="$"))["count"] == 2
    assert (await db.do(insert, [], for_each="$"))["count"] == 0
    assert (await db.do(f"{insert} RETURNING id", [{"id": 5}], for_each="$"))["rows"] == [{"id": 5}]
    await failure(db.load(sql(insert, for_each="$")), [{"id": 6}, {"id": 1}])
    assert await db.ids() == [1, 2, 3, 4, 5]


async def test_a_stream_of_rows_can_be_written_back_through_one_connection(db):
    await db.do("INSERT INTO items VALUES (:id, 'x')", [{"id": n} for n in range(3, 2501)], for_each="$")
    pipeline = db.load(
        sql("SELECT id FROM items ORDER BY id", output="stream"),
        {"kind": "batch", "size": 1000},
        sql("DELETE FROM items WHERE id = :id", for_each="$items"),
        pool_size=1,
    )
    assert [output["count"] for output in await run(pipeline)] == [1000, 1000, 500]


async def test_results_that_would_lose_data_fail(db):
    assert "more than 1 rows" in str(await failure(db.load(sql("SELECT * FROM items", max_rows=1))))
    assert 'two columns named "id"' in str(await failure(db.load(sql("SELECT * FROM items a, items b"))))


async def test_many_writers_at_once(db):
    pipeline = db.load(sql("INSERT INTO items VALUES (:id, 'x')"), sql("SELECT count(*) FROM items"), pool_size=3)
    await asyncio.gather(*(pipeline.run({"id": number}) for number in range(3, 43)))
    await pipeline.aclose()
    assert await db.ids() == list(range(1, 43))


@pytest.mark.slow
async def test_connections_are_pooled_and_replaced_when_the_server_drops_them(postgres_url):
    db = Database(postgres_url)
    pipeline = db.load(sql("SELECT pg_backend_pid() AS pid", output="row"))
    first = await pipeline.run({})
    assert await pipeline.run({}) == first
    await db.do("SELECT pg_terminate_backend(:pid::int, 5000)", first[0])
    assert await run(pipeline) != first


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", "postgresql+psycopg"])
async def test_other_spellings_of_postgresql(postgres_url, scheme):
    assert await Database(postgres_url.replace("postgresql", scheme)).do("SELECT 1 AS a", output="row") == {"a": 1}


@pytest.mark.slow
async def test_a_wrong_password_fails_the_start_and_is_not_shown(postgres_url):
    with pytest.raises(Exception, match="authentication failed") as caught:
        await Database(postgres_url).load(sql("SELECT 1"), password="not@this").open()
    assert "not@this" not in str(caught.value)


@pytest.mark.parametrize("url", ["sqlite:///shop.db", "sqlite+aiosqlite:///shop.db"])
async def test_a_relative_file_lies_beside_the_pipeline(tmp_path, url):
    text = (
        f"accounts: {{db: {{url: '{url}'}}}}\nsteps: {{s: {{kind: sql, account: db, statement: CREATE TABLE t (a)}}}}"
    )
    (tmp_path / "p.yaml").write_text(text)
    await run(Pipeline.load(tmp_path / "p.yaml"))
    assert (tmp_path / "shop.db").stat().st_size


@pytest.mark.parametrize(
    ("statement", "writes"),
    [
        ("/* delete */ select 'insert' as \"update\"", False),
        ("(SELECT 1) UNION (SELECT 2)", False),
        ("WITH a AS (SELECT 1) SELECT * FROM a", False),
        ("WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a", True),
        ("SELECT * INTO copy FROM t", True),
        ("SELECT 1; DROP TABLE t", True),
        ("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1", True),
        ("PRAGMA user_version = 3", True),
        ("SELECT replace(name, 'a', 'b'), [Unit $Price], :update FROM t", False),
        ("EXPLAIN QUERY PLAN SELECT * FROM t WHERE a = :a", False),
        ("VALUES (1), (:a)", False),
        ("SELECT FROM WHERE ) (", True),
    ],
)
def test_only_a_query_does_not_write(statement, writes):
    assert Database("sqlite://").load(sql(statement)).graph.nodes["step0"].action.writes is writes


def test_a_trigger_keeps_its_semicolons():
    trigger = "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE WHEN 1 THEN 2 END; DELETE FROM b; END"
    assert [each.text for each in read_statements(f"{trigger}; SELECT $$;$$", "postgres")] == [trigger, "SELECT $$;$$"]


def test_parameters_are_the_declared_input():
    action = Database("sqlite://").load(sql("SELECT :id, :name", types={"id": "integer"})).graph.nodes["step0"].action
    assert action.input_schema["required"] == ["id", "name"]
    assert action.input_schema["properties"]["id"]["type"] == "integer"


@pytest.mark.parametrize(
    ("step", "url", "message"),
    [
        (sql("SELECT :name", bind={"nmae": "$a"}), "sqlite://", 'did you mean "name"'),
        (sql("SELECT :a, :b", bind={"a": "$a"}), "sqlite://", '":b" has no value'),
        (sql("SELECT ${$id}"), "sqlite://", "never pasted"),
        (sql("SELECT * FROM t WHERE a = '${$id}'"), "sqlite://", "never pasted"),
        (sql("DELETE FROM t; COMMIT"), "sqlite://", "leave out COMMIT"),
        (sql("-- nothing"), "sqlite://", "no SQL"),
        (sql("SELECT 1", account="bd"), "sqlite://", 'no account "bd"'),
        (sql("SELECT 1"), "shop.db", "expected a URL"),
        (sql("SELECT 1"), "sqlite://shop.db", "three slashes"),
        (sql("SELECT 1"), "nothing://x", "does not know"),
        (sql("SELECT 1"), "postgresql://u:a@b@127.0.0.1/x", "%40"),
        (sql("SELECT 1"), "${ULTRA_UNSET_URL}", "ULTRA_UNSET_URL is not set"),
    ],
)
def test_mistakes(step, url, message):
    assert message in mistakes({"s": step}, accounts={"db": {"url": url}})


@pytest.mark.slow
async def test_postgresql_stops_at_max_rows(postgres_url):
    db = Database(postgres_url)
    fails_late = "SELECT 1 / (1000 - i) FROM generate_series(1, 2000) AS i -- the last rows are never made"
    assert "more than 10 rows" in str(await failure(db.load(sql(fails_late, max_rows=10))))
    last = await db.do("SELECT i FROM generate_series(1, 9) AS i ORDER BY i DESC LIMIT 2")
    assert last["rows"] == [{"i": 9}, {"i": 8}]
    assert (await db.do("SHOW server_encoding"))["count"] == 1


def test_a_field_written_into_sql_is_a_mistake():
    with pytest.raises(DefinitionError, match="write :name"):
        read_statements("SELECT * FROM items WHERE id = $id", "sqlite")
    assert read_statements("SELECT data ->> '$.a', $q$ $b $q$ FROM v$session", "postgres")[0].is_query


async def test_an_empty_list_of_text(db):
    for test, count in (("IN", 0), ("not in", 2)):
        assert (await db.do(f"SELECT id FROM items WHERE name {test} :names", {"names": []}))["count"] == count


@on("sqlite", "postgresql", "pgbouncer")
async def test_a_write_that_begins_with_with_is_counted(db):
    assert (await db.do("WITH n(i) AS (SELECT 1) DELETE FROM items WHERE id IN (SELECT i FROM n)"))["count"] == 1


async def test_a_query_outlives_a_migration(db):
    pipeline = db.load(sql("SELECT * FROM items WHERE id = 1", output="row"))
    for _ in range(10):
        await pipeline.run({})
    await db.do("ALTER TABLE items ADD COLUMN price INTEGER")
    assert await run(pipeline) == [{"id": 1, "name": "tea", "price": None}]


@on("sqlite", "postgresql", "pgbouncer")
async def test_foreign_keys_hold(db):
    await db.do("CREATE TABLE extra (item INTEGER REFERENCES items (id) DEFERRABLE INITIALLY DEFERRED)")
    pipeline = db.load(sql("INSERT INTO extra VALUES (:item)"), pool_size=1)
    try:
        with pytest.raises(PipelineError, match=r"(?i)foreign key"):
            await pipeline.run({"item": 9})
        assert await run(pipeline, {"item": 1}) == [{"rows": [], "count": 1}]
    finally:
        await db.do("DROP TABLE extra")


async def test_for_each_stops_at_max_rows(db):
    step = sql("INSERT INTO items VALUES (:id, 'x') RETURNING id", for_each="$", max_rows=2)
    assert "more than 2 rows" in str(await failure(db.load(step), [{"id": n} for n in (3, 4, 5)]))
    assert await db.ids() == [1, 2]


async def test_for_each_counts_what_changed_whatever_the_values_types(db):
    elements = [{"id": 1, "n": None}, {"id": 9, "n": "x"}, {"id": 1 << 40, "n": "x"}, {"id": 2, "n": "y"}]
    assert (await db.do("UPDATE items SET name = :n WHERE id = :id", elements, for_each="$"))["count"] == 2


async def test_for_each_with_a_parameter_after_the_row(db):
    conflict = "DUPLICATE KEY UPDATE" if db.name == "mariadb" else "CONFLICT (id) DO UPDATE SET"
    upsert = f"INSERT INTO items VALUES (:id, :n) ON {conflict} name = :n"
    await db.do(upsert, [{"id": 2, "n": "a"}, {"id": 3, "n": "b"}], for_each="$")
    assert [row["name"] for row in (await db.do("SELECT * FROM items ORDER BY id"))["rows"]] == ["tea", "a", "b"]


@pytest.mark.parametrize(("q", "count"), [(None, 2), ("tea", 1)])
async def test_an_optional_filter(db, q, count):
    assert (await db.do("SELECT id FROM items WHERE :q IS NULL OR name = :q", {"q": q}))["count"] == count


async def test_a_stream_of_large_rows_is_fetched_in_small_pieces(db):
    await db.do("INSERT INTO items VALUES (:id, 'x')", [{"id": n} for n in range(3, 101)], for_each="$")
    large = "printf('%500000s', name)" if db.name == "sqlite" else "lpad(name, 500000, 'x')"
    pipeline = db.load(sql(f"SELECT {large} AS large FROM items", output="stream"))
    await pipeline.open()
    tracemalloc.start()
    try:
        sizes = [len(row["large"]) async for rows in pipeline.graph.nodes["step0"].action.call({}, {}) for row in rows]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        await pipeline.aclose()
    assert sizes == [500_000] * 100
    assert peak < 25 << 20


@on("sqlite")
async def test_a_quick_query_that_meets_a_lock_or_turns_slow_leaves_the_loop_free(db, monkeypatch):
    monkeypatch.setattr("ultra_asgi.connectors.sql.sqlite.LOOP_SECONDS", 0.1)
    pipeline = db.load(sql(f"{db.slow_query}, items", output="row"))
    await pipeline.run({"n": 1})
    at_once(pipeline.graph.nodes["step0"].action.call({"n": 1}, {}))  # It now needs no thread.
    with closing(sqlite3.connect(db.url.removeprefix("sqlite:///"))) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        asyncio.get_running_loop().call_later(0.01, writer.rollback)
        assert await pipeline.run({"n": 3}) == [{"max(i)": 3}]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pipeline.run({"n": 1 << 60}), 0.2)
    assert await run(pipeline, {"n": 2}) == [{"max(i)": 2}]


@on("mariadb")
async def test_mariadbs_own_blocks_strings_and_comments(db):
    trigger = r"""CREATE TRIGGER named BEFORE INSERT ON items FOR EACH ROW BEGIN
        IF NEW.id > 2 THEN SET NEW.name = 'it\'s; :x'; END IF; END"""
    found = await db.do([trigger, "REPLACE INTO items VALUES (:id, '') RETURNING name # :y"], {"id": 3}, output="row")
    assert found == {"name": "it's; :x"}


@on("postgresql", "mariadb")
async def test_the_in_of_position_takes_no_list(db):
    assert await db.do("SELECT position(lower('A') IN :s) AS at", {"s": "tea"}, output="row") == {"at": 3}


@on("mariadb")
async def test_a_comment_that_the_server_reads_is_kept(db):
    assert (await db.do("SELECT id FROM items /*! LIMIT 1 */; -- the end"))["count"] == 1


def test_a_rule_keeps_its_semicolons():
    assert len(read_statements("CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2); SELECT 3", "postgres")) == 2
