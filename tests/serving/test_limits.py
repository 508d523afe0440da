import asyncio
import contextlib
import threading

import pytest

from tests.serving.direct import asgi, parts
from ultra_asgi import Binary, UltraTask


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


def gated(**settings):
    gate, order = asyncio.Event(), []

    async def wait(doc):
        order.append(doc["path_info"])
        await gate.wait()
        return {}

    return UltraTask(wait, **settings), gate, order


async def test_requests_wait_in_order_and_the_rest_are_refused_unread():
    task, gate, order = gated(max_in_flight=1, max_queued=2)
    bodies = [parts(b"x") for _ in range(3)]
    requests = [asyncio.create_task(asgi(task, body, path=f"/{n}")) for n, body in enumerate(bodies)]
    await until(lambda: task.stats.queued == 2)
    unread = parts(b"x")
    assert ((await asgi(task, unread)).status, len(unread)) == (503, 2)
    gate.set()
    assert [answer.status for answer in await asyncio.gather(*requests)] == [200] * 3
    assert (order, task.stats) == (["/0", "/1", "/2"], (0, 0, 0))


async def test_a_cancelled_request_frees_its_place():
    task, _, _ = gated(max_in_flight=1)
    requests = [asyncio.create_task(asgi(task)) for _ in range(3)]
    await until(lambda: task.stats.queued == 2)
    for request in requests:
        request.cancel()
    await asyncio.wait(requests)
    assert all(request.cancelled() for request in requests)
    assert task.stats == (0, 0, 0)


async def test_a_thread_keeps_its_slot_and_waiting_counts_toward_the_timeout():
    release, calls = threading.Event(), []
    task = UltraTask(lambda doc: calls.append(1) or release.wait(30), timeout=0.05, max_in_flight=1)
    assert [(await asgi(task)).status for _ in range(2)] == [504, 504]
    assert (task.stats.in_flight, calls) == (1, [1])
    release.set()
    await until(lambda: task.stats.in_flight == 0)


@pytest.mark.parametrize("view", ["document", "binary"])
async def test_a_stalled_upload_times_out(view):
    task = UltraTask(lambda given: len(list(given)), view=view, timeout=0.05)
    assert (await asgi(task, parts(b"x")[:1])).status == 504
    await until(lambda: task.stats.in_flight == 0)


async def test_a_swallowed_cancellation_is_still_a_timeout():
    async def stubborn(doc):
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            return {"late": True}

    assert (await asgi(UltraTask(stubborn, timeout=0.01))).status == 504
    assert asyncio.current_task().cancelling() == 0


async def test_a_run_that_ignores_its_cancellation_is_cancelled_again():
    async def deaf(doc):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    assert (await asgi(UltraTask(deaf, timeout=0.01))).status == 504
    assert asyncio.current_task().cancelling() == 0


async def test_a_runs_own_timeout_is_its_own():
    async def careful(doc):
        try:
            async with asyncio.timeout(0.01):
                await asyncio.Future()
        except TimeoutError:
            return {"degraded": True}

    assert (await asgi(UltraTask(careful))).json() == {"degraded": True}


async def test_a_stream_that_never_waits_cannot_hold_the_loop():
    async def nothing():
        while True:
            yield b""

    assert (await asgi(UltraTask(lambda doc: Binary({}, nothing()), timeout=0.05))).status == 504


async def test_an_unsendable_stream_is_closed(tmp_path):
    with (tmp_path / "file").open("wb+") as file:
        assert (await asgi(UltraTask(lambda doc: Binary({"status": 0}, file)))).status == 500
        assert file.closed
