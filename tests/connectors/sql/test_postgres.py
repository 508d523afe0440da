"""What only PostgreSQL has: its types, functions that write, prepared statements, and its URLs."""

import asyncio
from datetime import UTC, date, time
from decimal import Decimal

import pytest

from tests.connectors.sql.support import Database, on, sql
from tests.steps.support import failure, run

pytestmark = pytest.mark.slow
both = on("postgresql", "pgbouncer")

ROUND_TRIPS = [
    *(("jsonb", value) for value in ([], [{"a": 1}], [1, 2], {"a": None}, 5, True)),
    ("inet", "10.0.0.1/24"),
    ("cidr", "10.0.0.0/8"),
    ("macaddr", "08:00:2b:01:02:03"),
    ("interval", "P1M"),
    ("interval", "P-1Y-2M3DT-4H-5M-6.5S"),
    ("interval", "PT0S"),
    ("real", 0.1),
    ("smallint", 7),
    ("numeric", Decimal("10000.00")),
    ("bytea", b"\0\xff"),
    ("bit(3)", "101"),
    ("char(3)", "abc"),
    ('"char"', "a"),
    ("varbit", "10"),
    ("timetz", time(10, tzinfo=UTC)),
    ("point", "(1,2)"),
    ("int4range", "[1,5)"),
    ("datemultirange", "{[2024-01-01,2024-02-01)}"),
    ("tsvector", "'a' 'b'"),
    ("xml", "<a/>"),
    ("timestamptz", "infinity"),
    ("date[]", [date(2024, 2, 29)]),
    ("text[]", ['a"\\,', None, "NULL"]),
    ("text[]", []),
    ("int[]", [[1, 2], [3, 4]]),
    ("jsonb[]", [{"a": 1}, [2]]),
    ("inet[]", ["::1"]),
    ("mood", "glad"),
    ("mood[]", ["glad"]),
    ("pair", "(1,2.50)"),
    ("pair[]", ["(1,2.50)"]),
    ("code", "ab"),
]


@both
async def test_each_type_goes_in_and_comes_back(db):
    await db.do("""DROP TYPE IF EXISTS mood, pair; DROP DOMAIN IF EXISTS code; CREATE DOMAIN code AS varchar(2);
        CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE pair AS (a int, b numeric)""")
    await db.do(f"CREATE TABLE extra ({', '.join(f'c{n} {kind}' for n, (kind, _) in enumerate(ROUND_TRIPS))})")
    row = {f"c{n}": value for n, (_, value) in enumerate(ROUND_TRIPS)}
    insert = f"INSERT INTO extra VALUES ({', '.join(f':{name}' for name in row)}) RETURNING *"
    assert await db.do(insert, row, output="row") == row
    assert (await failure(db.load(sql(insert)), row | {f"c{len(row) - 1}": "long"})).fields["sql"]["state"] == "22001"


@both
@pytest.mark.parametrize(
    ("expression", "v", "value"),
    [
        ("3 * :v", 1.5, 4.5),
        (":v + :v", 2, 4),
        ("1 = :v", 1 << 40, False),
        ("1 = :v", "1", True),
        ("'7' || '' = :v", 7, True),
        ("concat(:v, 'b')", "a", "ab"),
        ("jsonb_build_object('a', :v)", 1, {"a": 1}),
        ("round(4.35 * :v, 2)", 3.0, Decimal("13.05")),
        ("(SELECT sum(n) FROM unnest(:v) AS n)", [1, 2], 3),
        ("2 = ANY(:v)", [1, 2], True),
        ("2 IN :v", ["1", "2"], True),
        ("(ARRAY[1, 2, 3])[2:3] || :v", 4, [2, 3, 4]),
        ("'{\"a\": 1}'::jsonb ? :v", "a", True),
        ("ROW(1, :v)", 2, "(1,2)"),
    ],
)
async def test_a_parameter_finds_its_type(db, expression, v, value):
    assert await db.do(f"SELECT {expression} AS r", {"v": v}, output="row") == {"r": value}


