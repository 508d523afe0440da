"""Run a pipeline for each message of one queue: retries, dead letters, de-duplication and order, for every broker."""

import asyncio
import logging
import time
from contextlib import suppress
from hashlib import sha256
from time import monotonic
from typing import Any

import msgspec

from ultra_asgi._runtime.threads import Leftover, leftovers
from ultra_asgi.connectors.brokers.contract import BrokerError, Claim, Delivery
from ultra_asgi.connectors.brokers.documents import new_id, to_document
from ultra_asgi.document import Context
from ultra_asgi.errors import HTTPError, PipelineError, root_cause
from ultra_asgi.expressions import Expression, hash_key, tidy
from ultra_asgi.messaging.dead_letters import DeadLetter
from ultra_asgi.messaging.handlers import Consuming, Handlers
from ultra_asgi.messaging.holding import Holding
from ultra_asgi.messaging.jobs import Job, resume
from ultra_asgi.messaging.process import in_own_thread
from ultra_asgi.messaging.schedule import Schedule
from ultra_asgi.observe.counts import tally_for
from ultra_asgi.steps.queues import Source

MAX_DELAY = 600.0
DRAIN_HORIZON = 20.0
"""A drain waits for the retries that are due within this many seconds."""
READ_AHEAD_SECONDS = 0.1
MAX_READ_AHEAD = 2000
MAX_IN_LINE = 1000
MAX_PARKED = 10_000
MAX_HELD_BYTES = 64 << 20
BUSY_PAUSE = 0.05
MAX_BUSY_CHECKS = 2000
"""How often in a second, at most, messages ask again for keys that others hold."""

logger = logging.getLogger("ultra_asgi")


