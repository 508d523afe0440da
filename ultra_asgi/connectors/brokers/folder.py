"""A queue as a folder: each file in it is a message.

A consumer holds a file by moving it into `.held/<expiry>-<serial>/`, and renews by renaming that folder. A rename
succeeds for one process only, so no lock is needed.
"""

import logging
import mimetypes
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ultra_asgi import jsonio
from ultra_asgi.connectors.brokers.contract import SWEEP, Counts, Delivery, Message, Queue
from ultra_asgi.connectors.brokers.dropped_files import is_being_written, message_files, why_unusable
from ultra_asgi.connectors.brokers.local import MAX_TAKE_BYTES, OnDisk, poll

SETTLE = 1.0
"""Seconds for which another program's file must stay unchanged."""

_TYPES = mimetypes.MimeTypes()

logger = logging.getLogger("ultra_asgi")


class _Envelope(msgspec.Struct):
    """What a published file cannot say itself, kept under its name in `.headers/`."""

    id: str
    headers: dict[str, Any]


@dataclass
class _Folder:
    path: str
    held: dict[Hashable, str]
    listed: deque[str] = field(default_factory=deque)
    seen: dict[str, tuple[tuple[int, int], float]] = field(default_factory=dict)
    """Each unsettled file's size and change time, and since when they have stood."""
    reported: set[str] = field(default_factory=set)
    swept: float = 0.0

    def envelope(self, name: str) -> str:
        return f"{self.path}/.headers/{name}"

    def holds(self) -> Iterator[tuple[str, bool]]:
        """Give each hold's folder, oldest message first, and whether it has expired."""
        for entry in sorted(os.listdir(f"{self.path}/.held"), key=lambda each: each.partition("-")[2]):
            if (expiry := entry.partition("-")[0]).isdecimal():
                yield f"{self.path}/.held/{entry}", int(expiry) <= time.time_ns()

    def read(self, place: str, name: str) -> Message:
        body = _read(f"{place}/{name}")
        try:
            envelope = msgspec.json.decode(_read(self.envelope(name)), type=_Envelope)
        except FileNotFoundError:
            shown = os.fsencode(name).decode(errors="replace")
            kind, encoding = _TYPES.guess_type(shown)
            headers = {"filename": shown, "content-type": kind, "content-encoding": encoding}
            envelope = _Envelope(shown, {field: value for field, value in headers.items() if value})
        return Message(envelope.id, envelope.headers, body)


