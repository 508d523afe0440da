"""The workers that a front believes to be alive."""

from ultra_asgi.messaging.feed.frames import SILENT_TICKS, Present

PROBE_TICKS = 3
"""After this many without a word, the server is asked whether the worker is still connected."""
RECONNECT_TICKS = 8
"""How much longer workers get when the front was cut off too, since they may be on their way back."""


class Member:
    __slots__ = ("answered", "heard", "said", "seen")

    def __init__(self, said: Present, roll: int) -> None:
        self.said = said
        self.heard = self.seen = roll
        """When it last answered, and when it was last known to live."""
        self.answered = roll


class Roster:
    def __init__(self) -> None:
        self.roll = 0
        self.members: dict[str, Member] = {}
        self.slots = 0
        self.profile: Present | None = None
        """The settings of the worker that joined last."""

    @property
    def answered(self) -> int:
        """The latest roll call that every worker has answered, but for those that are blocked."""
        blocked = self.blocked()
        return min((each.answered for worker, each in self.members.items() if worker not in blocked), default=self.roll)

    def enter(self, worker: str, said: Present) -> bool:
        """Note an answer, and say whether the worker is new."""
        known = self.members.get(worker)
        if known is None:
            self.members[worker], self.profile = Member(said, self.roll), said
            self.slots += said.slots
        else:
            self.slots += said.slots - known.said.slots
            known.said, known.answered = said, max(known.answered, said.roll)
            known.heard = known.seen = self.roll
        return known is None

    def remove(self, worker: str) -> None:
        if member := self.members.pop(worker, None):
            self.slots -= member.said.slots

    def silent(self, ticks: int = SILENT_TICKS) -> list[str]:
        return [worker for worker, each in self.members.items() if self.roll - each.seen > ticks]

    def vouch_for(self, worker: str) -> None:
        if member := self.members.get(worker):
            member.seen = self.roll

    def blocked(self) -> set[str]:
        """Give those that live, but have answered nothing for as long as makes others count as gone."""
        return {worker for worker, each in self.members.items() if self.roll - each.heard > SILENT_TICKS}

    def forgive(self) -> None:
        for each in self.members.values():
            each.heard = each.seen = self.roll + RECONNECT_TICKS
