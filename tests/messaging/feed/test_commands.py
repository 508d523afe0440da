"""`ultra work`, and `ultra serve --feed`."""

import asyncio
import os
import signal
import socket
import threading

import httpx
import pytest

from tests.messaging.feed.conftest import until
from tests.support import free_port, peak_memory

pytestmark = pytest.mark.slow


async def ended(process):
    await until(lambda: process.poll() is not None, 60)
    return process.returncode


@pytest.mark.parametrize("options", [[], ["--instances", 1]], ids=["alone", "supervised"])
@pytest.mark.parametrize("stop", ["SIGTERM", "Ctrl-C"])
async def test_stopping_drains(site, options, stop):
    worker, client = await site.worker("narrow", *options), site.front()
    posts = asyncio.gather(*(client.post(f"/{key}?s=1") for key in range(4)))
    await until(lambda: len(site.runs) == 4)
    worker.terminate() if stop == "SIGTERM" else os.killpg(worker.pid, signal.SIGINT)
    assert [each.status_code for each in await posts] == [200] * 4
    assert await ended(worker) == 0
    assert (await client.post("/late")).status_code == 503
    assert "Traceback" not in site.log


async def test_a_rolling_restart_loses_and_repeats_nothing(site):
    old, client, statuses = await site.worker(), site.front(), []

    async def keep_posting(name):
        while old.poll() is None:
            statuses.append((await client.post(f"/{name}-{len(statuses)}?s=0.01")).status_code)

    posting = asyncio.gather(*map(keep_posting, range(20)))
    await site.worker()
    old.terminate()
    await posting
    assert (set(statuses), len(site.runs)) == ({200}, len(statuses))


async def test_a_second_signal_cancels(site):
    worker = await site.worker()
    post = asyncio.create_task(site.front().post("/a?s=600"))
    await until(lambda: site.runs)
    worker.terminate()
    await until(lambda: "stopping" in site.log)
    worker.terminate()
    assert ((await post).status_code, await ended(worker)) == (502, 0)


async def test_instances_end_with_their_supervisor(site):
    supervisor = await site.worker("narrow", "--instances", 2, starts=2)
    supervisor.kill()
    await until(lambda: site.log.count("stopping") == 2)


async def test_instances_give_up(site):
    site.broker.kill()
    process = site.run(
        "work", "tests.messaging.feed.jobs:work", "--feed", site.url, "--instances", 1, "--max-failures", 3
    )
    assert await ended(process) == 1
    assert (site.log.count("ended with code 1"), "gave up after 3 failed starts" in site.log) == (3, True)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("tests.messaging.feed.jobs:wrok", 'did you mean "work"'),
        ("tests.messaging.feed.jobs:os", "name a task, a pipeline or a function"),
        ("absent.yaml", "absent.yaml"),
    ],
)
async def test_a_mistake_ends_it_at_once(site, target, message):
    assert await ended(site.run("work", target, "--feed", site.url, "--instances", 2)) == 1
    assert (site.log.count(message), "Traceback" in site.log) == (1, False)


async def test_serve_with_a_feed(site):
    (file := site.folder / "shop.yaml").write_text(
        'task: {token: "${TOKEN}", max_in_flight: 1}\nparams: {tax: 1, fee: 1}\n'
        'steps: {work: {kind: python, call: "tests.messaging.feed.jobs:work"}}'
    )
    await site.worker(file, "--instances", 2, "--param", "fee=2", starts=2, TOKEN="sesame")
    site.run(
        "serve", file, "--feed", site.url, "--port", port := free_port(), "--param", "tax=3", port=port, TOKEN="sesame"
    )
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
        assert (await client.get("/shop/a")).status_code == 401
        client.headers["authorization"] = "Bearer sesame"
        responses = await asyncio.gather(*(client.post(f"/shop/{key}?s=1") for key in "bc"))
    assert [each.json()["params"] for each in responses] == [{"tax": 3, "fee": 2}] * 2
    assert len({pid for _, pid, _ in site.runs}) == 2  # Each instance has a slot of its own.


async def test_a_front_needs_neither_the_modules_nor_the_secrets_of_its_workers(site):
    text = (
        'name: shop\ntask: {token: sesame}\nparams: {key: "${SHOP_KEY}", tax: 1}\n'
        'steps: {work: {kind: python, call: "beside:work"}}'
    )
    for folder in ("front", "back"):
        (site.folder / folder).mkdir()
        (site.folder / folder / "file.yaml").write_text(text)
    (site.folder / "back/beside.py").write_text("def work(doc, context):\n    return [context.params['tax']]")
    await site.worker(site.folder / "back/file.yaml", SHOP_KEY="swordfish")
    site.run(
        "serve", site.folder / "front", "--feed", site.url, "--param=tax=3", "--port", port := free_port(), port=port
    )
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
        assert (await client.get("/shop")).status_code == 401
        assert (await client.get("/shop", headers={"authorization": "Bearer sesame"})).json() == [3]


async def test_streams_take_bounded_memory(site):
    (file := site.folder / "pipe.yaml").write_text(
        'task: {view: binary}\nsteps: {pipe: {kind: python, call: "tests.messaging.feed.jobs:pipe"}}'
    )
    worker = await site.worker(file)
    front = site.run("serve", file, "--feed", site.url, "--port", port := free_port(), port=port)
    processes, block, count = (worker, front, site.broker.process), bytes(1 << 20), 300
    before = [peak_memory(each.pid) for each in processes]
    with socket.create_connection(("127.0.0.1", port), 100) as connection:
        connection.sendall(b"PUT /pipe HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % (len(block) * count))
        sending = threading.Thread(target=lambda: [connection.sendall(block) for _ in range(count)])
        sending.start()
        zeros = sum(chunk.count(0) for chunk in iter(lambda: connection.recv(1 << 20), b""))
        sending.join()
    assert zeros == len(block) * count
    assert max(peak_memory(each.pid) - was for each, was in zip(processes, before, strict=True)) < 50e6
