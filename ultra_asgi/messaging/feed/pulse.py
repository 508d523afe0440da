"""Tell the fronts that a worker lives while a step blocks its event loop."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

from ultra_asgi.connectors.brokers.contract import BrokerError
from ultra_asgi.connectors.brokers.nats_connection import UNANSWERED, connect, disconnect
from ultra_asgi.messaging.feed.frames import FRONTS, SILENT_TICKS, TICK, Blocked, encode
from ultra_asgi.messaging.feed.line import Line

logger = logging.getLogger("ultra_asgi")


class Pulse:
    """After `patience`, every request that the worker holds is past its deadline, and it is given up for frozen."""

    def __init__(self, line: Line, patience: float) -> None:
        self._line = line
        self._patience = patience
        self.beat()

    def beat(self) -> None:
        self._beaten = monotonic()

    async def keep(self) -> None:
        """For another thread. It connects only while it has something to say."""
        while True:
            await asyncio.sleep(TICK)
            if self._is_blocked():
                with suppress(BrokerError, *UNANSWERED):
                    await self._vouch()

    def _is_blocked(self) -> bool:
        return 3 * TICK < monotonic() - self._beaten < self._patience

    async def _vouch(self) -> None:
        line, since = self._line, self._beaten
        client = await connect(line.address, line.other_hosts)
        try:
            while self._is_blocked():
                await client.publish(line.subject(FRONTS), encode((line.id, [Blocked()])))
                await asyncio.sleep(TICK)
        finally:
            await disconnect(client)
        if (seconds := monotonic() - since) > SILENT_TICKS * TICK:
            logger.warning(
                "feed %s: a step blocked the event loop for %.0f s; make it a sync function", line.name, seconds
            )
