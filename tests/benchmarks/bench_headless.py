"""Consume orders, with acknowledgements: beside FastStream on NATS and Redis, and alone on the other brokers.

Each round of each rival empties a queue that was filled beforehand, and ends when the broker has the last ack.
The targets are for this process's CPU time. The wall clock, which includes the broker's work, stands beside it.
"""

import asyncio
import gc
import time
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from tempfile import TemporaryDirectory

from faststream.nats import JStream, NatsBroker, PullSub
from faststream.redis import RedisBroker, StreamSub

from tests.benchmarks.harness import Row
from tests.brokers import BROKERS
from tests.messaging.support import counts, opened
from ultra_asgi.connectors.brokers.contract import Message
from ultra_asgi.connectors.brokers.documents import new_id
from ultra_asgi.jsonio import encode
from ultra_asgi.pipeline import Pipeline

MESSAGES = {"nats": 10_000, "redis": 10_000, "sqlite": 10_000, "amqp": 3000, "stomp": 2000, "folder": 1000}
ROUNDS = 3
BATCH = 500
_names = (f"orders{number}" for number in count())


class Till:
    """Adds up the orders, and tells when it has them all."""

    def __init__(self, expected):
        self.left, self.total, self.done = expected, 0, asyncio.Event()

    def add(self, order):
        self.total += sum(item["price"] * item["quantity"] for item in order["items"])
        self.left -= 1
        if not self.left:
            self.done.set()


def order(number):
    return {"id": number, "customer": "c-1042", "items": [{"sku": f"s{n}", "price": n, "quantity": 2} for n in (3, 5)]}


async def fill(broker, queue, size):
    async with opened(broker, queue) as target:
        for start in range(0, size, 1000):
            bodies = (encode(order(number)) for number in range(start, start + 1000))
            await target.put([Message(new_id(), {"content-type": "application/json"}, each) for each in bodies])


async def fill_for_faststream(broker, queue, size):
    """On Redis it has a framing of its own."""
    async with RedisBroker(broker.url, logger=None) as app, (await app.connect()).pipeline() as commands:
        for number in range(size):
            await app.publish(order(number), stream=queue, pipeline=commands)
        await commands.execute()


def ours(**settings):
    def rival(broker, queue, till):
        async def store(document):
            till.add(document["content"])

        source = {"kind": "consume", "url": broker.url, "queue": queue, **settings}
        return Pipeline({"orders": source, "store": store}).running()

    return rival


def faststream(batch):
    @asynccontextmanager
    async def rival(broker, queue, till):
        async def one(body):
            till.add(body)

        async def many(bodies):
            for body in bodies:
                till.add(body)

        if broker.url.startswith("nats"):
            app = NatsBroker(broker.url, logger=None)
            pull = PullSub(BATCH, timeout=0.1, batch=batch)
            subscribe = app.subscriber(
                queue, stream=JStream(queue, declare=False), durable=f"ultra-{queue}", pull_sub=pull
            )
        else:
            app = RedisBroker(broker.url, logger=None)
            stream = StreamSub(queue, group="ultra", consumer="one", max_records=BATCH, batch=batch)
            subscribe = app.subscriber(stream=stream)
        subscribe(many if batch else one)
        await app.start()
        try:
            yield
        finally:
            await app.stop()

    return rival


async def measure(broker, rivals, size):
    """Give each rival's best CPU and wall seconds for a message."""
    best = dict.fromkeys(rivals, (float("inf"),) * 2)
    for _ in range(ROUNDS):
        for name, rival in rivals.items():
            framed = name.startswith("FastStream") and broker.url.startswith("redis")
            await (fill_for_faststream if framed else fill)(broker, queue := next(_names), size)
            till = Till(size)
            gc.collect()
            async with opened(broker, queue) as watched, AsyncExitStack() as stack:
                running = rival(broker, queue, till)
                cpu, wall = time.process_time(), time.perf_counter()
                await stack.enter_async_context(running)
                await asyncio.wait_for(till.done.wait(), 30)
                while any(await watched.count()):
                    await asyncio.sleep(0.005)
                spent = ((time.process_time() - cpu) / size, (time.perf_counter() - wall) / size)
            assert (till.left, till.total, await counts(broker, queue)) == (0, 16 * size, (0, 0, 0))
            best[name] = tuple(map(min, best[name], spent))
    return best


def rows(names=MESSAGES):
    for name in names:
        rivals = {"ours": ours()}
        if name in ("nats", "redis"):
            rivals |= {"FastStream": faststream(batch=False), "FastStream, batch mode": faststream(batch=True)}
        elif name == "sqlite":
            rivals["keyed"] = ours(dedupe_key="$content.id", order_key="$content.id % 100")
        with TemporaryDirectory() as folder, BROKERS[name](folder) as broker:
            best = asyncio.run(measure(broker, rivals, MESSAGES[name]))
        cpu, wall = best.pop("ours")
        if "FastStream" in best:
            for peer, (their_cpu, their_wall) in best.items():
                yield Row(
                    f"a message from {name}, CPU", cpu, peer, their_cpu, *((3, 6) if peer == "FastStream" else ())
                )
                yield Row(f"a message from {name}, wall clock", wall, peer, their_wall)
        else:
            yield Row(f"a message from {name}, wall clock", wall)
        if "keyed" in best:
            yield Row(f"a message from {name} with both keys, wall clock", best["keyed"][1])
