"""What the workers of the feed's tests run. Each run leaves a line in the file that RUNS names."""

import asyncio
import hashlib
import os
import time
from contextvars import ContextVar

from ultra_asgi import Binary, UltraTask


def note(fields, context):
    with open(os.environ["RUNS"], "a") as runs:
        runs.write(f"{fields['path_info'][1:]} {os.getpid()} {context.attempt}\n")


async def work(doc, context):
    note(doc, context)
    query = {name: values[0] for name, values in doc["query"].items()}
    if "crash" in query:
        os._exit(9)
    if "fail" in query:
        raise RuntimeError("the password is swordfish")
    time.sleep(float(query.get("block", 0)) * (context.attempt == 1))
    await asyncio.sleep(float(query.get("s", 0)) * float(os.environ.get("SLOWNESS", 1)))
    answer = {"key": doc["path_info"][1:], "attempt": context.attempt, "has_scope": context.scope is not None}
    return answer | {"params": context.params, "pad": "x" * int(query.get("pad", 0)), "body": doc.get("content")}


async def digest(binary, context):
    note(binary.header, context)
    total = hashlib.sha256()
    async for chunk in binary:
        total.update(chunk)
        await asyncio.sleep(0.002)
    return {"sha256": total.hexdigest(), "attempt": context.attempt}


async def count(doc, context):
    note(doc, context)

    async def lines():
        for number in range(int(doc["query"]["n"][0])):
            yield b"%d\n" % number
            await asyncio.sleep(0.01)

    return Binary({}, lines())


async def pipe(binary):
    return binary


tasks, marked = set(), ContextVar("marked", default=False)


async def alone(doc):
    """Say whether no earlier run has left a mark on this task or in its variables."""
    is_new = asyncio.current_task() not in tasks and not marked.get()
    tasks.add(asyncio.current_task())
    marked.set(True)
    return {"is_new": is_new}


def types(doc):
    return {name: [type(value).__name__, value] for name, value in doc["path_params"].items()}


def block(doc, context):
    note(doc, context)
    time.sleep(float(doc["query"]["s"][0]))
    return {}


narrow = UltraTask(work, max_in_flight=8)
single = UltraTask(work, max_in_flight=1, max_queued=100_000)
upload = UltraTask(digest, view="binary")
echo = UltraTask(pipe, view="binary")
thread = UltraTask(block, max_in_flight=1, timeout=0.3)
