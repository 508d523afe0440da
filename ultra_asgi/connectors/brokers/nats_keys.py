"""De-duplication keys in a NATS key-value bucket."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from nats.aio.client import Client
from nats.js.errors import KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from ultra_asgi.connectors.brokers.contract import Claim, Keys, Verdict
from ultra_asgi.connectors.brokers.nats_connection import bucket, connect, disconnect, look_up, plain_name


class NatsKeys(Keys[tuple[Client, KeyValue]]):
    """A key's value is "EXPIRY HOLDER", without the holder once it is finished. It changes only by compare-and-set."""

    async def _connect(self, closing: AsyncExitStack) -> tuple[Client, KeyValue]:
        closing.push_async_callback(disconnect, client := await connect(self.address))
        name, seconds = f"ultra-keys-{plain_name(self.name)}", max(self.lease, self.retention, 1)
        return client, await bucket(client, self.address, name, seconds)

    def _is_open(self, connection: tuple[Client, KeyValue]) -> bool:
        return connection[0].is_connected

    async def claim(self, claims: Sequence[Claim]) -> list[Verdict]:
        async with self._connection() as (_, keys):
            return await asyncio.gather(*[self._hold(keys, each, self.lease) for each in claims])

    async def finish(self, claims: Sequence[Claim]) -> None:
        async with self._connection() as (_, keys):
            await asyncio.gather(*[keys.put(each.key, b"%f " % (time.time() + self.retention)) for each in claims])

    async def drop(self, claims: Sequence[Claim]) -> None:
        async with self._connection() as (_, keys):
            await asyncio.gather(*[self._hold(keys, each, -self.lease) for each in claims])

    @staticmethod
    async def _hold(keys: KeyValue, claim: Claim, seconds: float) -> Verdict:
        value = f"{time.time() + seconds:f} {claim.holder}".encode()
        with suppress(KeyWrongLastSequenceError):
            await keys.update(claim.key, value, 0)  # Most keys are new.
            return "held"
        found, revision = await look_up(keys, claim.key)
        expires, _, holder = found.partition(" ")
        if holder != claim.holder and float(expires or 0) > time.time():
            return "busy" if holder else "finished"
        with suppress(KeyWrongLastSequenceError):
            await keys.update(claim.key, value, revision)
            return "held"
        return "busy"
