"""The steps that work on a whole stream, each at two sizes ten times apart."""

import asyncio
import random
from collections import Counter

from tests.benchmarks.harness import Row, race
from tests.steps.support import load

SIZES = (10_000, 100_000)


def revenue(orders):
    totals = Counter()
    for order in orders:
        totals[order["city"]] += order["total"]
    return [{"city": city, "revenue": total} for city, total in totals.items()]


def with_themselves(orders):
    by_id = {order["id"]: order for order in orders}
    return [order | {f"b_{name}": by_id[order["id"]][name] for name in ("city", "total")} for order in orders]


def pipeline(step):
    if step["kind"] != "join":
        return load({"each": {"kind": "split"}, "it": step})
    steps = {"start": {"kind": "filter", "when": True}, "a": {"kind": "split"}, "b": {"kind": "split"}, "it": step}
    connections = [{"from": "start", "to": {"success": ["a", "b"]}}, {"from": ["a", "b"], "to": {"success": "it"}}]
    return load(steps, connections=connections)


WORK = [
    (
        {"kind": "sort", "by": ["$city", "$total"], "order": ["asc", "desc"]},
        lambda orders: sorted(orders, key=lambda order: (order["city"], -order["total"])),
    ),
    ({"kind": "aggregate", "by": "$city", "fields": {"revenue": {"sum": "$total"}}}, revenue),
    ({"kind": "join", "key": "$id"}, with_themselves),
    ({"kind": "batch"}, lambda orders: [{"items": orders[at : at + 100]} for at in range(0, len(orders), 100)]),
    ({"kind": "head", "count": 10**9}, list),
    ({"kind": "tail"}, lambda orders: orders[-10:]),
]


def rows():
    chance = random.Random(1)
    orders = [
        {"id": n, "city": f"city {chance.randrange(100)}", "total": chance.randrange(9999)} for n in range(SIZES[1])
    ]
    for step, expected in WORK:
        run = pipeline(step).run
        assert asyncio.run(run(orders[: SIZES[0]])) == expected(orders[: SIZES[0]]), step
        best = race({size: lambda _, run=run, some=orders[:size]: run(some) for size in SIZES}, 1, rounds=5)
        for size in SIZES:
            yield Row(f"{step['kind']}, {size:,} documents", best[size])
