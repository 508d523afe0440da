"""The JetStream work queue in which a task's requests wait, and the subjects around it."""

from functools import partial
from typing import Any, NamedTuple

from nats.aio.client import Client
from nats.js.api import AckPolicy, ConsumerInfo, DiscardPolicy, RetentionPolicy, StorageType
from nats.js.client import JetStreamContext
from nats.js.errors import NotFoundError

from ultra_asgi.connectors.brokers.address import Address
from ultra_asgi.connectors.brokers.nats_connection import plain_name, replicated

MAX_MESSAGES = 10_000
MAX_BYTES = 32 << 20
MAX_AGE_SECONDS = 3600.0
ANSWER_SECONDS = 1.0

_CONSUMER = "workers"


class Position(NamedTuple):
    """The queue that was `created` then has handed out every request up to `delivered`."""

    created: Any
    delivered: int


class Backlog:
    def __init__(self, address: Address, name: str) -> None:
        self._address = address
        self._stream = f"ultra-feed-{plain_name(name)}"
        self.prefix = f"ultra-feed.{plain_name(name)}"
        self.requests = f"{self.prefix}.requests"
        self.pulls = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{_CONSUMER}"

    async def position(self, client: Client, seconds: float = ANSWER_SECONDS) -> Position:
        """Look at the queue, and make it where it is missing, as after the server's restart."""
        jetstream = client.jetstream(timeout=seconds)
        try:
            info = await jetstream.consumer_info(self._stream, _CONSUMER)
        except NotFoundError:
            info = await self._make(jetstream)
        return Position(info.created, info.delivered.stream_seq if info.delivered else 0)

    async def _make(self, jetstream: JetStreamContext) -> ConsumerInfo:
        try:
            await jetstream.stream_info(self._stream)
        except NotFoundError:
            await replicated(self._address, partial(self._make_stream, jetstream))
        return await jetstream.add_consumer(
            self._stream,
            durable_name=_CONSUMER,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=5,
            max_ack_pending=-1,
            max_waiting=MAX_MESSAGES,
        )

    async def _make_stream(self, jetstream: JetStreamContext, replicas: int) -> None:
        await jetstream.add_stream(
            name=self._stream,
            subjects=[self.requests],
            retention=RetentionPolicy.WORK_QUEUE,
            storage=StorageType.MEMORY,
            discard=DiscardPolicy.NEW,  # The default would drop the oldest requests, and tell nobody.
            max_msgs=MAX_MESSAGES,
            max_bytes=MAX_BYTES,
            max_age=MAX_AGE_SECONDS,
            num_replicas=replicas,
        )
