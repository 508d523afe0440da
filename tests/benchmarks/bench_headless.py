"""Consume orders, with acknowledgements: beside FastStream on NATS and Redis, and alone on the other brokers.

Each round of each rival empties a queue that was filled beforehand, and ends when the broker has the last ack.
The targets are for this process's CPU time. The wall clock, which includes the broker's work, stands beside it.
"""

import asyncio
import gc
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory

import asyncpg
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.redis import RedisBroker, StreamSub

from tests.benchmarks.harness import Row
from tests.brokers import BROKERS
from tests.messaging.support import counts, opened
from tests.steps.postgres import postgres
from ultra_asgi.connectors.brokers.contract import Message
from ultra_asgi.connectors.brokers.documents import new_id
from ultra_asgi.jsonio import encode
from ultra_asgi.pipeline import Pipeline

MESSAGES = {"nats": 10_000, "redis": 10_000, "sqlite": 10_000, "amqp": 3000, "stomp": 2000, "folder": 1000}
ROUNDS = 3
BATCH = 500
INSERT = "INSERT INTO orders VALUES ({}, {}) ON CONFLICT DO NOTHING"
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


def subscriber(broker, queue, batch, **options):
    """Give FastStream's app, and the decorator for its handler."""
    if broker.url.startswith("nats"):
        app = NatsBroker(broker.url, logger=None)
        pull, stream = PullSub(BATCH, timeout=0.1, batch=batch), JStream(queue, declare=False)
        return app, app.subscriber(queue, stream=stream, durable=f"ultra-{queue}", pull_sub=pull, **options)
    app = RedisBroker(broker.url, logger=None)
    stream = StreamSub(queue, group="ultra", consumer="one", max_records=BATCH, batch=batch)
    return app, app.subscriber(stream=stream, **options)


def faststream(batch):
    @asynccontextmanager
    async def rival(broker, queue, till):
        async def one(body):
            till.add(body)

        async def many(bodies):
            for body in bodies:
                till.add(body)

        app, subscribe = subscriber(broker, queue, batch)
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


def ours_to_postgres(broker, queue, url):
    source = {"kind": "consume", "url": broker.url, "queue": queue, "batch": {"size": BATCH, "wait": 0.1}}
    store = {
        "kind": "sql",
        "account": "db",
        "statement": INSERT.format(":id", ":customer"),
        "for_each": "$messages",
        "bind": {"id": "$content.id", "customer": "$content.customer"},
    }
    return Pipeline({"orders": source, "store": store}, accounts={"db": {"url": url}}).running()


@asynccontextmanager
async def faststream_to_postgres(broker, queue, url, batch):
    """Its handler for one message runs on as many workers as the pool has connections."""
    statement = INSERT.format("$1", "$2")

    async def one(body):
        await pool.execute(statement, body["id"], body["customer"])

    async def many(bodies):
        await pool.executemany(statement, [(body["id"], body["customer"]) for body in bodies])

    app, subscribe = subscriber(broker, queue, batch, **({} if batch else {"max_workers": 10}))
    subscribe(many if batch else one)
    async with asyncpg.create_pool(url, min_size=1, max_size=10, reset=lambda connection: asyncio.sleep(0)) as pool:
        await app.start()
        try:
            yield
        finally:
            await app.stop()


async def measure_postgres(broker, url, size, rounds):
    rivals = {
        "ours": ours_to_postgres,
        "FastStream with asyncpg": partial(faststream_to_postgres, batch=False),
        "FastStream with asyncpg, batch mode": partial(faststream_to_postgres, batch=True),
    }
    best = dict.fromkeys(rivals, (float("inf"),) * 2)
    database = await asyncpg.connect(url)
    await database.execute("CREATE TABLE orders (id int PRIMARY KEY, customer text)")
    for name, rival in [*rivals.items()] * rounds:
        await database.execute("TRUNCATE orders")
        await fill(broker, queue := next(_names), size)
        gc.collect()
        async with opened(broker, queue) as watched:
            running = rival(broker, queue, url)
            cpu, wall = time.process_time(), time.perf_counter()
            async with running, asyncio.timeout(60):
                while any(await watched.count()):
                    await asyncio.sleep(0.01)
                spent = ((time.process_time() - cpu) / size, (time.perf_counter() - wall) / size)
        assert await database.fetchval("SELECT count(*) FROM orders") == size
        best[name] = tuple(map(min, best[name], spent))
    await database.close()
    return best


def postgres_rows(rounds=ROUNDS):
    with TemporaryDirectory() as folder, BROKERS["nats"](folder) as broker, postgres() as url:
        best = asyncio.run(measure_postgres(broker, url, MESSAGES["nats"], rounds))
    cpu, wall = best.pop("ours")
    for (peer, (their_cpu, their_wall)), targets in zip(best.items(), [(5, 10), (1.2, 2)], strict=True):
        yield Row("a message from nats to PostgreSQL in batches, CPU", cpu, peer, their_cpu, *targets)
        yield Row("a message from nats to PostgreSQL in batches, wall clock", wall, peer, their_wall)


def rows():
    yield from broker_rows()
    yield from postgres_rows()


def broker_rows(names=MESSAGES):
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
                    f"a message from {name}, CPU", cpu, peer, their_cpu, *((5, 10) if peer == "FastStream" else ())
                )
                yield Row(f"a message from {name}, wall clock", wall, peer, their_wall)
        else:
            yield Row(f"a message from {name}, wall clock", wall)
        if "keyed" in best:
            yield Row(f"a message from {name} with both keys, wall clock", best["keyed"][1])
