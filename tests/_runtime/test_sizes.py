"""The estimates of memory, against what Python really allocates."""

import tracemalloc

import pytest

from ultra_asgi import jsonio
from ultra_asgi._runtime.sizes import MemoryGauge, has_more_members

NAMES = [f"column {n}" for n in range(100)]
TABLE = {str(n): [n] * 10 for n in range(20_000)}
DOCUMENTS = {
    "narrow": lambda n: {"id": n, "name": f"name {n}", "total": n / 3},
    "wide": lambda n: dict(zip(NAMES, map(str, range(n, n + 100)), strict=True)),
    "wide and empty": lambda n: dict.fromkeys(NAMES, ""),
    "one long column": lambda n: dict.fromkeys(NAMES) | {NAMES[37]: f"{n:5000}"},
    "long names": lambda n: {f"{n:900}": 1},
    "nested": lambda n: {"lines": [{"sku": f"s{n}", "tags": [f"t{n}"]} for _ in range(20)]},
    "text": lambda n: f"{n:300}",
}


def gauged(documents):
    gauge = MemoryGauge()
    for start in range(0, len(documents), 10):
        gauge.add(documents[start : start + 10])
    return gauge


def allocated(make):
    """Give what `make` gives, the bytes that stay allocated, and the most that were."""
    tracemalloc.start()
    try:
        return make(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", DOCUMENTS)
def test_the_gauge_is_near_the_truth(shape):
    documents, size, _ = allocated(lambda: [DOCUMENTS[shape](n) for n in range(1000, 4000)])
    assert 0.6 < gauged(documents).size / size < 1.6


def test_what_documents_share_counts_once():
    assert gauged([{"id": n, "table": TABLE} for n in range(3000)]).size < 10_000_000


def test_the_gauge_ends_on_a_circle_and_forgets_what_is_let_go():
    circle = []
    circle.append([circle])
    gauge = gauged([circle, circle])
    gauge.keep(0)
    assert (gauge.size, gauge.count) == (0, 0)


def test_members_are_counted_at_every_depth():
    assert [has_more_members({"a": [1, [2, 3]]}, limit) for limit in (4, 5)] == [True, False]


def repeated(item):
    return b"[" + b",".join(item.replace(b"#", b"%d" % n) for n in range(1000, 21_000)) + b"]"


ITEMS = [
    "{}",
    "{ }",
    "[]",
    "[[[[1]]]]",
    "1.5",
    "#",
    '"ab"',
    '"é#"',
    '{"#":{"":{"":1}}}',
    '{"id":#,"name":"n#","ok":true}',
]
TEXTS = {item: repeated(item.encode()) for item in ITEMS} | {
    "many names": b"{" + repeated(b'"#":#')[1:-1] + b"}",
    "long text": b'"' + b"a" * 100_000 + b'"',
    "one wide character": ('"' + "a" * 100_000 + 'ж😀"').encode(),
    "one wide escape": b'"' + b"a" * 100_000 + rb'\ud83d\ude00"',
    "tiny": b"[1]",
}


@pytest.mark.parametrize("shape", TEXTS)
def test_the_size_of_parsed_json_is_estimated_from_above(shape):
    _, _, peak = allocated(lambda: jsonio.decode(TEXTS[shape]))
    assert peak <= jsonio.parsed_size(TEXTS[shape]) < 5 * peak + 4096
