"""A message's way through its attempts, and the note by which the next consumer can carry on.

A first attempt is not noted, which keeps the usual path free of writes. Every later one is noted before it starts.
So a message that comes back says whether it was running when its consumer died, and only then is it to blame.
"""

from collections.abc import Hashable
from typing import Literal

import msgspec

from ultra_asgi.connectors.brokers.contract import Claim, Delivery
from ultra_asgi.messaging.dead_letters import DeadLetter

State = Literal["waiting", "running", "alone"]


class Note(msgspec.Struct, omit_defaults=True):
    """Later releases must read this, and may only add fields."""

    attempts: int
    state: str = "waiting"
    due: float = 0.0


class Job(msgspec.Struct, eq=False, gc=False):
    delivery: Delivery
    attempts: int = 0
    """How many have begun."""
    due: float = 0.0
    """On the wall clock, since another process may read it."""
    alone: bool = False
    """Whether its next attempt must have the process to itself, to show whether it is what kills it."""
    death: DeadLetter | None = None
    line: Hashable = None
    claim: Claim | None = None

    def write_note(self, state: State) -> Delivery:
        """Note that it waits, or that its next attempt begins."""
        attempts = self.attempts + (state != "waiting")
        self.delivery.note = msgspec.json.encode(Note(attempts, state, self.due)).decode()
        return self.delivery


def resume(delivery: Delivery, allowed: int) -> Job:
    """Carry on where the message's last holder left off. It has `allowed` attempts in all."""
    note = _read(delivery.note)
    if note is None:
        return Job(delivery, attempts=1, alone=allowed <= 2)
    if note.state == "waiting":
        return Job(delivery, note.attempts, note.due)
    if not delivery.returned:  # It reached us instead of the consumer that was about to run it.
        return Job(delivery, note.attempts - 1, alone=note.state == "alone")
    job = Job(delivery, note.attempts, alone=True)
    if note.state == "alone" and note.attempts >= allowed:
        reason = "the consumer's process ended, or lost its lease, while it ran this message"
        job.alone, job.death = False, DeadLetter.of(delivery, note.attempts, None, "ProcessDied", reason)
    return job


def _read(note: str | None) -> Note | None:
    try:
        return msgspec.json.decode(note or "", type=Note)
    except (msgspec.DecodeError, TypeError):
        return None
