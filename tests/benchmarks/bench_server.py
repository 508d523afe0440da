"""Through uvicorn, loaded by wrk on loopback. Times are the server's CPU time for a request, so Linux only."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx

from tests.benchmarks import quote
from tests.benchmarks.bench_pipelines import QUOTE
from tests.benchmarks.harness import Row
from tests.support import free_port, running, wait_until

ROUNDS = 6
NODE_RED_FUNCTION = """
const net = msg.payload.items.reduce((sum, item) => sum + item.qty * item.price, 0);
const total = net * (msg.req.headers["x-tier"] === "gold" ? 0.9 : 1);
msg.payload = {customer: msg.payload.customer, region: msg.req.query.region, total};
msg.statusCode = 201;
msg.headers = {"x-quote": "v1"};
return msg;
"""


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def uvicorn(factory):
    quiet = ["--no-access-log", "--log-level", "warning"]
    return [sys.executable, "-m", "uvicorn", "--factory", f"tests.benchmarks.{factory}", *quiet, "--port"]


def answers_rightly(url):
    response = httpx.post(url, content=quote.BODY, headers=quote.HEADERS, trust_env=False)
    return response.status_code == 201 and response.json() == quote.price(quote.ORDER, "gold", "eu")


def race_servers(commands):
    """Give each server's seconds for one quote request. A command ends with the option that takes the port."""
    with ExitStack() as stack:
        script = Path(stack.enter_context(tempfile.TemporaryDirectory()), "quote.lua")
        headers = "".join(f'wrk.headers["{name}"] = "{value}"\n' for name, value in quote.HEADERS.items())
        script.write_text(f'wrk.method = "POST"\nwrk.body = [[{quote.BODY.decode()}]]\n{headers}')
        servers = {}
        for name, command in commands.items():
            port = free_port()
            process = stack.enter_context(running([*command, port], port, stdout=subprocess.DEVNULL))
            servers[name] = process.pid, f"http://127.0.0.1:{port}/quote?{quote.QUERY}"
            wait_until(partial(answers_rightly, servers[name][1]))
        best = dict.fromkeys(servers, float("inf"))
        for _ in range(ROUNDS):
            for name, (pid, url) in servers.items():
                start = cpu_seconds(pid)
                report = subprocess.check_output(["wrk", "-t1", "-c32", "-d1s", "-s", script, url], text=True)
                assert "Non-2xx" not in report
                best[name] = min(best[name], (cpu_seconds(pid) - start) / int(re.search(r"(\d+) requests", report)[1]))
        return best


def node_red(folder):
    """The job as a flow of three nodes, with the editor off."""
    nodes = [
        {"id": "in", "type": "http in", "url": "/quote", "method": "post", "wires": [["price"]]},
        {"id": "price", "type": "function", "func": NODE_RED_FUNCTION, "outputs": 1, "wires": [["out"]]},
        {"id": "out", "type": "http response"},
    ]
    flow = [{"id": "tab", "type": "tab"}, *({**node, "z": "tab", "x": 0, "y": 0} for node in nodes)]
    (folder / "flows.json").write_text(json.dumps(flow))
    settings = {
        "uiHost": "127.0.0.1",
        "flowFile": "flows.json",
        "httpAdminRoot": False,
        "telemetry": {"enabled": False},
    }
    (folder / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")
    return ["node-red", "--userDir", folder, "--settings", folder / "settings.js", "--port"]


def rows():
    if not shutil.which("wrk"):
        yield "install wrk to run this benchmark"
        return
    with tempfile.TemporaryDirectory() as name:
        (file := Path(name, "quote.yaml")).write_text(QUOTE)
        commands = {
            "function": uvicorn("quote:ours"),
            "file": uvicorn("bench_pipelines:quote_file"),
            "serve": [Path(sys.executable).with_name("ultra"), "serve", file, "--port"],
            "bare": uvicorn("quote:bare"),
            "Falcon": uvicorn("quote:falcon_asgi"),
        }
        if shutil.which("node-red"):
            commands["Node-RED"] = node_red(Path(name))
        times = race_servers(commands)
    yield Row("function task, through uvicorn", times["function"], "a bare ASGI function", times["bare"], goal=0.95)
    yield Row("the same", times["function"], "Falcon", times["Falcon"])
    yield Row("pipeline file, through uvicorn", times["file"], "a bare ASGI function", times["bare"], goal=0.95)
    yield Row("pipeline file, `ultra serve`", times["serve"], "a bare ASGI function", times["bare"], goal=0.95)
    if "Node-RED" in times:
        yield Row("the same", times["serve"], "Node-RED", times["Node-RED"])
    else:
        yield "install node-red to compare with it"
