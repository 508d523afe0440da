"""Everything that a consumer holds on its broker, and the calls that keep it so through an outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import aclosing
from time import monotonic
from typing import Any, TypeVar

from ultra_asgi.connectors.brokers.batching import MAX_BATCH, Batcher
from ultra_asgi.connectors.brokers.contract import BrokerError, Claim, Connected, Delivery, Keys, Queue, Verdict
from ultra_asgi.connectors.brokers.registry import keys_type, queue_type
from ultra_asgi.messaging.dead_letters import DeadLetter, DeadLetters
from ultra_asgi.messaging.jobs import Job, State
from ultra_asgi.steps.queues import Source

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S", bound=Connected[Any])

GRACE = 5.0
"""Seconds for which a consumer that is stopping waits for a broker that is away."""

logger = logging.getLogger("ultra_asgi")


async def _renew(queue: Queue[Any], jobs: list[Job]) -> None:
    await queue.renew([job.delivery for job in jobs])


class Holding:
    def __init__(self, source: Source, on_progress: Callable[[], None]) -> None:
        settings, address, name, store = source
        self.queue = queue_type(address)(address, name, settings.lease, 2 * settings.max_in_flight)
        self.keys: Keys[Any] | None = None
        if store is not None:
            self.keys = keys = keys_type(store)(store, name, settings.lease, settings.retention)
            self._claims, self._finishes = self._batcher(keys.claim), self._batcher(keys.finish)
            self._drops = self._batcher(keys.drop)
        self.dead_letters = DeadLetters(self.queue)
        self.jobs: dict[Hashable, Job] = {}
        self.size = 0
        """Bytes in the bodies of `jobs`."""
        self.done: list[Delivery] = []
        """What is still to be acknowledged."""
        self.claims: set[Claim] = set()
        self._notes = self._batcher(self.queue.note)
        self._acking: asyncio.Task[None] | None = None
        self._on_progress = on_progress
        self._insists = True
        self._quiet_until = 0.0

    async def open(self) -> None:
        if self.keys is not None:
            await self.keys.__aenter__()
        await self.queue.start_taking()

    async def aclose(self) -> None:
        if self._acking is not None:
            self._acking.cancel()
        await self.queue.aclose()
        await self.dead_letters.aclose()
        if self.keys is not None:
            await self.keys.aclose()

    def report(self, error: BrokerError) -> None:
        if monotonic() > self._quiet_until:
            self._quiet_until = monotonic() + 10
            logger.warning("queue %s: %s; trying again", self.queue.name, error)

    def stop_insisting(self) -> None:
        self._insists = False

    async def _insist(self, call: Callable[[T], Awaitable[R]], argument: T) -> R:
        began, pause = monotonic(), 0.05
        while True:
            try:
                return await call(argument)
            except BrokerError as error:
                if not (self._insists or monotonic() < began + GRACE):
                    raise
                self.report(error)
            await asyncio.sleep(pause := min(2 * pause, 1))

    def _batcher(self, call: Callable[[list[T]], Awaitable[Sequence[Any] | None]]) -> Batcher[T]:
        return Batcher(lambda items: self._insist(call, items))

    async def note(self, job: Job, state: State) -> None:
        await self._notes.submit(job.write_note(state))

    async def bury(self, letter: DeadLetter) -> None:
        await self._insist(self.dead_letters.add, letter)

    async def claim(self, claim: Claim) -> Verdict:
        verdict: Verdict = await self._claims.submit(claim)
        if verdict == "held":
            self.claims.add(claim)
        return verdict

    async def end_claim(self, claim: Claim | None, finished: bool) -> None:
        if claim in self.claims:
            if finished:
                await self._finishes.submit(claim)
            self.claims.discard(claim)
            if not finished:
                await self._drops.submit(claim)

    def ack(self, delivery: Delivery) -> None:
        self.done.append(delivery)
        if self._acking is None:
            self._acking = asyncio.create_task(self._send_acks())

    async def _send_acks(self) -> None:
        try:
            while batch := self.done[: 4 * MAX_BATCH]:
                await self._insist(self.queue.ack, batch)
                del self.done[: len(batch)]
                for each in batch:
                    del self.jobs[each.serial]
                    self.size -= len(each.body)
                self._on_progress()
        except BrokerError as error:
            logger.warning("queue %s: %s; %d finished messages will come again", self.queue.name, error, len(self.done))
        finally:
            self._acking = None

    async def acks_sent(self) -> None:
        if self._acking is not None:
            await asyncio.wait([self._acking])

    async def keep_leases(self) -> None:
        """Safe in another thread: it has its own connections, and copies what is held in one step."""
        renewals = [self._every_third_lease(self.queue, _renew, self.jobs.values())]
        if self.keys is not None:
            renewals.append(self._every_third_lease(self.keys, lambda keys, claims: keys.claim(claims), self.claims))
        await asyncio.gather(*renewals)

    async def _every_third_lease(
        self, store: S, renew: Callable[[S, list[T]], Awaitable[Any]], held: Iterable[T]
    ) -> None:
        period = self.queue.lease / 3
        await asyncio.sleep(period)
        while True:
            try:
                async with aclosing(store.twin()) as twin:
                    while True:
                        if items := list(held):
                            await renew(twin, items)
                        await asyncio.sleep(period)
            except BrokerError as error:
                self.report(error)
                await asyncio.sleep(min(period, 0.5))

    async def give_back(self) -> None:
        """Free what has not ended, each with a note, so that the next consumer does not take it for a crash."""
        await self.acks_sent()
        if self.done:
            return
        try:
            if left := [job for job in self.jobs.values() if not job.delivery.lost]:
                # A message that was never started since its last crash is still under suspicion.
                notes = [job.write_note("waiting") for job in left if job.death is None and not job.alone]
                for start in range(0, len(notes), MAX_BATCH):
                    await self.queue.note(notes[start : start + MAX_BATCH])
                await self.queue.release([job.delivery for job in left])
            if self.keys is not None and self.claims:
                await self.keys.drop(list(self.claims))
        except BrokerError as error:
            logger.warning("queue %s: %s; what was held returns when its lease ends", self.queue.name, error)
