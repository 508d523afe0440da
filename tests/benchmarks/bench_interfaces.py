"""Each kind of work through each interface, on a small and a large input. Times include those of threads."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import quote
from tests.benchmarks.harness import Row, duration, race
from tests.serving.test_memory import added_memory
from ultra_asgi import Pipeline, TriggeredTask, UltraTask

MAPPER = {"kind": "mapper", "map": {"$sku": "$sku", "$total": "$qty * 2"}}
SPLIT = {"kind": "split", "path": "$content"}
LINES = {"kind": "json_formatter", "lines": True}


def totals(doc):
    return [{"sku": row["sku"], "total": row["qty"] * 2} for row in doc["content"]]


async def totals_async(doc):
    return totals(doc)


def total(row):
    return {"sku": row["sku"], "total": row["qty"] * 2}


def workloads(size):
    """Give each workload's name, task, body and media type. All answer with the same records."""
    records = [{"sku": f"s-{n}", "qty": n % 7} for n in range(size)]
    as_json = json.dumps(records).encode(), "application/json"
    as_csv = "".join(["sku,qty\n", *(f"{each['sku']},{each['qty']}\n" for each in records)]).encode(), "text/csv"
    yield "async function", UltraTask(totals_async), *as_json
    yield "sync function", UltraTask(totals), *as_json
    yield "pipeline of sync functions", UltraTask(Pipeline({"totals": totals, "again": lambda rows: rows})), *as_json
    yield "split, mapper, NDJSON", UltraTask(Pipeline({"split": SPLIT, "map": MAPPER, "write": LINES})), *as_json
    yield (
        "CSV, mapper, NDJSON",
        UltraTask(Pipeline({"read": {"kind": "csv_parser"}, "map": MAPPER, "write": LINES})),
        *as_csv,
    )
    yield "Triggered mapper", TriggeredTask(Pipeline({"map": MAPPER})), *as_json
    yield "Triggered sync function", TriggeredTask(total), *as_json


def records_in(body):
    return json.loads(body) if body.startswith(b"[") else [json.loads(line) for line in body.splitlines()]


def through_each(size, count):
    for name, task, body, media in workloads(size):
        request = {"body": body, "headers": {**quote.HEADERS, "content-type": media}}
        rivals = {
            "ASGI": quote.asgi_driver(task, **request),
            "mounted": quote.asgi_driver(quote.mounted(task), **request),
            "WSGI": quote.wsgi_driver(task.wsgi, **request),
        }
        answers = [asyncio.run(rivals["ASGI"](1)), asyncio.run(rivals["mounted"](1)), rivals["WSGI"](1)]
        expected = [{"sku": f"s-{n}", "total": n % 7 * 2} for n in range(size)]
        assert all(records_in(answer[2]) == expected for answer in answers), name
        times = ", ".join(f"{key} {duration(each)}" for key, each in race(rivals, count, 5).items())
        yield f"{name}, {size:,} records: {times}"


def wall_time(*command):
    rival = {"": lambda _: subprocess.run(command, check=True, capture_output=True)}
    return race(rival, 1, 5, time.perf_counter)[""]


def commands():
    code = "import time; start = time.perf_counter(); import ultra_asgi; print(time.perf_counter() - start)"
    yield Row(
        "`import ultra_asgi`", min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))
    )
    with tempfile.TemporaryDirectory() as folder:
        file, sample = Path(folder, "totals.json"), Path(folder, "sample.json")
        file.write_text(json.dumps({"steps": {"split": SPLIT, "map": MAPPER}}))
        for size in (10, 100_000):
            sample.write_text(json.dumps({"content": [{"sku": "s", "qty": 1}] * size}))
            seconds = wall_time(Path(sys.executable).with_name("ultra"), "run", file, "--input", sample)
            yield Row(f"`ultra run`: split, mapper, {size:,} records, wall time", seconds)


def rows():
    yield from through_each(10, 100)
    yield from through_each(10_000, 1)
    yield from commands()
    for server, host in (("uvicorn", "starlette_host"), ("gunicorn", "flask_host")):
        yield f"1 GB in and out of a binary task on {server} adds {added_memory(server, host, '/pipe') / 1e6:.1f} MB"
