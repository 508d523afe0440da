"""Queues and keys in a SQLite file, which several processes on one machine may share."""

import os
import sqlite3
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from sqlite3 import Connection
from typing import Any

import msgspec

from ultra_asgi import jsonio
from ultra_asgi.connectors.brokers.contract import BrokerError, Claim, Counts, Delivery, Keys, Message, Queue, Verdict
from ultra_asgi.connectors.brokers.local import MAX_TAKE_BYTES, OnDisk, poll

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"ULTQ")
BUSY_SECONDS = 20

# Every later release must open this. Leases have a table of their own so that renewing one rewrites no body.
SCHEMA = (
    """CREATE TABLE IF NOT EXISTS ultra_messages (
        serial INTEGER PRIMARY KEY AUTOINCREMENT,
        queue TEXT NOT NULL,
        id TEXT,
        headers TEXT NOT NULL DEFAULT '{}' CHECK (json_type(headers) = 'object'),
        body BLOB NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS ultra_messages_by_queue ON ultra_messages (queue)",
    """CREATE TABLE IF NOT EXISTS ultra_leases (
        serial INTEGER PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL, note TEXT)""",
    """CREATE TABLE IF NOT EXISTS ultra_keys (
        queue TEXT NOT NULL, key TEXT NOT NULL, holder TEXT, expires REAL NOT NULL,
        PRIMARY KEY (queue, key)) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS ultra_keys_by_expiry ON ultra_keys (expires)",
)

_MESSAGE = "serial, CAST(coalesce(id, serial) AS TEXT), CAST(headers AS BLOB), CAST(body AS BLOB)"
_OF_QUEUE = "FROM ultra_messages LEFT JOIN ultra_leases USING (serial) WHERE queue = ?"
_FREE = f"{_OF_QUEUE} AND (expires IS NULL OR expires <= ?)"
_LISTED = "serial IN (SELECT value FROM json_each(?))"

_read_headers = msgspec.json.Decoder(dict[str, Any]).decode


class _InFile(OnDisk):
    def _open(self, closing: ExitStack) -> Connection:
        os.makedirs(os.path.dirname(self.address.path), exist_ok=True)
        db = sqlite3.connect(self.address.path, timeout=BUSY_SECONDS, isolation_level=None)
        closing.callback(db.close)
        if self._format(db) == 0:
            with _writing(db):
                for statement in SCHEMA:
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
        _use_wal(db)
        return db

    def _format(self, db: Connection) -> int:
        owner, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if owner != APPLICATION_ID and (owner or version):
            raise BrokerError(f"{self.address}: another program keeps its version in this file; name a new file")
        if version > FORMAT:
            raise BrokerError(
                f"{self.address}: the file has format version {version}, and this release reads up to {FORMAT}; "
                "upgrade ultra-asgi"
            )
        return int(version)


def _use_wal(db: Connection) -> None:
    # SQLite does not wait for the lock that this needs, and processes that start together all want it.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@contextmanager
def _writing(db: Connection, durable: bool = True) -> Iterator[None]:
    """A write that is not `durable` survives a crash but may not survive a power cut."""
    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _write_rows(db: Connection, statement: str, rows: Iterable[Sequence[Any]], durable: bool) -> None:
    with _writing(db, durable):
        db.executemany(statement, rows)


def _rows(db: Connection, statement: str, values: Sequence[Any]) -> list[Any]:
    return db.execute(statement, values).fetchall()


def _serials(deliveries: Sequence[Delivery]) -> str:
    return jsonio.encode([each.serial for each in deliveries]).decode()


