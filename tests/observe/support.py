import asyncio
import re
import subprocess
import sys
import textwrap
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support import free_port, running, wait_until
from ultra_asgi import UltraMiddleware
from ultra_asgi.testing import async_client

ULTRA = [sys.executable, "-m", "ultra_asgi.cli"]


class Sender:
    """Sends one request to a task, through ASGI or WSGI."""

    def __init__(self, protocol):
        self.protocol = protocol

    async def __call__(self, task, path="/", *, method="POST", at="/", **options):
        if self.protocol == "asgi":
            return await async_client(task, at=at).request(method, path, **options)
        transport = httpx.WSGITransport(UltraMiddleware(None, {at: task}).wsgi)
        http = httpx.Client(transport=transport, base_url="http://testserver")
        return await asyncio.to_thread(http.request, method, path, **options)


def unique_name():
    return f"task-{uuid.uuid4().hex[:8]}"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return Path(name).absolute()


def ultra(*arguments, **options):
    return subprocess.run([*ULTRA, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options)


@contextmanager
def served(command, ready="/healthz"):
    """Run a server whose command has PORT for its port, in the working folder. Its log is server.log."""
    port = free_port()
    words = [re.sub(r"\bPORT\b", str(port), str(word)) for word in command]
    with (
        open("server.log", "wb") as log,
        running(words, port, cwd=Path.cwd(), stdout=log, stderr=log),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
    ):
        wait_until(lambda: http.get(ready).status_code == 200)
        yield http


def serve(*arguments):
    return served([*ULTRA, "serve", *arguments, "--port", "PORT"])


def total(text, name, **labels):
    """Add up the samples of a Prometheus page that have this name and these labels."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    chosen = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return sum(chosen) if chosen else None