class Consumer:
    def __init__(self, pipeline: Consuming, step: str, source: Source) -> None:
        self.step = step
        self._secrets = pipeline.secrets
        self.queue = source.queue
        self.finished = self.duplicates = self.retries = self.dead = 0
        self._settings = settings = source.settings
        self._params = pipeline.params
        self._content_type = settings.content_type if settings.body == "parsed" else None
        self._is_keyed = settings.order_key is not None or settings.dedupe_key is not None
        self._progress = asyncio.Event()
        self._holding = Holding(source, self._progress.set)
        self._schedule = Schedule(self._work, settings.max_in_flight, self._progress.set)
        self._retries_due: dict[str, float] = {}
        """For each key whose message waits for a retry, when that is."""
        self._read_ahead = 0
        self._mean_size = 1.0
        self._measured = (monotonic(), 0)
        self._tally = tally_for(pipeline.name, self)
        self._handlers = Handlers(pipeline, step, self.queue, self._tally)
        for name in ("retries", "dead_letters"):  # An alert on the first one needs the zero before it.
            self._tally.add(name, self.queue, count=0)

    @property
    def in_flight(self) -> int:
        return len(self._schedule.workers)

    @property
    def queued(self) -> int:
        return len(self._schedule.ready) + self._schedule.in_line

    async def open(self) -> None:
        await self._holding.open()

    async def aclose(self) -> None:
        await self._holding.aclose()

    def stop(self) -> None:
        """Make `run` return once the runs that have begun have ended."""
        self._schedule.stopped = True
        self._holding.stop_insisting()
        self._progress.set()

    async def run(self, drain: bool = False) -> None:
        """Consume until `stop`, or with `drain` until nothing is left or due. Cancelling it cancels the runs."""
        leases = asyncio.create_task(in_own_thread(self._holding.keep_leases))
        try:
            await self._take_until_stopped(drain)
            self.stop()
            with suppress(BrokerError):
                self._admit(await self._holding.queue.stop_taking())
            await self._schedule.stop()
        finally:
            self.stop()
            for task in (tasks := [leases, *self._schedule.workers]):
                task.cancel()
            await asyncio.wait(tasks)
        await self._holding.give_back()

    async def _take_until_stopped(self, drain: bool) -> None:
        holding = self._holding
        while not self._schedule.stopped:
            self._progress.clear()
            if not (room := self._room()):
                await self._progress.wait()
                continue
            try:
                if taken := await holding.queue.take(room, 0.02 if drain else 0.25):
                    self._admit(taken)
                elif drain and await self._is_drained():
                    return
            except BrokerError as error:
                holding.report(error)
                await asyncio.sleep(0.25)

    def _room(self) -> int:
        """Say how many to take: enough to fill the free slots, and as many more as will be done in a moment."""
        schedule, holding, (since, before) = self._schedule, self._holding, self._measured
        if (elapsed := monotonic() - since) > READ_AHEAD_SECONDS / 20:
            ended = self.finished + self.duplicates + self.dead
            rate = (ended - before) / elapsed
            self._read_ahead = min(int(rate * READ_AHEAD_SECONDS), 4 * (ended - before), MAX_READ_AHEAD)
            self._measured = (monotonic(), ended)
        if schedule.in_line >= MAX_IN_LINE or len(schedule.parked) >= MAX_PARKED or holding.size >= MAX_HELD_BYTES:
            return 0
        room = self._settings.max_in_flight + self._read_ahead - schedule.load
        if room <= self._read_ahead // 2 or len(holding.done) > MAX_READ_AHEAD:
            return 0
        return min(room, 1 + int((MAX_HELD_BYTES - holding.size) / self._mean_size))

    async def _is_drained(self) -> bool:
        if self._holding.done or not self._schedule.is_idle_for(DRAIN_HORIZON):
            return False
        mine = sum(not job.delivery.lost for job in self._holding.jobs.values())
        if await self._holding.queue.length() > mine or not self._schedule.is_idle_for(DRAIN_HORIZON):
            return False
        if mine:
            logger.warning("queue %s: %d messages are left, waiting for a later retry", self.queue, mine)
        return True

    def _admit(self, taken: list[Delivery]) -> None:
        jobs, add, size = self._holding.jobs, self._schedule.add, 0
        for delivery in taken:
            if delivery.serial in jobs:  # Its lease ran out while we still have it.
                continue
            is_new = not delivery.returned and delivery.note is None
            jobs[delivery.serial] = job = Job(delivery) if is_new else resume(delivery, self._settings.attempts)
            size += len(delivery.body)
            if self._is_keyed and job.death is None:
                self._find_keys(job)
            add(job)
        self._holding.size += size
        self._mean_size = 1 + size / max(1, len(taken))
        self._schedule.dispatch()

    def _find_keys(self, job: Job) -> None:
        try:
            document = to_document(job.delivery, 1, self._content_type)
            order, once = (self._key(each, document) for each in (self._settings.order_key, self._settings.dedupe_key))
            job.line = None if order is None else hash_key(order)
            if once is not None:
                text = msgspec.json.encode(tidy(once) if isinstance(once, float) else once, order="sorted")
                job.claim = Claim(sha256(text).hexdigest()[:32], new_id())
        except Exception as error:
            job.attempts += 1
            self._condemn(job, error)

    def _key(self, expression: Expression | None, document: dict[str, Any]) -> Any:
        """Messages without a key have nothing in common, so null and empty text are no key."""
        key = None if expression is None else expression.evaluate(document, self._params)
        return None if key == "" else key

    async def _work(self, job: Job) -> None:
        try:
            if (job.attempts or job.claim or job.delivery.lost) and not await self._prepare(job):
                return
            job.attempts = attempt = job.attempts + 1
            handler = self._handlers.pick(attempt >= self._settings.attempts)
            threads: list[Leftover] = []
            leftovers.set(threads)
            failure = None
            try:
                document = to_document(job.delivery, attempt, self._content_type)
                if handler.takes_context:
                    context = Context(self._params, None, None, job.delivery.body, job.delivery.id, attempt)
                    result = handler.call(document, context)
                else:
                    result = handler.call(document)
                if handler.mode == "async":
                    await result
            except (KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:
                if self._schedule.stopped and (task := asyncio.current_task()) and task.cancelling():
                    raise
                failure = error
            if threads:
                await asyncio.wait([asyncio.wrap_future(each) for each in threads])
            if failure is not None:
                await self._fail(job, failure)
                return
            if job.claim:
                await self._holding.end_claim(job.claim, finished=True)
            self.finished += 1
            self._tally.messages += 1
            self._end(job)
        except BrokerError as error:  # Only a consumer that is stopping gives up on its broker.
            logger.warning("queue %s: %s; message %r will come again", self.queue, error, job.delivery.id)

    async def _prepare(self, job: Job) -> bool:
        """Do what must be on record before an attempt, and say whether to make it now."""
        holding = self._holding
        if job.death is not None and not job.delivery.lost:
            await self._bury(job, job.death)
            return False
        if job.claim and not job.delivery.lost and not await self._claim(job, job.claim):
            return False
        if job.attempts and not job.delivery.lost:
            if job.alone:
                await holding.acks_sent()
            await holding.note(job, "alone" if job.alone else "running")
        if job.delivery.lost:
            await holding.end_claim(job.claim, finished=False)
            self._end(job)
        return not job.delivery.lost

    async def _claim(self, job: Job, claim: Claim) -> bool:
        """Say whether the job has its key. If not, it waits for the key's holder, or has ended as a duplicate."""
        if (verdict := await self._holding.claim(claim)) == "busy":
            pause = BUSY_PAUSE + len(self._schedule.parked) / MAX_BUSY_CHECKS
            self._schedule.park(job, pause + max(0, self._retries_due.get(claim.key, 0) - time.time()))
            return False
        self._retries_due.pop(claim.key, None)
        if verdict == "finished":
            self.duplicates += 1
            self._end(job)
        return verdict == "held"

    async def _fail(self, job: Job, error: BaseException) -> None:
        settings, cause = self._settings, root_cause(error)
        job.alone = False
        if job.attempts >= settings.attempts or (isinstance(cause, HTTPError) and cause.is_refusal):
            await self._bury(job, self._condemn(job, error), None if isinstance(cause, HTTPError) else cause)
            return
        growth = settings.backoff ** min(job.attempts - 1, 100)
        delay = min(settings.delay * growth, max(settings.delay, MAX_DELAY))
        job.due = time.time() + delay
        self.retries += 1
        self._tally.add("retries", self.queue)
        text = "queue %s: message %r failed attempt %d of %d, and is due again in %g s: %s"
        logger.warning(text, self.queue, job.delivery.id, job.attempts, settings.attempts, delay, error)
        await self._holding.note(job, "waiting")
        if job.claim and not job.delivery.lost:
            self._retries_due[job.claim.key] = job.due
        self._schedule.park(job, 0 if job.delivery.lost else delay)

    def _condemn(self, job: Job, error: BaseException) -> DeadLetter:
        cause = root_cause(error)
        step = error.step if isinstance(error, PipelineError) else self.step
        job.death = DeadLetter.of(
            job.delivery, job.attempts, step, type(cause).__name__, self._secrets.hide(str(cause))
        )
        return job.death

    async def _bury(self, job: Job, letter: DeadLetter, cause: BaseException | None = None) -> None:
        record = letter.record
        await self._holding.bury(letter)
        self.dead += 1
        self._tally.add("dead_letters", self.queue)
        text = "queue %s: message %r is now dead letter %s: %s"
        reason = ": ".join(filter(None, (record.step, record.type, record.error)))
        logger.error(text, self.queue, record.message_id, record.id, reason, exc_info=cause)
        await self._holding.end_claim(job.claim, finished=False)
        self._end(job)

    def _end(self, job: Job) -> None:
        self._holding.ack(job.delivery)
        self._schedule.finish(job)
