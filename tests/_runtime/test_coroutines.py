import asyncio
import gc
from contextlib import asynccontextmanager

import pytest

from ultra_asgi._runtime.coroutines import at_once, resume
from ultra_asgi._runtime.resources import Resource


def test_a_coroutine_that_never_waits_needs_no_loop():
    async def add():
        return 2

    assert at_once(add()) == 2
    with pytest.raises(RuntimeError, match="tried to wait"):
        at_once(asyncio.sleep(0))


@pytest.mark.parametrize("cancels", [False, True])
async def test_a_coroutine_goes_on_after_a_first_step_by_hand(cancels):
    released, begun = asyncio.Event(), asyncio.Event()

    async def work():
        try:
            return await released.wait()
        except asyncio.CancelledError:
            return "cancelled"

    async def drive():
        running = work()
        begun.set()
        return await resume(running, running.send(None))

    task = asyncio.create_task(drive())
    await begun.wait()
    task.cancel() if cancels else released.set()
    assert await task == ("cancelled" if cancels else True)


def test_a_loop_that_ends_closes_a_resource_once_and_without_an_error():
    events = []

    @asynccontextmanager
    async def opener():
        yield "pool"
        await asyncio.sleep(0)
        events.append("closed")

    resource = Resource(opener)
    assert asyncio.run(resource.get()) == "pool"
    assert events == ["closed"]


async def test_a_resource_that_is_dropped_closes_on_its_loop():
    closed = asyncio.Event()

    @asynccontextmanager
    async def opener():
        yield "pool"
        await asyncio.sleep(0)
        closed.set()

    await Resource(opener).get()
    gc.collect()
    await asyncio.wait_for(closed.wait(), 30)
