"""Run a coroutine on an event loop of its own, which goes on while a step blocks the main one.

Leases and signs of life depend on it. Without it, a step that blocks for longer than a lease has its message run twice.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from threading import Thread
from typing import Any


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
