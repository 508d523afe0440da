"""Expressions against the Python that one would write for the same data, and the time to load many mappers."""

import math
import re
import time

from tests.benchmarks.harness import Row, race
from ultra_asgi import Pipeline
from ultra_asgi.expressions import Expression

PARAMS = {"tax": 0.2}
ORDER = {
    "id": 1207,
    "qty": 3,
    "price": 19.99,
    "tier": "gold",
    "amount": "12.50",
    "user": {"first": "Ada", "last": "King", "email": " Ada@Example.com ", "address": {"zip": "94107"}},
    "tags": ["new", "gift", "rush"],
    "items": [{"sku": f"s{n}", "qty": n + 1, "price": n + 0.25} for n in range(3)],
    "many": [{"sku": f"s{n}", "qty": n % 7, "price": n + 0.25} for n in range(1000)],
}
ZIP = re.compile(r"^\d{5}$")
CASES = {
    "$user.address.zip": lambda d, p: d["user"]["address"]["zip"],
    "$qty * $price * (1 + _tax)": lambda d, p: d["qty"] * d["price"] * (1 + p["tax"]),
    "$qty + $price": lambda d, p: d["qty"] + d["price"],
    "$id % 2 == 0": lambda d, p: d["id"] % 2 == 0,
    "$qty > 2 && $tier == 'gold'": lambda d, p: d["qty"] > 2 and d["tier"] == "gold",
    "$tier == 'gold' ? $price / 2 : $price": lambda d, p: d["price"] / 2 if d["tier"] == "gold" else d["price"],
    "$user.first + ' ' + $user.last": lambda d, p: d["user"]["first"] + " " + d["user"]["last"],
    "`${$tier}-${$id}`": lambda d, p: f"{d['tier']}-{d['id']}",
    "$user.email.trim().toLowerCase()": lambda d, p: d["user"]["email"].strip().lower(),
    "$user.email.split('@')[1]": lambda d, p: d["user"]["email"].split("@")[1],
    "$tier.replace('g', 'b').substring(0, 3)": lambda d, p: d["tier"].replace("g", "b", 1)[0:3],
    "$user.phone?.area ?? 'none'": lambda d, p: d["user"].get("phone", {}).get("area", "none"),
    "$tags.includes('rush')": lambda d, p: "rush" in d["tags"],
    "$tags.join(', ')": lambda d, p: ", ".join(d["tags"]),
    "parseFloat($amount) * $qty": lambda d, p: float(d["amount"]) * d["qty"],
    "Math.round($price * 110) / 100": lambda d, p: math.floor(d["price"] * 110 + 0.5) / 100,
    "$price.toFixed(1)": lambda d, p: f"{d['price']:.1f}",
    r"/^\d{5}$/.test($user.address.zip)": lambda d, p: ZIP.search(d["user"]["address"]["zip"]) is not None,
    "match $qty { 0 => 'none', 1..5 => 'few', _ => 'many' }": lambda d, p: (
        "none" if d["qty"] == 0 else "few" if 1 <= d["qty"] <= 5 else "many"
    ),
    "{id: $id, name: $user.first, n: $items.length}": lambda d, p: {
        "id": d["id"],
        "name": d["user"]["first"],
        "n": len(d["items"]),
    },
    "$items.reduce((t, i) => t + i.qty * i.price, 0)": lambda d, p: sum([i["qty"] * i["price"] for i in d["items"]]),
    "$many.map(i => i.qty * i.price).reduce((a, b) => a + b)": lambda d, p: sum(
        [i["qty"] * i["price"] for i in d["many"]]
    ),
    "$many.filter(i => i.qty > 3).map(i => i.sku)": lambda d, p: [i["sku"] for i in d["many"] if i["qty"] > 3],
    "$many.map((i, n) => i.qty + n)": lambda d, p: [i["qty"] + n for n, i in enumerate(d["many"])],
    "$many.sort((a, b) => a.qty - b.qty)": lambda d, p: sorted(d["many"], key=lambda i: i["qty"]),
}


def repeated(function):
    def run(count):
        for _ in range(count):
            function(ORDER, PARAMS)

    return run


def loading():
    steps = {
        f"step{n}": {"kind": "mapper", "map": {"$n": f"$n * 2 + {n}", "$name": f"$name.toUpperCase() + '-{n}'"}}
        for n in range(500)
    }
    start = time.process_time()
    Pipeline(steps, name="long")
    return Row("load 500 mappers", time.process_time() - start)


def rows():
    for source, by_hand in CASES.items():
        ours = Expression(source).evaluate
        assert ours(ORDER, PARAMS) == by_hand(ORDER, PARAMS), source
        times = race({"ours": repeated(ours), "hand": repeated(by_hand)}, 20 if "$many" in source else 10_000, rounds=7)
        yield Row(f"`` {source} ``", times["ours"], "hand-written Python", times["hand"], goal=0.8)
    yield loading()
