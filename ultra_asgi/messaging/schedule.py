"""Decide which held message runs when: within the limit, in order by key, after its delay, or alone."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Hashable
from contextvars import copy_context
from time import monotonic
from types import coroutine
from typing import Any

from ultra_asgi.messaging.jobs import Job

TURN = 0.002
"""Seconds for which runs that never wait may keep the event loop."""

Work = Coroutine[Any, Any, None]


class Schedule:
    """Calls `work` for each job, which must then `park` the job or `finish` it.

    A task costs more than most runs do, so one task does job after job, and another starts only when that one waits.
    """

    def __init__(self, work: Callable[[Job], Work], limit: int, on_progress: Callable[[], None]) -> None:
        self._work = work
        self._limit = limit
        self._on_progress = on_progress
        self._variables = copy_context()
        self.ready: deque[Job] = deque()
        self.parked: dict[Job, asyncio.TimerHandle] = {}
        self.workers: set[asyncio.Task[None]] = set()
        self._lines: dict[Hashable, deque[Job]] = {}
        """For each key that is in use, the jobs behind its first."""
        self.in_line = 0
        self.stopped = False
        self._starting = self._exclusive = False
        self._turn_ends = 0.0

    def add(self, job: Job) -> None:
        """Call `dispatch` after adding jobs."""
        if job.line is not None:
            if job.line in self._lines:
                self._lines[job.line].append(job)
                self.in_line += 1
                return
            self._lines[job.line] = deque()
        self._make_ready(job)

    def _make_ready(self, job: Job) -> None:
        if job.due and job.due > time.time():
            self.park(job, job.due - time.time())
        else:
            self.ready.append(job)

    def park(self, job: Job, seconds: float) -> None:
        """Let `job` wait without a slot. It keeps its place in its line."""
        self.parked[job] = asyncio.get_running_loop().call_later(seconds, self._unpark, job)

    def _unpark(self, job: Job) -> None:
        del self.parked[job]
        self.ready.append(job)
        self.dispatch()

    def finish(self, job: Job) -> None:
        if job.line is None:
            return
        if line := self._lines[job.line]:
            self.in_line -= 1
            self._make_ready(line.popleft())
        else:
            del self._lines[job.line]

    @property
    def load(self) -> int:
        """How many jobs run or are ready to. A task that is starting has not taken its job yet."""
        return len(self.ready) + len(self.workers) - self._starting

    def is_idle_for(self, seconds: float) -> bool:
        horizon = asyncio.get_running_loop().time() + seconds
        return not (self.ready or self.workers or any(timer.when() <= horizon for timer in self.parked.values()))

    def dispatch(self) -> None:
        if not self.ready or self.stopped or self._starting or self._exclusive:
            return
        if len(self.workers) < (1 if self.ready[0].alone else self._limit):
            self._starting = True
            self.workers.add(asyncio.create_task(self._worker(), context=self._variables.copy()))

    async def _worker(self) -> None:
        ready, work, drive = self.ready, self._work, self._drive
        self._starting, self._turn_ends = False, monotonic() + TURN
        try:
            while ready and not self.stopped and monotonic() < self._turn_ends:
                if not ready[0].alone:
                    await drive(work(ready.popleft()))
                elif len(self.workers) == 1:
                    self._exclusive = True
                    await drive(work(ready.popleft()))
                    self._exclusive = False
                else:
                    break
        finally:
            self.workers.discard(asyncio.current_task())
            self.dispatch()
            self._on_progress()

    @coroutine
    def _drive(self, work: Work) -> Generator[Any, None, None]:
        """Await `work` with context variables of its own, as a task would."""
        run = self._variables.copy().run
        try:
            waiting = run(work.send, None)
            self.dispatch()
            while True:
                try:
                    yield waiting
                except BaseException as error:
                    waiting = run(work.throw, error)
                else:
                    self._turn_ends = monotonic() + TURN
                    waiting = run(work.send, None)
        except StopIteration:
            self._on_progress()

    async def stop(self) -> None:
        """Start nothing more, and wait for what runs. Cancelling this cancels that."""
        self.stopped = True
        try:
            await asyncio.gather(*self.workers)
        finally:
            for timer in self.parked.values():
                timer.cancel()