@both
@pytest.mark.parametrize("source", ['"Charge" (:x)', '"Charge"/**/(:x)', "charges"])
async def test_what_a_function_wrote_is_undone_when_the_step_fails(db, source):
    await db.do("""CREATE OR REPLACE FUNCTION "Charge"(n int) RETURNS SETOF int LANGUAGE sql AS
        $$ INSERT INTO items VALUES (n, 'x'), (n + 1, 'x') RETURNING id $$;
        CREATE OR REPLACE VIEW charges AS SELECT * FROM "Charge"(7)""")
    assert "several rows" in str(await failure(db.load(sql(f"SELECT * FROM {source}", output="row")), {"x": 7}))
    assert await db.ids() == [1, 2]


@both
@pytest.mark.parametrize("is_shared", [False, True])
async def test_statements_outlive_a_change_of_type(db, is_shared):
    step = sql("UPDATE items SET name = :name WHERE id = 1 RETURNING *", output="row")
    pipeline = db.load({"kind": "transaction", "account": "db", "steps": {"a": step}} if is_shared else step)
    await asyncio.gather(*(pipeline.run({"name": "1"}) for _ in range(8)))
    await db.do("DELETE FROM items WHERE id = 2; ALTER TABLE items ALTER name TYPE int USING name::int")
    outputs = await asyncio.gather(*(pipeline.run({"name": "007"}) for _ in range(8)))
    await pipeline.aclose()
    assert outputs == [[{"id": 1, "name": 7}]] * 8


@both
async def test_many_callers_each_get_their_own_rows(db):
    pipeline = db.load(sql("SELECT :n AS n", output="row"), sql("SELECT :n + 1 AS m, ARRAY[now()] AS a", output="row"))
    outputs = await asyncio.gather(*(pipeline.run({"n": n}) for n in range(200)))
    await pipeline.aclose()
    assert [output["m"] for (output,) in outputs] == list(range(1, 201))


@pytest.mark.parametrize(
    "options",
    [
        "sslmode=disable&connect_timeout=5&keepalives=1&channel_binding=prefer&application_name=till",
        "options=-c%20application_name%3Dtill",
        "channel_binding=disable&require_auth=scram-sha-256&application_name=till",
    ],
)
async def test_a_url_takes_the_options_of_libpq(postgres_url, options):
    found = await Database(f"{postgres_url}?{options}").do("SHOW application_name", output="row")
    assert found == {"application_name": "till"}


async def test_a_host_may_be_an_option(postgres_url):
    user, _, address = postgres_url.removesuffix("/postgres").partition("@")
    host, port = address.split(":")
    assert await run(Database(f"{user}@/postgres?host={host}&port={port}").load(sql("SELECT 1 AS a", output="row")))


@pytest.mark.parametrize("demand", ["sslmode=require", "channel_binding=require"])
async def test_a_demand_for_security_is_never_dropped(postgres_url, demand):
    assert "cannot connect" in str(await failure(Database(f"{postgres_url}?{demand}").load(sql("SELECT 1"))))


@on("postgresql")
async def test_a_url_that_needs_libpq_has_lists_limits_and_states(db):
    db = Database(f"{db.url}?require_auth=scram-sha-256")
    for test, names, count in (("IN", [], 0), ("NOT IN", [], 2), ("IN", ["tea"], 1)):
        assert (await db.do(f"SELECT id FROM items WHERE name {test} :names", {"names": names}))["count"] == count
    fails_late = "SELECT 1 / (1000 - i) FROM generate_series(1, 2000) AS i"
    assert "more than 10 rows" in str(await failure(db.load(sql(fails_late, max_rows=10))))
    error = await failure(db.load(sql("INSERT INTO items VALUES (:id, 'x')")), {"id": 1})
    assert error.fields == {"sql": {"state": "23505", "constraint": "items_pkey"}}


@on("postgresql")
@pytest.mark.parametrize(
    ("kind", "value"),
    [("text", "a\0"), ("jsonb", {"a": "\0"}), ("smallint", 1 << 20), ("uuid", "x"), ("date", "2024-02-30")],
)
async def test_a_value_that_does_not_fit_is_the_clients_mistake(db, kind, value):
    assert (await failure(db.load(sql(f"SELECT CAST(:value AS {kind})")), {"value": value})).status == 422