class FolderQueue(OnDisk, Queue[Any]):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._held: dict[Hashable, str] = {}
        """Where each held message lies, which must outlast a failed call."""

    def _open(self, closing: ExitStack) -> _Folder:
        path = os.path.join(self.address.path, self.name)
        for part in (".held", ".headers"):
            os.makedirs(f"{path}/{part}", exist_ok=True)
        return _Folder(path, self._held)

    async def put(self, messages: Sequence[Message]) -> None:
        await self._call(self._put, messages)

    @staticmethod
    def _put(folder: _Folder, messages: Sequence[Message]) -> None:
        names = []
        for message in messages:
            extension = _TYPES.guess_extension(str(message.headers.get("content-type")).partition(";")[0])
            names.append(name := f"{_serial()}{extension or ''}")
            _write(folder.envelope(name), jsonio.encode(_Envelope(message.id, message.headers)))
            _write(f"{folder.path}/.{name}", message.body)
        # Flushing after all is written lets the file system commit the batch together.
        for name in names:
            _flush(folder.envelope(name))
            _flush(f"{folder.path}/.{name}")
        _flush(folder.envelope(""))
        for name in names:
            os.rename(f"{folder.path}/.{name}", f"{folder.path}/{name}")
        _flush(folder.path)

    async def start_taking(self) -> None:
        async with self._connection() as (_, folder):
            logger.info("queue %s: watching the folder %s", self.name, folder.path)

    async def take(self, limit: int, wait: float) -> list[Delivery]:
        return await poll(lambda: self._call(self._take, limit), wait)

    def _take(self, folder: _Folder, limit: int) -> list[Delivery]:
        taken, size = [], 0
        for serial, name, returned in self._hold_each(folder):
            place = folder.held[serial]
            try:
                message = folder.read(place, name)
            except FileNotFoundError:
                continue
            note = _read(f"{place}/.note").decode() if returned and os.path.exists(f"{place}/.note") else None
            taken.append(Delivery(message.id, message.headers, message.body, serial, name, returned, note))
            if len(taken) == limit or (size := size + len(message.body)) > MAX_TAKE_BYTES:
                break
        return taken

    def _hold_each(self, folder: _Folder) -> Iterator[tuple[str, str, bool]]:
        if time.monotonic() - folder.swept > SWEEP:
            for place in [place for place, expired in folder.holds() if expired]:
                serial = os.path.basename(place).partition("-")[2]
                if not (names := message_files(place)):
                    _remove_hold(place)
                elif _move(place, held := self._place(folder, serial, self.lease)):
                    folder.held[serial] = held
                    yield serial, names[0], True
            folder.swept = time.monotonic()
        if not folder.listed:
            folder.listed.extend(_settled(folder))
        while folder.listed:
            name, serial = folder.listed.popleft(), _serial()
            if obstacle := why_unusable(path := f"{folder.path}/{name}"):
                if name not in folder.reported:
                    folder.reported.add(name)
                    logger.warning("%r is left alone: %s", path, obstacle)
                continue
            if is_being_written(path):
                continue
            os.mkdir(held := self._place(folder, serial, self.lease))
            if _move(path, f"{held}/{name}"):
                folder.held[serial] = held
                yield serial, name, False
            else:
                os.rmdir(held)

    @staticmethod
    def _place(folder: _Folder, serial: Hashable, seconds: float) -> str:
        return f"{folder.path}/.held/{time.time_ns() + int(seconds * 1e9)}-{serial}"

    async def ack(self, deliveries: Sequence[Delivery]) -> None:
        await self._call(self._delete, deliveries)

    @staticmethod
    def _delete(folder: _Folder, deliveries: Sequence[Delivery]) -> None:
        for each in deliveries:
            if (place := folder.held.pop(each.serial, None)) is None:
                continue
            with suppress(FileNotFoundError):
                os.unlink(f"{place}/{each.receipt}")
                _remove_hold(place)
                os.unlink(folder.envelope(each.receipt))

    async def note(self, deliveries: Sequence[Delivery]) -> None:
        await self._call(self._note, deliveries)

    @staticmethod
    def _note(folder: _Folder, deliveries: Sequence[Delivery]) -> None:
        for each in deliveries:
            with suppress(KeyError, FileNotFoundError):
                _write(draft := f"{folder.held[each.serial]}/.draft", (each.note or "").encode())
                os.rename(draft, f"{folder.held[each.serial]}/.note")

    async def renew(self, deliveries: Sequence[Delivery]) -> None:
        await self._call(self._hold_for, deliveries, self.lease)

    async def release(self, deliveries: Sequence[Delivery]) -> None:
        await self._call(self._hold_for, deliveries, 0)

    def _hold_for(self, folder: _Folder, deliveries: Sequence[Delivery], seconds: float) -> None:
        for each in deliveries:
            place = self._place(folder, each.serial, seconds)
            if each.serial in folder.held and _move(folder.held[each.serial], place):
                folder.held[each.serial] = place

    async def count(self) -> Counts:
        return await self._call(self._count)

    @staticmethod
    def _count(folder: _Folder) -> Counts:
        waiting = sum(why_unusable(f"{folder.path}/{name}") is None for name in message_files(folder.path))
        expired = [expired for place, expired in folder.holds() if message_files(place)]
        return Counts(waiting + sum(expired), len(expired) - sum(expired))

    async def browse(self) -> AsyncIterator[Message]:
        for place, name in await self._call(_everything):
            if message := await self._call(_read_if_there, place, name):
                yield message


def _everything(folder: _Folder) -> list[tuple[str, str]]:
    held = [(place, name) for place, _ in folder.holds() for name in message_files(place)]
    return held + [(folder.path, name) for name in sorted(message_files(folder.path))]


def _remove_hold(place: str) -> None:
    """Remove a hold that has no message. One that has just got one stays."""
    with suppress(OSError):
        for name in os.listdir(place):
            if name.startswith("."):
                os.unlink(f"{place}/{name}")
        os.rmdir(place)


def _read_if_there(folder: _Folder, place: str, name: str) -> Message | None:
    try:
        return folder.read(place, name)
    except FileNotFoundError:
        return None


def _settled(folder: _Folder) -> list[str]:
    """List what was published, and what has not changed lately. Only our clock is trusted: a copy keeps old times."""
    now, settled, seen = time.monotonic(), [], {}
    for name in sorted(message_files(folder.path)):
        if os.path.exists(folder.envelope(name)):
            settled.append(name)
            continue
        with suppress(FileNotFoundError):
            status = os.stat(f"{folder.path}/{name}")
            state = (status.st_size, status.st_ctime_ns)
            seen[name] = before if (before := folder.seen.get(name)) and before[0] == state else (state, now)
            if now - seen[name][1] >= SETTLE:
                settled.append(name)
    folder.seen = seen
    return settled


def _serial() -> str:
    return f"{time.time_ns()}-{os.urandom(4).hex()}"


def _move(source: str, target: str) -> bool:
    try:
        os.rename(source, target)
    except FileNotFoundError:
        return False
    return True


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


QUEUE = FolderQueue
