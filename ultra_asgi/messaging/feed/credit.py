"""How many requests a worker has asked the queue for, and has not yet been sent."""

from collections import deque

from ultra_asgi.messaging.feed.frames import TICK

PULL_SECONDS = 1.0
"""How long a pull stands, and so for how long a worker that has frozen is still sent requests."""


class Credit:
    def __init__(self) -> None:
        self.standing = 0
        self._is_refused = False
        self._asked = deque([0], maxlen=int(PULL_SECONDS / TICK) + 2)

    def pull(self, free: int) -> bytes | None:
        """Give the pull that brings the credit up to `free` slots, once half of it is used."""
        if self._is_refused or free <= 0 or self.standing > free // 2:
            return None
        batch, self.standing = free - self.standing, free
        self._asked[-1] += batch
        return b'{"batch":%d,"expires":%d}' % (batch, PULL_SECONDS * 1e9)

    def spend(self, count: int = 1) -> None:
        self.standing = self.standing - count if self.standing > count else 0

    def refuse(self) -> None:
        """The queue is missing or has moved. Ask again at the next tick."""
        self.standing, self._is_refused = 0, True

    def tick(self) -> None:
        """Write off pulls that must have lapsed. A server that lost them never says so."""
        self._asked.append(0)
        self.standing, self._is_refused = min(self.standing, sum(self._asked)), False
