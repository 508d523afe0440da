"""`ultra serve --headless`"""

import os
import signal
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.brokers import BROKERS
from tests.support import free_port, running, wait_until

pytestmark = pytest.mark.slow

WORK = """
import os

def write(word, document):
    with open("ticks", "a") as file:
        print(word, os.getpid(), document["scheduled_at"], file=file)

def first(document):
    write("first", document)

def second(document):
    write("second", document)
"""
TICK = "steps: {clock: {kind: schedule, every: 0.1}, write: {call: 'work:first'}}"


@contextmanager
def serving(folder, *options):
    (folder / "work.py").write_text(WORK)
    (folder / "tick.yaml").write_text(TICK)
    (folder / "ticks").touch()
    port = free_port()
    command = [sys.executable, "-m", "ultra_asgi.cli", "serve", ".", "--port", port, *options]
    with (
        (folder / "log").open("w") as log,
        running(command, port, cwd=folder, stderr=log) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
    ):
        yield http, server


def ticks(folder):
    return [line.split() for line in (folder / "ticks").read_text().split("\n")[:-1]]


def test_one_worker_runs_them_and_another_takes_over(tmp_path):
    with serving(tmp_path, "--headless", "--workers", "2") as (_, server):
        wait_until(lambda: (tmp_path / "log").read_text().count("startup complete") == 2 and ticks(tmp_path))
        before = len(ticks(tmp_path))
        wait_until(lambda: len(ticks(tmp_path)) > before + 5)
        [pid] = {pid for _, pid, _ in ticks(tmp_path)}
        os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda: ticks(tmp_path)[-1][1] != pid)
        server.terminate()
        server.wait(30)
    times = [time for _, _, time in ticks(tmp_path)]
    assert len(set(times)) == len(times)


def test_readiness_names_the_brokers_of_publishers_and_consumers(tmp_path):
    with BROKERS["nats"](tmp_path) as nats:
        for name, kind in (("send", "publish"), ("take", "consume")):
            (tmp_path / f"{name}.yaml").write_text(f"steps: {{a: {{kind: {kind}, url: '{nats.url}', queue: orders}}}}")
        with serving(tmp_path, "--headless") as (http, server):
            assert http.post("/send", json={}).status_code == 200
            assert http.get("/readyz").status_code == 200
            nats.kill()
            wait_until(lambda: http.get("/readyz").json()["away"] == ["broker nats", "pipeline take"])
            nats.start()
            wait_until(lambda: http.get("/readyz").status_code == 200)
            server.terminate()
            server.wait(30)
    assert "queue orders: 1 finished" in (tmp_path / "log").read_text()


def test_reload_swaps_a_headless_pipeline_and_keeps_the_last_good_one(tmp_path):
    with serving(tmp_path, "--headless", "--reload") as (http, _):
        wait_until(lambda: ticks(tmp_path))
        (tmp_path / "tick.yaml").write_text(TICK.replace("work:first", "work:second"))
        wait_until(lambda: ticks(tmp_path)[-1][0] == "second")
        (tmp_path / "tick.yaml").write_text("steps: {a: {kind: nothing}}")
        wait_until(lambda: "last good version" in (tmp_path / "log").read_text())
        before = len(ticks(tmp_path))
        wait_until(lambda: len(ticks(tmp_path)) > before)
        assert http.get("/readyz").status_code == 200
    words = [word for word, _, _ in ticks(tmp_path)]
    assert words == sorted(words)
