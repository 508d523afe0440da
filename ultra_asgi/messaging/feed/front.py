"""A front's side of the feed: queue each request, and account for it until it is answered."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic

import msgspec
from nats.aio.msg import Msg

from ultra_asgi.connectors.brokers.address import Address
from ultra_asgi.connectors.brokers.nats_connection import UNANSWERED
from ultra_asgi.errors import HTTPError
from ultra_asgi.http.problems import unavailable
from ultra_asgi.messaging.feed.backlog import Position
from ultra_asgi.messaging.feed.call import Call
from ultra_asgi.messaging.feed.frames import (
    FRONTS,
    SILENT_TICKS,
    TICK,
    WORKERS,
    Blocked,
    Frame,
    JobFrame,
    Leaving,
    Present,
    Reply,
    RollCall,
    Stop,
    encode,
    shared_time,
)
from ultra_asgi.messaging.feed.line import Line
from ultra_asgi.messaging.feed.roster import PROBE_TICKS, Roster

logger = logging.getLogger("ultra_asgi")

PATIENCE = 10.0
"""Seconds for which requests wait for the server to return, or for a worker to replace the last one."""
UNREACHABLE = "the feed cannot be reached"
NO_WORKER = "no worker is serving this task"
_FULL = 10077


class _Refusal(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Receipt(msgspec.Struct, gc=False):
    seq: int = 0
    error: _Refusal | None = None


_decode_receipt = msgspec.json.Decoder(_Receipt).decode


class Front(Line):
    def __init__(self, address: Address, name: str) -> None:
        super().__init__(address, name, FRONTS)
        self.roster = Roster()
        self.calls: dict[int, Call] = {}
        self.newest = 0
        self._receipts = f"{self.backlog.prefix}.stored.{self.id}."
        self._absences = f"{self.backlog.prefix}.absent.{self.id}."
        self._position = Position(None, 0)
        self._auditing: asyncio.Task[None] | None = None
        self._has_called_roll = asyncio.Event()
        self._up_at = self._staffed_at = monotonic()
        self._last_word = 0

    @classmethod
    @asynccontextmanager
    async def opened(cls, address: Address, name: str) -> AsyncIterator["Front"]:
        front = cls(address, name)
        front._position = await front.connect()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(SILENT_TICKS * TICK):
                    await front._has_called_roll.wait()
            yield front
        finally:
            for call in front.calls.values():
                call.fail(unavailable("the task is closing"))
            front.post(WORKERS, RollCall(front.roster.roll, shared_time(monotonic()), front.newest, []))
            await front.aclose()

    def admit(self) -> None:
        """Refuse a request that nobody is there to take."""
        if not self.is_up and monotonic() - self._up_at > PATIENCE:
            raise unavailable(UNREACHABLE)
        if not self.roster.slots:
            raise unavailable(NO_WORKER)

    def submit(self, call: Call) -> None:
        self.newest = call.request.number = self.newest + 1
        self.calls[self.newest] = call
        self._send(call)

    def finish(self, call: Call) -> None:
        if self.calls.pop(call.request.number, None):
            call.close()

    def _send(self, call: Call) -> None:
        call.accounted = call.sent_at = self.roster.roll
        call.stored = call.missed = None
        call.request.deadline = shared_time(call.context.deadline or 0)
        call.is_sent, call.queue = self.is_up, self._position.created
        if len(data := encode(call.request)) > self.max_payload:
            call.fail(HTTPError(431, "the request's headers are larger than the feed can carry"))
        elif self.is_up:
            self.publish(self.backlog.requests, data, f"{self._receipts}{call.request.number}")

    async def on_connect(self) -> None:
        await self.client.subscribe(self._receipts + "*", cb=self._on_receipt)
        await self.client.subscribe(self._absences + "*", cb=self._on_absence)
        self.roster.forgive()

    async def _on_receipt(self, message: Msg) -> None:
        if (call := self.calls.get(int(message.subject[len(self._receipts) :]))) is None:
            return
        if not message.data:  # There is no queue. The next audit makes one.
            call.is_sent = False
        elif (receipt := _decode_receipt(message.data)).error is None:
            call.stored = receipt.seq
        elif receipt.error.err_code == _FULL and not call.was_taken:
            call.fail(unavailable("too many requests are waiting for a worker"))
        else:
            logger.info("feed %s: the queue refused a request: %s", self.name, receipt.error.description)
            call.is_sent = False

    async def _on_absence(self, message: Msg) -> None:
        """The server says that nobody listens where a probe went."""
        worker = message.subject.removeprefix(self._absences)
        if worker == WORKERS:
            self._has_called_roll.set()
        elif worker in self.roster.silent(PROBE_TICKS):
            self._part_with(worker, "has gone")

    def on_frames(self, sender: str, frames: list[Frame]) -> None:
        roll = self._last_word = self.roster.roll
        for frame in frames:
            if isinstance(frame, JobFrame):
                if (call := self.calls.get(frame.number)) is not None:
                    call.accounted, call.missed = roll, None
                    call.hear(sender, frame)
                elif type(frame) is not Reply or frame.body is None:
                    self.post(sender, Stop(frame.number, frame.job))
            elif isinstance(frame, Present):
                if self.roster.enter(sender, frame):
                    self.post(sender, self._roll_call())
                self._has_called_roll.set()
            elif isinstance(frame, Blocked):
                self.roster.vouch_for(sender)
            elif isinstance(frame, Leaving):
                self._part_with(sender, None)

    def on_tick(self) -> None:
        now, roster = monotonic(), self.roster
        for call in list(self.calls.values()):
            self._check_time(call, now)
        if not self.is_up:
            self._staffed_at = now
            return
        self._up_at = now
        roster.roll += 1
        self.post(WORKERS, self._roll_call())
        for worker in roster.silent():
            self._part_with(worker, "does not answer")
        if blocked := roster.blocked():
            self._work_around(blocked)
        for worker in roster.silent(PROBE_TICKS) if self._has_called_roll.is_set() else [WORKERS]:
            self.publish(self.subject(worker), encode((self.id, [])), self._absences + worker)
        if roster.slots:
            self._staffed_at = now
        doubts = [call for call in self.calls.values() if call.accounted < roster.roll - 1 or not call.is_sent]
        if doubts and (self._auditing is None or self._auditing.done()):
            self._auditing = self.begin(self._audit(doubts))

    def _roll_call(self) -> RollCall:
        return RollCall(self.roster.roll, shared_time(monotonic()), self.newest, list(self.calls))

    def _check_time(self, call: Call, now: float) -> None:
        deadline = call.context.deadline or now
        if now > deadline + PATIENCE:  # Its stream was never read.
            call.fail(unavailable("the response was abandoned"))
            self.finish(call)
        elif call.link is not None:
            call.link.tick()
        elif not self.is_up and not call.is_sent and (now > self._up_at + PATIENCE or now > deadline - 2 * TICK):
            call.fail(unavailable(UNREACHABLE))
        elif call.holder is None and now > self._staffed_at + PATIENCE:
            call.fail(unavailable(NO_WORKER))

    def _part_with(self, worker: str, fault: str | None) -> None:
        if fault:
            logger.warning("feed %s: worker %s %s", self.name, worker, fault)
        self.roster.remove(worker)
        for call in self.calls.values():
            if call.holder == worker and call.lose():
                self._send(call)

    def _work_around(self, blocked: set[str]) -> None:
        """Wait for what these workers were told to start, and let others try the rest."""
        for call in self.calls.values():
            if call.holder in blocked and call.owner is not None:
                call.accounted, call.missed = self.roster.roll, None
            elif call.holder in blocked and call.lose():
                self._send(call)

    async def _audit(self, doubts: list[Call]) -> None:
        """Find each of `doubts` in the queue. One that is not there is lost, once every worker has denied it."""
        try:
            self._position = position = await self.backlog.position(self.client)
        except UNANSWERED:
            return
        roster = self.roster
        for call in doubts:
            if call.request.number not in self.calls:
                continue
            if not call.is_sent and call.holder is None:
                self._send(call)
            elif call.accounted >= roster.roll - 1:
                continue
            elif call.holder is None and call.queue == position.created and (call.stored or 0) > position.delivered:
                call.accounted, call.missed = roster.roll, None
                if not (roster.slots or call.was_taken) and call.sent_at >= self._last_word:
                    call.fail(unavailable(NO_WORKER))  # It came before that was known.
            elif call.missed is None:
                call.missed = roster.roll
            elif roster.answered >= call.missed + 2 and call.lose():
                self._send(call)
