"""What a consumer's process and a worker's share: the event loop, signals, and a thread that no step can hold up."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


def run_service(main: Coroutine[Any, Any, T]) -> T:
    """Run `main` as this process's job, with the log on standard error."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ultra_asgi").setLevel(logging.INFO)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


@contextmanager
def stop_signals() -> Iterator[tuple[asyncio.Event, asyncio.Event]]:
    """Give two events: SIGTERM or SIGINT sets the first, and another sets the second."""
    loop, asked, hurried = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    def hear(*_: object) -> None:
        loop.call_soon_threadsafe(lambda: (hurried if asked.is_set() else asked).set())

    earlier = {number: signal.signal(number, hear) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield asked, hurried
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


async def obey(signals: tuple[asyncio.Event, asyncio.Event], *actions: Callable[[], None]) -> None:
    """Take one action at each of the `stop_signals`."""
    for event, action in zip(signals, actions, strict=True):
        await event.wait()
        action()


async def in_own_thread(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `work` on another event loop, which goes on while a step blocks this one. Cancelling this cancels it."""
    home, stop, ended = asyncio.get_running_loop(), Future[None](), Future[None]()

    async def until_stopped() -> None:
        waits = [task := asyncio.create_task(work()), asyncio.wrap_future(stop)]
        while not (home.is_closed() or any(each.done() for each in waits)):
            await asyncio.wait(waits, timeout=1, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()

    def run() -> None:
        try:
            asyncio.run(until_stopped())
        finally:
            ended.set_result(None)

    Thread(target=run, name="ultra-keeper", daemon=True).start()
    try:
        await asyncio.Future()
    finally:
        stop.set_result(None)
        await asyncio.shield(asyncio.wrap_future(ended))
