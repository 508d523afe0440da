"""Cross between blocking code and the event loop.

A thread cannot be cancelled. When its caller is, the thread becomes a *leftover*, and whoever limits the run waits for
it before it gives the run's slot away.
"""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")
Leftover = Future[Any] | asyncio.Future[Any]

MAX_THREADS = 10_000  # Threads start on demand; each task's `max_in_flight` is the real bound.
MAX_READ_AHEAD = 256
READ_AHEAD_BYTES = 1 << 20
MIN_DRAIN_SECONDS = 30.0

leftovers: ContextVar[list[Leftover] | None] = ContextVar("leftovers", default=None)
_calling_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("calling_loop", default=None)


class _Process:
    """What a fork must make anew."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(MAX_THREADS, "ultra")
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.lingering: WeakSet[asyncio.Future[Any]] = WeakSet()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


def linger(work: Leftover) -> None:
    """Make the current run keep its slot until `work` is done."""
    if (pending := leftovers.get()) is not None:
        pending.append(work)
    if isinstance(work, asyncio.Future) and work.get_loop() is _process.loop:
        _process.lingering.add(work)


def background_loop() -> asyncio.AbstractEventLoop:
    """Give this process's long-lived loop, for callers that have none."""
    with _process.lock:
        if _process.loop is None:
            _process.loop = asyncio.new_event_loop()
            threading.Thread(target=_process.loop.run_forever, name="ultra-loop", daemon=True).start()
        return _process.loop


def _finish_background_work() -> None:
    """WSGI has no lifespan, so the process's exit stands in: let runs that answered early end, and close resources."""

    async def finish() -> None:
        await asyncio.gather(*_process.lingering, return_exceptions=True)
        await asyncio.get_running_loop().shutdown_asyncgens()

    if _process.loop is not None:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(finish(), _process.loop).result(MIN_DRAIN_SECONDS)


# This name is private. Unlike `atexit`, it comes before the pool of threads shuts down, which the work may still need.
threading._register_atexit(_finish_background_work)  # type: ignore[attr-defined]


def wait_for(awaitable: Awaitable[T]) -> T:
    """Block this thread on `awaitable`, which runs on the loop that started the thread, or on the background loop."""
    if asyncio._get_running_loop() is not None:
        raise RuntimeError("this would block the event loop; use `async for` or `await` here")

    async def result() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), _calling_loop.get() or background_loop()).result()


def _start(loop: asyncio.AbstractEventLoop, job: Callable[[], None]) -> Future[None]:
    variables = copy_context()
    variables.run(_calling_loop.set, loop)
    return _process.pool.submit(variables.run, job)


def wake(waiter: asyncio.Future[None]) -> None:
    """Finish `waiter` from any thread, unless it was cancelled or its loop has closed."""
    loop = waiter.get_loop()
    if loop is asyncio._get_running_loop():
        return _finish(waiter)
    try:
        loop.call_soon_threadsafe(_finish, waiter)
    except RuntimeError:
        pass


def _finish(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a worker thread, with the caller's context variables."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()
    results: list[T] = []
    errors: list[BaseException] = []

    def job() -> None:
        try:
            results.append(function(*arguments))
        except BaseException as error:
            errors.append(error)
        wake(ended)

    thread = _start(loop, job)
    try:
        await ended
    except asyncio.CancelledError:
        linger(thread)
        raise
    if errors:
        raise errors.pop()
    return results[0]


async def batches_in_thread(items: Iterable[T], earned: int = 0) -> AsyncGenerator[list[T], None]:
    """Iterate `items` in one worker thread, and give whatever is ready each time. The same thread closes them.

    The thread reads ahead only as far as the consumer has earned, so a short read makes little more than it takes.
    A consumer that means to read all can start with some `earned`.
    """
    loop = asyncio.get_running_loop()
    lock = threading.Lock()
    ready: list[T] = []
    ending: list[BaseException | None] = []
    credits: SimpleQueue[int] = SimpleQueue()
    waiter: asyncio.Future[None] | None = None
    stopped = False

    def post(into: list[Any], item: Any) -> None:
        nonlocal waiter
        with lock:
            into.append(item)
            waiting, waiter = waiter, None
        if waiting is not None:
            wake(waiting)

    def job() -> None:
        try:
            iterator = iter(items)
            try:
                credit, size = credits.get(), 0
                for item in () if stopped else iterator:
                    post(ready, item)
                    credit -= 1
                    size += len(item) if isinstance(item, bytes | bytearray | str) else 0
                    if credit <= 0 or size >= READ_AHEAD_BYTES:
                        credit, size = credits.get(), 0
                    if stopped:
                        break
            finally:
                if close := getattr(iterator, "close", None):
                    close()
        except BaseException as error:
            post(ending, error)
        else:
            post(ending, None)

    thread = _start(loop, job)
    taken = 0
    try:
        while True:
            with lock:
                batch, ready[:] = ready[:], []
                ended = bool(ending)
                waiting = waiter = None if batch or ended else loop.create_future()
            if batch:
                taken += len(batch)
                yield batch
            elif waiting is not None:
                if credits.empty():
                    credits.put(min(MAX_READ_AHEAD, 1 + taken // 32 + earned))
                await waiting
            elif ending[0] is not None:
                raise ending[0]
            else:
                return
    finally:
        stopped = True
        credits.put(0)
        if not ending:
            linger(thread)
