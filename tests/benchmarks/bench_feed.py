"""The quote through a feed, beside a bare nats-py JetStream request loop. Each has one worker process."""

import asyncio
import itertools
import sys
import time
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

import nats
import orjson
import uvloop
from nats.js.api import RetentionPolicy, StorageType

from tests.benchmarks import quote
from tests.benchmarks.harness import Row
from tests.brokers import Nats
from tests.support import running
from ultra_asgi import Feed, UltraTask

ROUNDS = 4
# Requests at once, their method, and how many make a round.
LOADS = [(128, "POST", 6400), (128, "PUT", 6400), (16, "POST", 3200), (1, "POST", 800), (1, "PUT", 800)]


async def bare_worker(url):
    client = await nats.connect(url)
    pulls = await client.jetstream().pull_subscribe("bare", "workers")
    while True:
        try:
            messages = await pulls.fetch(200, timeout=5)
        except TimeoutError:
            continue
        for message in messages:
            answer = quote.price(orjson.loads(message.data), "gold", "eu")
            await client.publish(message.headers["reply"], orjson.dumps(answer))
            await message.ack()


async def bare_front(url, closing):
    client = await nats.connect(url)
    closing.push_async_callback(client.close)
    jetstream, inbox, waiting, numbers = client.jetstream(), client.new_inbox(), {}, itertools.count()
    await jetstream.add_stream(name="bare", retention=RetentionPolicy.WORK_QUEUE, storage=StorageType.MEMORY)

    async def on_reply(message):
        waiting.pop(message.subject).set_result(message.data)

    await client.subscribe(f"{inbox}.*", cb=on_reply)

    async def drive(count):
        for _ in range(count):
            reply = waiting[subject := f"{inbox}.{next(numbers)}"] = asyncio.get_running_loop().create_future()
            await jetstream.publish("bare", quote.BODY, headers={"reply": subject})
            body = await reply
        return 201, b"v1", body

    return drive


async def measure(url):
    async with AsyncExitStack() as closing:
        bare = await bare_front(url, closing)
        task = UltraTask(Feed(url, "quote"))
        closing.push_async_callback(task.aclose)
        for command in (["ultra_asgi.cli", "work", "tests.benchmarks.quote:quote", "--feed"], [__name__]):
            closing.enter_context(running([sys.executable, "-m", *command, url]))
        while (answer := await quote.asgi_driver(task)(1))[0] == 503:
            await asyncio.sleep(0.1)
        assert answer == await bare(1)

        rows = []
        for width, method, count in LOADS:
            rivals = [[quote.asgi_driver(task, method=method) for _ in range(width)], [bare] * width]
            best = [float("inf")] * 2
            for _ in range(ROUNDS):
                for index, drivers in enumerate(rivals):
                    start = time.perf_counter()
                    answers = await asyncio.gather(*(drive(count // width) for drive in drivers))
                    best[index] = min(best[index], (time.perf_counter() - start) / count)
                    assert answers == [answer] * width
            work = f"a {method} through the feed, {width} at once, wall clock"
            rows.append(Row(work, best[0], "bare nats-py loop", best[1], goal=1))
        return rows


def rows():
    with TemporaryDirectory() as folder, Nats(folder) as broker:
        return uvloop.run(measure(broker.url))


if __name__ == "__main__":
    uvloop.run(bare_worker(sys.argv[1]))