class SqliteQueue(_InFile, Queue[Any]):
    async def put(self, messages: Sequence[Message]) -> None:
        rows = [(self.name, each.id, jsonio.encode(each.headers).decode(), each.body) for each in messages]
        statement = "INSERT INTO ultra_messages (queue, id, headers, body) VALUES (?, ?, ?, ?)"
        await self._call(_write_rows, statement, rows, True)

    async def take(self, limit: int, wait: float) -> list[Delivery]:
        return await poll(lambda: self._call(self._take, limit), wait)

    def _take(self, db: Connection, limit: int) -> list[Delivery]:
        if not _rows(db, f"SELECT 1 {_FREE} LIMIT 1", (self.name, time.time())):
            return []  # An idle consumer takes no write lock.
        taken, size = [], 0
        with _writing(db, durable=False):
            now = time.time()
            statement = f"SELECT {_MESSAGE}, holder, note {_FREE} ORDER BY serial LIMIT ?"
            with closing(db.execute(statement, (self.name, now, limit))) as rows:
                for serial, id, headers, body, holder, note in rows:
                    taken.append(Delivery(id, _read_headers(headers), body, serial, None, holder is not None, note))
                    if (size := size + len(body)) > MAX_TAKE_BYTES:
                        break
            db.execute(
                "INSERT INTO ultra_leases (serial, holder, expires) SELECT value, ?, ? FROM json_each(?) WHERE true "
                "ON CONFLICT DO UPDATE SET holder = excluded.holder, expires = excluded.expires",
                (self.holder, now + self.lease, _serials(taken)),
            )
        return taken

    async def ack(self, deliveries: Sequence[Delivery]) -> None:
        await self._call(self._delete, _serials(deliveries))

    @staticmethod
    def _delete(db: Connection, serials: str) -> None:
        with _writing(db, durable=False):
            db.execute(f"DELETE FROM ultra_messages WHERE {_LISTED}", (serials,))
            db.execute(f"DELETE FROM ultra_leases WHERE {_LISTED}", (serials,))

    async def note(self, deliveries: Sequence[Delivery]) -> None:
        rows = [(each.note, each.serial) for each in deliveries]
        await self._call(_write_rows, "UPDATE ultra_leases SET note = ? WHERE serial = ?", rows, False)

    async def renew(self, deliveries: Sequence[Delivery]) -> None:
        await self._hold_until(deliveries, time.time() + self.lease)

    async def release(self, deliveries: Sequence[Delivery]) -> None:
        await self._hold_until(deliveries, 0)

    async def _hold_until(self, deliveries: Sequence[Delivery], expires: float) -> None:
        statement = f"UPDATE ultra_leases SET expires = ? WHERE holder = ? AND {_LISTED}"
        await self._call(_write_rows, statement, [(expires, self.holder, _serials(deliveries))], False)

    async def count(self) -> Counts:
        statement = f"SELECT count(*), count(*) FILTER (WHERE expires > ?) {_OF_QUEUE}"
        [(total, held)] = await self._call(_rows, statement, (time.time(), self.name))
        return Counts(total - held, held)

    async def browse(self) -> AsyncIterator[Message]:
        statement = f"SELECT {_MESSAGE} FROM ultra_messages WHERE queue = ? AND serial > ? ORDER BY serial LIMIT 100"
        after = 0
        while rows := await self._call(_rows, statement, (self.name, after)):
            for _, id, headers, body in rows:
                yield Message(id, _read_headers(headers), body)
            after = rows[-1][0]


class SqliteKeys(_InFile, Keys[Any]):
    """A key without a holder is finished."""

    async def claim(self, claims: Sequence[Claim]) -> list[Verdict]:
        return await self._call(self._claim, claims)

    def _claim(self, db: Connection, claims: Sequence[Claim]) -> list[Verdict]:
        verdicts: list[Verdict] = []
        with _writing(db, durable=False):
            now = time.time()
            db.execute("DELETE FROM ultra_keys WHERE expires <= ?", (now,))
            for key, holder in claims:
                [(found,)] = db.execute(
                    "INSERT INTO ultra_keys VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                    "SET expires = iif(holder = excluded.holder, excluded.expires, expires) RETURNING holder",
                    (self.name, key, holder, now + self.lease),
                )
                verdicts.append("held" if found == holder else "finished" if found is None else "busy")
        return verdicts

    async def finish(self, claims: Sequence[Claim]) -> None:
        rows = [(self.name, each.key, time.time() + self.retention) for each in claims]
        await self._call(_write_rows, "REPLACE INTO ultra_keys VALUES (?, ?, NULL, ?)", rows, True)

    async def drop(self, claims: Sequence[Claim]) -> None:
        statement = "DELETE FROM ultra_keys WHERE queue = ? AND key = ? AND holder = ?"
        await self._call(_write_rows, statement, [(self.name, *each) for each in claims], False)


QUEUE, KEYS = SqliteQueue, SqliteKeys
