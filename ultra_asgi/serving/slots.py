"""How many requests run and how many wait, across any threads and loops that serve one task."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from time import monotonic

from ultra_asgi._runtime.threads import Leftover, wake
from ultra_asgi.http.problems import OVERLOADED, unavailable
from ultra_asgi.serving.budget import Budget

Waiter = Callable[[], None]


class Slots:
    """Take a slot with `free.pop()`, which is atomic and needs no lock; where that fails, wait for one.

    The path of a small request also writes out `release`, to save the call.
    """

    def __init__(self, size: int, max_queued: int) -> None:
        self.free: list[None] = [None] * size
        self.waiting: OrderedDict[Waiter, None] = OrderedDict()
        self.arriving: set[object] = set()
        """The requests that had to wait before they got a slot, until their runs end. Shutdown waits for them too."""
        self.streams = Budget(max(1, size // 2))
        """Places for runs that begin before their body has come, so that slow uploads never hold every slot."""
        self._size = size
        self._max_queued = max_queued
        self._lock = threading.Lock()

    @property
    def in_flight(self) -> int:
        return self._size - len(self.free)

    @property
    def queued(self) -> int:
        return len(self.waiting)

    def release(self) -> None:
        self.free.append(None)
        if self.waiting:
            self.hand_over()

    def check_room(self) -> None:
        """Refuse a request that could not even wait."""
        if len(self.waiting) >= self._max_queued + len(self.free):
            raise unavailable(OVERLOADED)

    async def wait(self) -> None:
        """Wait in line for a slot. The caller's timeout cancels this."""
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        waiter = self._join(partial(wake, woken))
        try:
            await woken
        except BaseException:
            if self._leave(waiter):
                self.release()
            raise

    def block(self, deadline: float) -> bool:
        """As `wait`, for a thread. Say whether a slot came before `deadline`."""
        woken = threading.Event()
        waiter = self._join(woken.set)
        woken.wait(min(deadline - monotonic(), threading.TIMEOUT_MAX))
        return self._leave(waiter)

    def _join(self, waiter: Waiter) -> Waiter:
        with self._lock:
            self.check_room()
            self.waiting[waiter] = None
        self.hand_over()  # Another thread may have released a slot just before this one joined.
        return waiter

    def _leave(self, waiter: Waiter) -> bool:
        """Say whether `waiter` was given a slot."""
        with self._lock:
            return self.waiting.pop(waiter, True) is True

    def hand_over(self) -> None:
        with self._lock:
            while self.waiting:
                try:
                    self.free.pop()
                except IndexError:
                    return
                self.waiting.popitem(last=False)[0]()


def call_after(leftovers: list[Leftover], release: Callable[[], None]) -> None:
    """Call `release` once all that a run left behind has ended, including what that leaves in its turn."""
    while leftovers:
        work = leftovers.pop()
        if not work.done():
            work.add_done_callback(lambda _: call_after(leftovers, release))
            return
    release()
