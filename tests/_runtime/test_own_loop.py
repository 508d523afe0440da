import asyncio
import threading

from ultra_asgi._runtime.own_loop import in_own_thread


async def test_the_work_goes_on_while_this_loop_is_blocked_and_ends_with_its_task():
    has_run, has_ended = threading.Event(), threading.Event()

    async def work():
        try:
            await asyncio.sleep(0)
            has_run.set()
            await asyncio.Future()
        finally:
            has_ended.set()

    task = asyncio.create_task(in_own_thread(work))
    await asyncio.sleep(0)
    assert has_run.wait(30)
    task.cancel()
    await asyncio.wait([task])
    assert has_ended.is_set()
