"""What RabbitMQ and STOMP brokers share: they push messages, and take them all back when the connection goes.

Neither can store anything beside a message. So a note goes into a header of a copy in `NAME.retry`, the original is
acknowledged, and the consumer takes the copy in its place.
"""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ultra_asgi.connectors.brokers.contract import Delivery, Message, Queue

NOTE_HEADER = "ultra-note"
COPY_HEADER = "ultra-copy"


class Session(ABC):
    """One connection, and the messages that are held over it."""

    def __init__(self, name: str, window: int) -> None:
        self.name = name
        self.retry_name = f"{name}.retry"
        self.census_name = f"{name}.census"
        """Neither protocol tells how many messages are held, so each consumer answers here for its own."""
        self.window = window
        self.consuming = False
        self.held: dict[Hashable, Delivery] = {}
        self.arrived: list[Delivery] = []
        self.copies: dict[str, Delivery] = {}
        """The deliveries whose copy is on its way back."""
        self.changed = asyncio.Event()

    def receive(self, message: Message, receipt: Any, returned: bool) -> None:
        note = message.headers.pop(NOTE_HEADER, None)
        if original := self.copies.pop(str(message.headers.pop(COPY_HEADER, "")), None):
            original.receipt = receipt
        else:
            delivery = Delivery(message.id, message.headers, message.body, object(), receipt, returned, note)
            self.held[delivery.serial] = delivery
            self.arrived.append(delivery)
        self.changed.set()

    async def start(self) -> None:
        if not self.consuming:
            await self.consume()
            self.consuming = True

    def lose_all(self) -> None:
        for each in self.held.values():
            each.lost = True
        self.held.clear()
        self.arrived.clear()
        self.changed.set()

    async def wait(self, seconds: float) -> bool:
        """Wait for the next arrival, and say whether there was one."""
        self.changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.changed.wait()
        return False

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    async def consume(self) -> None:
        """Have messages pushed, those of the retry queue first."""

    @abstractmethod
    async def send(self, queue: str, messages: Sequence[Message], acks: Sequence[Any]) -> None:
        """Have the broker confirm `messages`, and only then acknowledge the receipts in `acks`."""

    @abstractmethod
    async def fetch_copies(self) -> None:
        """Return once `copies` is empty, or no more of them will come."""


S = TypeVar("S", bound=Session)


class PushedQueue(Queue[S]):
    def is_open(self, session: S) -> bool:
        return session.is_open

    async def put(self, messages: Sequence[Message]) -> None:
        async with self.connection() as session:
            await session.send(self.name, messages, ())

    async def start_taking(self) -> None:
        async with self.connection() as session:
            await session.start()

    async def take(self, limit: int, wait: float) -> list[Delivery]:
        async with self.connection() as session:
            await session.start()
            if not session.arrived:
                await session.wait(wait)
            taken = session.arrived[:limit]
            del session.arrived[:limit]
            return taken

    async def stop_taking(self) -> list[Delivery]:
        async with self.connection() as session:
            taken, session.arrived = session.arrived, []
            return taken

    async def ack(self, deliveries: Sequence[Delivery]) -> None:
        async with self.connection() as session:
            if receipts := [each.receipt for each in deliveries if session.held.pop(each.serial, None)]:
                await session.send(self.name, (), receipts)

    async def note(self, deliveries: Sequence[Delivery]) -> None:
        async with self.connection() as session:
            originals = {os.urandom(8).hex(): each for each in deliveries if each.serial in session.held}
            copies = [
                Message(each.id, {**each.headers, NOTE_HEADER: each.note, COPY_HEADER: token}, each.body)
                for token, each in originals.items()
            ]
            session.copies |= originals
            await session.send(session.retry_name, copies, [each.receipt for each in originals.values()])
            await session.fetch_copies()
            for token in originals:
                if missing := session.copies.pop(token, None):  # Another consumer has it now.
                    missing.lost = True
                    session.held.pop(missing.serial, None)
