"""The same values come back from every database."""

import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest

from tests.connectors.sql.support import Database, on

COLUMNS = {  # On SQLite, PostgreSQL and MariaDB.
    "text": ("TEXT", "TEXT", "TEXT"),
    "integer": ("INTEGER", "BIGINT", "BIGINT"),
    "number": ("REAL", "FLOAT8", "DOUBLE"),
    "decimal": ("TEXT", "NUMERIC", "DECIMAL(30, 4)"),
    "boolean": ("BOOLEAN", "BOOLEAN", "BOOLEAN"),
    "uuid": ("TEXT", "UUID", "CHAR(36)"),
    "date": ("DATE", "DATE", "DATE"),
    "datetime": ("TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP(6) NULL"),
    "time": ("TIME", "TIME", "TIME(6)"),
    "json": ("TEXT", "JSONB", "JSON"),
}


def random_row(chance):
    text = "".join(chance.choices("aé😀'\"\\%:;?{},\n ", k=chance.randrange(12)))
    zone = timezone(timedelta(minutes=chance.randrange(-48, 48) * 15))
    moment = datetime(1980, 1, 1, tzinfo=zone) + timedelta(microseconds=chance.randrange(10**15))
    return {
        "a_text": text,
        "a_integer": chance.randrange(-(1 << 63), 1 << 63) >> chance.randrange(64),
        "a_number": chance.uniform(-1, 1) * 10 ** chance.randrange(-20, 20),
        "a_decimal": Decimal(chance.randrange(-(10**24), 10**24)).scaleb(-4),
        "a_boolean": chance.random() < 0.5,
        "a_uuid": UUID(int=chance.getrandbits(128)),
        "a_date": chance.choice([moment.date(), date.max]),
        "a_datetime": moment,
        "a_time": moment.time(),
        "a_json": chance.choice([[], {}, text, [{"a": text}], {"a": [1, None, 0.5]}, True]),
    }


@pytest.mark.parametrize("as_json", [False, True])
async def test_every_type_makes_the_round_trip(db, as_json):
    index, chance = ["sqlite", "postgresql", "mariadb"].index(db.name), random.Random(12)
    await db.do(f"CREATE TABLE extra (n INT, {', '.join(f'a_{kind} {each[index]}' for kind, each in COLUMNS.items())})")
    types = {f"a_{kind}": kind for kind in COLUMNS}
    rows = [{"n": n, **random_row(chance)} for n in range(100)] + [{"n": 100, **dict.fromkeys(types)}]
    sent = msgspec.json.decode(msgspec.json.encode(rows)) if as_json else rows
    insert = f"INSERT INTO extra VALUES (:n, {', '.join(f':{name}' for name in types)})"
    await db.do(insert, sent[0], types=types)
    await db.do(insert, sent[1:], types=types, for_each="$")
    found = (await db.do("SELECT * FROM extra ORDER BY n", types=types))["rows"]
    assert found == rows
    assert [list(map(type, row.values())) for row in found] == [list(map(type, row.values())) for row in rows]


@pytest.mark.parametrize(
    "test",
    ["sum(total) > :least", ":least < max(total)", "sum(total) BETWEEN :least AND 99", "sum(total) - 1 IN :least"],
)
async def test_a_decimal_is_compared_as_a_number(db, test):
    await db.do("CREATE TABLE extra (id INT, total DECIMAL(9, 2)); INSERT INTO extra VALUES (1, 10.5), (2, 3)")
    found = await db.do(f"SELECT id FROM extra GROUP BY id HAVING {test}", {"least": Decimal("9.50")})
    assert found["rows"] == [{"id": 1}]


@pytest.mark.parametrize(
    ("test", "count"),
    [("at >= :t", 2), ("extra.at = :t", 1), ("at < :t OR 1 = 0", 1), ("NOT at <= :t", 1), (":t > at", 1)],
)
async def test_a_moment_is_compared_as_one(db, test, count):
    await db.do(f"CREATE TABLE extra (at {'TIMESTAMPTZ' if db.name == 'postgresql' else 'DATETIME'})")
    moments = [{"at": f"2025-08-19T{at}"} for at in ("16:00+09:00", "08:00Z", "04:00-05:00")]
    await db.do("INSERT INTO extra VALUES (:at)", moments, for_each="$", types={"at": "datetime"})
    since = {"t": "2025-08-19T10:00+02:00"}
    assert (await db.do(f"SELECT * FROM extra WHERE {test}", since, types={"t": "datetime"}))["count"] == count


@on("sqlite")
async def test_sqlite_compares_moments_however_they_were_stored_and_with_an_index(db):
    await db.do("""CREATE TABLE extra (at TEXT PRIMARY KEY); INSERT INTO extra VALUES
        ('2025-08-19 08:00:00'), ('2025-08-19T08:00:00Z'), ('2025-08-18 23:00:00-09:00'), ('2025-08-19T07:00')""")
    query, since = "SELECT * FROM extra WHERE at >= :t", {"t": datetime(2025, 8, 19, 8, tzinfo=UTC)}
    assert (await db.do(query, since))["count"] == 3
    assert "SEARCH" in (await db.do(f"EXPLAIN QUERY PLAN {query}", since, output="row"))["detail"]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("integer", "007", 7),
        ("integer", "+7", 7),
        ("number", "00.50", 0.5),
        ("datetime", "2025-08-19T10:00", datetime(2025, 8, 19, 10)),
        ("time", "10:00", time(10)),
    ],
)
async def test_types_take_what_forms_send(kind, text, value):
    assert await Database("sqlite://").do("SELECT :v AS v", {"v": text}, types={"v": kind}, output="row") == {
        "v": value
    }
