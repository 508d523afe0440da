"""A durable queue on RabbitMQ, reached through the default exchange."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import quote

import msgspec

from ultra_asgi.connectors.brokers.contract import SWEEP, Counts, Delivery, Message, TooLarge
from ultra_asgi.connectors.brokers.documents import new_id
from ultra_asgi.connectors.brokers.pushed import PushedQueue, Session
from ultra_asgi.connectors.brokers.registry import broker
from ultra_asgi.errors import needs_extra

with needs_extra("amqp"):
    import aiormq
    from aiormq.abc import DeliveredMessage
    from aiormq.exceptions import AMQPError, ChannelNotFoundEntity, InvalidFrameError

PROPERTIES = {
    "content-type": "content_type",
    "content-encoding": "content_encoding",
    "correlation-id": "correlation_id",
    "reply-to": "reply_to",
}
MAX_PREFETCH = 65535
MAX_PROPERTY = 255
CENSUS_SECONDS = 1.0


class _Session(Session):
    connection: Any
    channel: Any
    consumer: str | None = None
    swept = 0.0

    @property
    def is_open(self) -> bool:
        cancelled = self.consumer is not None and self.consumer not in self.channel.consumers
        return self.connection.is_opened and not self.channel.is_closed and not cancelled

    @asynccontextmanager
    async def spare_channel(self) -> AsyncIterator[Any]:
        """A refusal closes its channel, and with it every delivery that the channel holds."""
        channel = await self.connection.channel()
        try:
            yield channel
        finally:
            await channel.close()

    async def look_up(self, queue: str) -> Any:
        with suppress(ChannelNotFoundEntity):
            async with self.spare_channel() as channel:
                return await channel.queue_declare(queue, passive=True)

    async def declare(self, queue: str) -> None:
        # Declaring a queue that exists fails unless every argument matches, as its type might not.
        if await self.look_up(queue) is None:
            await self.channel.queue_declare(queue, durable=True)

    async def consume(self) -> None:
        await self.declare(self.retry_name)
        await self.fetch_copies()
        await self.channel.basic_qos(prefetch_count=min(self.window, MAX_PREFETCH))
        await self._answer_census()
        self.consumer = (await self.channel.basic_consume(self.name, self._on_message)).consumer_tag

    async def _on_message(self, message: DeliveredMessage) -> None:
        self.receive(_message(message), message.delivery_tag, bool(message.redelivered))

    async def fetch_copies(self) -> None:
        # Asking for each, rather than having them pushed, leaves other consumers little chance to get ours.
        self.swept = monotonic()
        while (message := await self.channel.basic_get(self.retry_name)).delivery_tag:
            await self._on_message(message)

    async def send(self, queue: str, messages: Sequence[Message], acks: Sequence[Any]) -> None:
        publish = partial(self.channel.basic_publish, routing_key=queue, mandatory=True, wait=False)
        described = [(each.body, _properties(each)) for each in messages]  # One that is too large stops them all.
        await asyncio.gather(*[publish(body, properties=properties) for body, properties in described])
        for tag in acks:
            await self.channel.basic_ack(tag, wait=False)

    async def _private_queue(self, channel: Any, on_message: Any) -> str:
        await channel.exchange_declare(self.census_name, exchange_type="fanout", auto_delete=True)
        name = f"{self.census_name}.{os.urandom(8).hex()}"
        await channel.queue_declare(name, exclusive=True, auto_delete=True)
        await channel.basic_consume(name, on_message, no_ack=True)
        return name

    async def _answer_census(self) -> None:
        async def answer(question: DeliveredMessage) -> None:
            await channel.basic_publish(b"%d" % len(self.held), routing_key=question.body.decode())

        with suppress(AMQPError):
            channel = await self.connection.channel(publisher_confirms=False)
            await channel.queue_bind(await self._private_queue(channel, answer), self.census_name)

    async def take_census(self, consumers: int) -> int:
        answers: asyncio.Queue[DeliveredMessage] = asyncio.Queue()
        held = 0
        with suppress(AMQPError, TimeoutError):
            async with self.spare_channel() as channel:
                mine = await self._private_queue(channel, answers.put)
                await channel.basic_publish(mine.encode(), exchange=self.census_name)
                for _ in range(consumers):
                    held += int((await asyncio.wait_for(answers.get(), CENSUS_SECONDS)).body)
        return held


def _message(message: DeliveredMessage) -> Message:
    properties = message.header.properties
    headers = {name: _plain(value) for name, value in (properties.headers or {}).items()}
    for header, name in PROPERTIES.items():
        if value := getattr(properties, name):
            headers[header] = value
    return Message(properties.message_id or new_id(), headers, message.body)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, str) else msgspec.to_builtins(value)


def _properties(message: Message) -> Any:
    headers = dict(message.headers)
    known: Any = {name: str(headers.pop(header)) for header, name in PROPERTIES.items() if header in headers}
    known["message_id"] = message.id
    for name, value in known.items():
        if len(value.encode()) > MAX_PROPERTY:
            raise TooLarge(f"RabbitMQ takes at most {MAX_PROPERTY} bytes in the property {name}")
    return aiormq.spec.Basic.Properties(delivery_mode=2, headers=_exact(headers), **known)


def _exact(value: Any) -> Any:
    """The client would round a float to 32 bits, so it goes as text."""
    if isinstance(value, dict):
        return {name: _exact(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_exact, value))
    return repr(value) if isinstance(value, float) else value


@broker("amqp", "amqps")
class AmqpQueue(PushedQueue[_Session]):
    url_options = None

    async def connect(self, closing: AsyncExitStack) -> _Session:
        address, session = self.address, _Session(self.name, self.window)
        login = f"{quote(address.user, '')}:{quote(address.password, '')}@" if address.user else ""
        beat = "" if "heartbeat" in address.options else f"heartbeat={max(5, min(60, round(self.lease / 2)))}&"
        url = f"{address.scheme}://{login}{address.hosts[0]}{address.path}?{beat}{address.query}"
        try:
            session.connection = await closing.enter_async_context(aiormq.Connection(url))
        except InvalidFrameError as error:  # The client does not read the broker's refusal.
            if "OpenOk" not in str(error):
                raise
            raise ConnectionError("this virtual host is missing, or closed to the user") from None
        session.channel = await session.connection.channel()
        closing.push_async_callback(session.channel.close)  # Its handshake shows that the acks have arrived.
        closing.callback(session.lose_all)
        await session.declare(self.name)
        return session

    async def ping(self) -> None:
        async with self.connection() as session:
            await session.look_up(self.name)

    async def take(self, limit: int, wait: float) -> list[Delivery]:
        async with self.connection() as session:
            if session.consuming and monotonic() - session.swept > SWEEP and not session.copies:
                await session.fetch_copies()
        return await super().take(limit, wait)

    async def stop_taking(self) -> list[Delivery]:
        async with self.connection() as session:
            consumer, session.consumer = session.consumer, None
            if consumer is not None:
                await session.channel.basic_cancel(consumer)
        return await super().stop_taking()

    async def count(self) -> Counts:
        async with self.connection() as session:
            queues = [found for name in (self.name, session.retry_name) if (found := await session.look_up(name))]
            consumers = sum(each.consumer_count for each in queues)
            held = await session.take_census(consumers) if consumers else 0
            return Counts(sum(each.message_count for each in queues), max(held, len(session.held)))

    async def browse(self) -> AsyncIterator[Message]:
        # AMQP cannot look without taking. Closing the channel puts them all back, in order.
        async with self.connection() as session:
            channel = await session.connection.channel()
        try:
            while True:
                async with self.connection():
                    message = await channel.basic_get(self.name)
                if not message.delivery_tag:
                    return
                yield _message(message)
        finally:
            await channel.close()
