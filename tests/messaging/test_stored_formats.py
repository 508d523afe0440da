"""What users have on disk. These samples were written by format 1: never change them, only add newer ones."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.brokers import BROKERS
from tests.messaging.support import consumer, counts, dead_letters, drain, opened, ultra
from ultra_asgi.connectors.brokers.contract import BrokerError, Message

LETTER = (
    b'{"format":1,"id":"5f1c","time":"2027-01-02T05:00:00.000+00:00","message_id":"m3","attempts":5,"step":"store",'
    b'"type":"KeyError","error":"\'sku\'","headers":{"traceparent":"00-ab-cd-01"}}\n{"id":\n3}'
)
LETTER_HEADERS = {"content-type": "application/vnd.ultra.dead-letter"}

SQLITE_FILE = f"""
PRAGMA application_id = 1431065681;
PRAGMA user_version = 1;
CREATE TABLE ultra_messages (serial INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT NOT NULL, id TEXT,
    headers TEXT NOT NULL DEFAULT '{{}}' CHECK (json_type(headers) = 'object'), body BLOB NOT NULL);
CREATE INDEX ultra_messages_by_queue ON ultra_messages (queue);
CREATE TABLE ultra_leases (serial INTEGER PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL, note TEXT);
CREATE TABLE ultra_keys (queue TEXT NOT NULL, key TEXT NOT NULL, holder TEXT, expires REAL NOT NULL,
    PRIMARY KEY (queue, key)) WITHOUT ROWID;
CREATE INDEX ultra_keys_by_expiry ON ultra_keys (expires);
INSERT INTO ultra_messages VALUES (1, 'orders', 'm1', '{{"content-type":"application/json"}}', '{{"id":1}}');
INSERT INTO ultra_messages VALUES (2, 'orders', 'm2', '{{}}', '{{"id":2}}');
INSERT INTO ultra_messages VALUES (3, 'orders.dead', '5f1c', '{json.dumps(LETTER_HEADERS)}', x'{LETTER.hex()}');
INSERT INTO ultra_leases VALUES (2, 'gone', 0, '{{"attempts":2,"due":1798866000.5}}');
INSERT INTO ultra_keys VALUES ('orders', '6b86b273ff34fce19d6b804eff5a3f57', NULL, 1e11);
"""


@pytest.fixture
def sqlite(tmp_path):
    return BROKERS["sqlite"](tmp_path)


def execute(broker, script):
    with closing(sqlite3.connect(broker.folder / "queue.db")) as db:
        db.executescript(script)


async def run_all(broker, **settings):
    seen = []
    await drain(consumer(broker, "orders", lambda each: seen.append((each["message_id"], each["attempt"])), **settings))
    return seen


async def test_a_sqlite_file_of_format_1_opens(sqlite):
    execute(sqlite, SQLITE_FILE)
    assert await counts(sqlite, "orders") == (2, 0, 1)
    assert await run_all(sqlite, dedupe_key="$content.id") == [("m2", 3)]
    assert json.loads(ultra("queue", "dead", sqlite.url, "orders").stdout) == {
        "id": "5f1c",
        "time": "2027-01-02T05:00:00.000+00:00",
        "message_id": "m3",
        "attempts": 5,
        "step": "store",
        "type": "KeyError",
        "error": "'sku'",
        "headers": {"traceparent": "00-ab-cd-01"},
        "body": '{"id":\n3}',
        "content": {"id": 3},
    }


async def test_a_new_file_has_the_schema_of_its_version(sqlite, tmp_path):
    def schema(broker):
        with closing(sqlite3.connect(broker.folder / "queue.db")) as db:
            texts = db.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY name").fetchall()
            marks = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            return marks, ["".join(text.split()) for (text,) in texts]

    execute(pinned := BROKERS["sqlite"](tmp_path / "pinned"), SQLITE_FILE)
    await counts(sqlite, "orders")
    assert schema(sqlite) == schema(pinned)


async def test_a_folder_of_format_1_opens(tmp_path):
    files = {
        "orders/.held/1-17-ab/17-ab.json": "{}",
        "orders/.held/1-17-ab/.note": '{"attempts":1,"state":"running"}',
        "orders/.headers/17-ab.json": '{"id":"m1","headers":{}}',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert await run_all(BROKERS["folder"](tmp_path)) == [("m1", 2)]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (f"{SQLITE_FILE} PRAGMA user_version = 2", "format version 2, and this release reads up to 1; upgrade"),
        ("CREATE TABLE theirs (id); PRAGMA user_version = 1", "another program keeps its version in this file"),
    ],
    ids=["newer", "foreign"],
)
def test_a_file_that_is_not_understood_is_refused_and_left_alone(sqlite, script, reason):
    execute(sqlite, script)
    before = (sqlite.folder / "queue.db").read_bytes()
    result = ultra("queue", "put", sqlite.url, "orders", stdin=b"1")
    assert result.returncode == 1 and reason in result.stderr.decode()
    assert (sqlite.folder / "queue.db").read_bytes() == before


async def test_a_newer_dead_letter_is_refused_and_kept(sqlite):
    async with opened(sqlite, "orders.dead") as dead:
        await dead.put([Message("5f1c", LETTER_HEADERS, b'{"format":2}\n')])
    with pytest.raises(BrokerError, match="5f1c has format version 2"):
        await dead_letters(sqlite, "orders")
    assert b"upgrade ultra-asgi" in ultra("queue", "redrive", sqlite.url, "orders").stderr
    assert await counts(sqlite, "orders") == (0, 0, 1)
