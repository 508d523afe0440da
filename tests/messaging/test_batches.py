"""`batch` on `consume`."""

import asyncio
import gzip
import random
from collections import Counter

import pytest

from tests.messaging.support import consume, consumer, counts, dead_letters, drain, opened, put, until
from ultra_asgi import DefinitionError, HTTPError, Pipeline
from ultra_asgi.connectors.brokers.contract import Message


def contents(document):
    return [each["content"] for each in document["messages"]]


async def test_a_failed_batch_is_split_until_only_the_bad_message_is_retried(broker, queue):
    stored, runs, alerts = [], [], []

    async def store(document):
        runs.append([(each["content"], each["attempt"]) for each in document["messages"]])
        batch = contents(document)
        document["messages"].clear()
        if 13 in batch:
            raise RuntimeError("unlucky")
        if 77 in batch:
            raise HTTPError(422)
        stored.extend(batch)

    await put(broker, queue, *range(100))
    steps = {"orders": consume(broker, queue, attempts=3, batch={"size": 25}), "store": store, "alert": alerts.append}
    connections = [{"from": "orders", "to": "store"}, {"from": "store", "to": {"error": "alert"}}]
    result = await drain(Pipeline(steps, connections))
    assert sorted(stored) == [each for each in range(100) if each not in (13, 77)]
    assert 1 < max(map(len, runs)) <= 25
    assert [run for run in runs if any(attempt > 1 for _, attempt in run)] == [[(13, 2)], [(13, 3)]]
    assert (result.finished, result.retries, result.dead, len(alerts)) == (98, 2, 2, 2)
    assert await counts(broker, queue) == (0, 0, 2)


@pytest.mark.parametrize("order_key", [None, "'one'"])
async def test_a_full_batch_starts_at_once_and_the_rest_waits(sqlite, order_key):
    seen = []
    await put(sqlite, "orders", *range(25))
    patient = consumer(sqlite, "orders", seen.append, batch={"size": 10, "wait": 600}, order_key=order_key)
    async with patient.running():
        await until(lambda: len(seen) == 2)
    assert await counts(sqlite, "orders") == (5, 0, 0)
    async with consumer(sqlite, "orders", seen.append, batch={"size": 10, "wait": 0.05}).running():
        await until(lambda: len(seen) == 3)
    assert sorted(map(contents, seen)) == [[*range(10)], [*range(10, 20)], [*range(20, 25)]]


async def test_a_batch_is_bounded_in_inflated_bytes(sqlite):
    seen, body = [], gzip.compress(b'"%b"' % (b"x" * 998))
    async with opened(sqlite, "orders") as queue:
        await queue.put([Message(f"m{n}", {"content-encoding": "gzip"}, body) for n in range(10)])
    await drain(consumer(sqlite, "orders", seen.append, batch={"max_bytes": 4000, "wait": 600}))
    assert sorted(len(each["messages"]) for each in seen) == [2, 4, 4]


async def test_max_in_flight_counts_batches_and_each_has_its_own_task(sqlite):
    tasks, may_end = [], asyncio.Event()

    async def store(document):
        tasks.append(asyncio.current_task())
        await may_end.wait()

    await put(sqlite, "orders", *range(100))
    async with consumer(sqlite, "orders", store, batch={"size": 10}, max_in_flight=3).running():
        await until(lambda: len(tasks) == 3)
        during = await counts(sqlite, "orders")
        may_end.set()
    assert during == (70, 30, 0) and len(set(tasks)) == 3


async def test_an_unparsable_message_leaves_its_batch_whole(sqlite):
    seen = []
    async with opened(sqlite, "orders") as queue:
        await queue.put([Message(f"m{n}", {}, body) for n, body in enumerate([b"1", b"{", b"3"])])
    await drain(consumer(sqlite, "orders", seen.append, batch={}))
    assert list(map(contents, seen)) == [[1, 3]]
    assert [each.body for each in await dead_letters(sqlite, "orders")] == [b"{"]


@pytest.mark.parametrize("seed", range(6))
async def test_order_and_de_duplication_hold_through_splits_and_retries(sqlite, seed):
    chance, stored = random.Random(seed), []
    orders = [{"id": id, "key": chance.randrange(4), "fails": chance.choice([0] * 12 + [1, 2, 9])} for id in range(120)]
    sent = [each for order in orders for each in [order] * chance.choice([1, 1, 1, 2])]

    async def store(document):
        await asyncio.sleep(chance.random() / 1000)
        if any(each["attempt"] <= each["content"]["fails"] for each in document["messages"]):
            raise RuntimeError("not yet")
        stored.extend(contents(document))

    await put(sqlite, "orders", *sent)
    keys = {"order_key": "$content.key", "dedupe_key": "$content.id" if seed % 2 else None}
    await drain(consumer(sqlite, "orders", store, batch={"size": 16, "wait": 0.01}, attempts=3, delay=0.001, **keys))
    expected = [each for each in (orders if seed % 2 else sent) if each["fails"] < 9]
    assert sorted(stored, key=lambda each: each["key"]) == sorted(expected, key=lambda each: each["key"])
    dead = Counter(each.shown()["content"]["id"] for each in await dead_letters(sqlite, "orders"))
    assert dead == Counter(each["id"] for each in sent if each["fails"] == 9)


async def test_no_senders_credentials_leave_a_batch(sqlite, caplog):
    def store(document):
        raise RuntimeError(str(document))

    for number in range(3):
        await put(sqlite, "orders", number, authorization=f"Bearer t0ken-{number}", **{"x-api-key": f"k3y-{number}"})
    await drain(consumer(sqlite, "orders", store, batch={}, attempts=2))
    assert "x-api-key" in caplog.text and "t0ken" not in caplog.text and "k3y" not in caplog.text


def test_a_batch_step_after_consume_points_to_the_setting(sqlite):
    shape, group = {"kind": "mapper", "mapping": {"a": "$content"}}, {"kind": "batch"}
    with pytest.raises(DefinitionError, match=r"steps.batch: .*`batch: \{size: 100, wait: 0.5\}` on `consume`"):
        Pipeline([consume(sqlite, "orders"), shape, group])
    Pipeline([consume(sqlite, "orders"), {"kind": "split", "path": "$content"}, group])
