import asyncio
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode
from starlette.applications import Starlette

from tests.observe.support import ultra, write
from tests.support import ROOT
from ultra_asgi import Feed, Pipeline, Preview, TriggeredTask, UltraTask
from ultra_asgi.messaging.feed.feed import feed_address
from ultra_asgi.messaging.feed.instances import work_until_stopped
from ultra_asgi.messaging.feed.worker import Worker
from ultra_asgi.observe.spans import MAX_SPANS_OF_A_STEP
from ultra_asgi.testing import async_client, request_document

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
INCOMING = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
ORDER = {"items": [{"sku": "tea", "price": 5}]}
SHAPE = {"kind": "mapper", "map": {"$n": "$content.n"}}


def example(name):
    return Pipeline.load(ROOT / f"example_app/pipelines/{name}.yaml")


def tree(spans):
    """Give each span's parent, by name."""
    names = {span.context.span_id: span.name for span in spans}
    return {span.name: span.parent and names.get(span.parent.span_id, "outside") for span in spans}


def named(spans, name):
    [span] = [each for each in spans if each.name == name]
    return span


async def test_spans_begin_when_the_provider_is_set(send, start_tracing):
    task = UltraTask(example("quote"))
    before = await send(task, json=ORDER)
    spans = start_tracing()
    after = await send(task, "/?secret=1", json=ORDER, headers=INCOMING)
    assert (after.status_code, after.json()) == (201, before.json())
    assert tree(spans()) == {"quote": "outside", **dict.fromkeys(("check", "price", "stock", "answer"), "quote")}
    assert {f"{span.context.trace_id:032x}" for span in spans()} == {TRACE}
    run = named(spans(), "quote")
    assert (run.kind, f"{run.parent.span_id:016x}") == (SpanKind.SERVER, PARENT)
    expected = {"ultra.task": "quote", "http.request.method": "POST", "url.path": "/", "http.response.status_code": 201}
    assert dict(run.attributes) == expected
    assert not trace.get_current_span().get_span_context().is_valid


async def test_a_functions_own_spans_lie_inside_in_any_thread(send, start_tracing):
    def blocking(doc):
        trace.get_tracer("app").start_span("in thread").end()
        return doc

    async def waiting(doc):
        await asyncio.sleep(0)
        trace.get_tracer("app").start_span("on loop").end()
        return {}

    spans = start_tracing()
    await send(UltraTask(Pipeline([blocking, waiting], name="p")))
    assert tree(spans()) == {"in thread": "blocking", "on loop": "waiting", "blocking": "p", "waiting": "p", "p": None}


async def test_a_failure_is_recorded_once_and_without_secrets(send, start_tracing, monkeypatch):
    def leak(doc):
        raise ValueError("cannot use hunter2-of-traces")

    monkeypatch.setenv("KEY", "hunter2-of-traces")
    spans = start_tracing()
    pipeline = Pipeline({"shape": SHAPE, "leak": leak}, name="p", accounts={"a": {"key": "${KEY}"}})
    problem = await send(UltraTask(pipeline), json={"n": 1}, headers={"authorization": "Bearer sesame"})
    assert [span.status.status_code for span in spans()] == [StatusCode.UNSET, StatusCode.ERROR, StatusCode.ERROR]
    assert named(spans(), "p").attributes["ultra.request_id"] == problem.json()["request_id"]
    assert named(spans(), "leak").attributes["error.type"] == "ValueError"
    assert "cannot use ***" in named(spans(), "p").status.description
    assert not any(word in span.to_json() for span in spans() for word in ("hunter2", "sesame"))

    await send(UltraTask(Pipeline({"narrow": SHAPE})), json={})
    assert named(spans(), "narrow").status.status_code == StatusCode.ERROR


async def test_a_refusal_is_not_the_runs_error_and_a_fallback_shows_its_cause(send, start_tracing):
    spans = start_tracing()
    assert (await send(UltraTask(example("quote")), json={})).status_code == 422
    assert (named(spans(), "check").status.is_ok, named(spans(), "quote").status.is_ok) == (False, True)

    async def slow(doc):
        await asyncio.sleep(5)

    await send(UltraTask(Pipeline({"slow": {"call": slow, "timeout": 0.01, "fallback": {}}}, name="p")))
    assert named(spans(), "slow").attributes["error.type"] == "TimeoutError"
    assert named(spans(), "p").status.is_ok


async def test_a_long_stream_makes_few_spans(send, start_tracing):
    task, rows = UltraTask(example("csv-upload")), "sku,qty,price\n" + "tea,2,4.35\n" * 5000
    plain = await send(task, content=rows)
    spans = start_tracing()
    assert (await send(task, content=rows)).content == plain.content
    parents = tree(spans())
    assert parents.pop(task.name) is None and set(parents.values()) == {task.name}
    assert {node.kind for node in task.pipeline.graph.nodes.values() if node.name in parents} >= {"csv_parser"}
    assert MAX_SPANS_OF_A_STEP < len(spans()) < MAX_SPANS_OF_A_STEP * len(parents)


async def test_triggered_tasks_children_and_direct_runs(send, start_tracing):
    spans = start_tracing()
    child = Pipeline({"double": {"kind": "mapper", "map": {"$n": "$n * 2"}}})
    pipeline = Pipeline({"child": child, "all": {"kind": "collect"}}, name="p")
    assert (await send(TriggeredTask(pipeline), json=[{"n": 1}, {"n": 2}])).json() == [{"items": [{"n": 2}, {"n": 4}]}]
    assert tree(spans()) == {"double": "child", "child": "p", "all": "p", "p": None}
    seen = len(spans())
    await pipeline.run({"n": 1})
    assert tree(spans()[seen:]) == {"double": "child", "child": "p", "all": "p", "p": None}


async def test_a_hosts_span_is_the_parent(start_tracing):
    spans, app = start_tracing(), Starlette()
    UltraTask(Pipeline({"shape": SHAPE}, name="p")).mount(app, "/p")
    with trace.get_tracer("host").start_as_current_span("outer"):
        await httpx.AsyncClient(transport=httpx.ASGITransport(app)).post("http://host/p", json={"n": 1})
    assert tree(spans()) == {"outer": None, "p": "outer", "shape": "p"}
    assert named(spans(), "p").kind == SpanKind.INTERNAL

    (leaked := trace.get_tracer("host").start_span("leaked")).end()
    with trace.use_span(leaked):
        await async_client(lambda doc: {}, name="next").get("/")
    assert named(spans(), "next").parent is None


async def test_unsampled_runs_and_malformed_parents_are_served(send, start_tracing):
    spans = start_tracing(sampler=ALWAYS_OFF)
    response = await send(UltraTask(example("quote")), json=ORDER, headers={"traceparent": "00-x"})
    assert (response.status_code, spans()) == (201, ())


async def test_a_traced_preview_still_writes_nothing(start_tracing, tmp_path):
    written = []
    start_tracing()
    child = Pipeline({"write": {"call": written.append, "fallback": {}}})
    report = await Preview(tmp_path / "cache").run(Pipeline({"shape": SHAPE, "child": child}), {"content": {"n": 1}})
    assert (report.error, written) == (None, [])


async def test_the_http_step_carries_the_trace(send, start_tracing):
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(self.headers.get("traceparent", "none").encode())

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        call = {"kind": "http", "url": f"http://127.0.0.1:{server.server_port}/"}
        task = UltraTask(Pipeline({"call": call, "answer": {"kind": "mapper", "map": {"$got": "$content"}}}))
        assert (await send(task, headers=INCOMING)).json() == {"got": "none"}
        spans = start_tracing()
        got = (await send(task, headers=INCOMING)).json()["got"]
        await task.aclose()
        server.shutdown()
    assert got.startswith(f"00-{TRACE}-{named(spans(), 'call').context.span_id:016x}-")


async def test_queues_carry_the_trace_through_each_attempt(start_tracing):
    spans, queue = start_tracing(), {"url": "sqlite:///q.db", "queue": "orders"}
    async with async_client(Pipeline({"enqueue": {"kind": "publish", **queue}}, name="hook")) as http:
        await http.post("/", json={}, headers=INCOMING)
    worker = Pipeline({"take": {"kind": "consume", **queue, "attempts": 2, "delay": 0}, "shape": SHAPE}, name="worker")
    async with worker.running(drain=True):
        pass
    run = "process orders"
    assert tree(spans()) == {"hook": "outside", "enqueue": "hook", run: "enqueue", "shape": run}
    runs = [span for span in spans() if span.kind == SpanKind.CONSUMER]
    assert [(run.attributes["ultra.attempt"], run.status.is_ok) for run in runs] == [(1, False), (2, False)]


@pytest.mark.slow
async def test_the_feed_carries_the_trace(start_tracing, nats):
    spans = start_tracing()
    worker = Worker(UltraTask(Pipeline({"shape": SHAPE}, name="worker")), feed_address(nats.url), None)
    working = asyncio.create_task(work_until_stopped([worker]))
    async with async_client(Feed(nats.url, "worker"), name="front") as http, asyncio.timeout(30):
        while (await http.post("/", json={"n": 1}, headers=INCOMING)).status_code != 200 or "worker" not in tree(
            spans()
        ):
            await asyncio.sleep(0.05)
    working.cancel()
    await asyncio.wait([working])
    assert tree(spans()) == {"front": "outside", "worker": "front", "shape": "worker"}


async def test_an_exception_that_quotes_the_request_leaves_its_credentials_out(send, start_tracing):
    def quote(doc):
        raise ValueError(f"cannot serve {doc}")

    spans, secret = start_tracing(), "swordfish" * 2
    headers = {"authorization": f"Bearer {secret}1", "cookie": f"id={secret}2", "x-api-key": f"{secret}3"}
    await send(UltraTask(Pipeline([quote], name="task")), f"/?password={secret}4", headers=headers)
    texts = [span.to_json() for span in spans()]
    assert [("cannot serve" in text, secret in text) for text in texts] == [(True, False)] * 2


@pytest.mark.slow
def test_a_run_from_the_command_line_has_spans():
    code = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export

        trace.set_tracer_provider(provider := TracerProvider())
        names = export.ConsoleSpanExporter(out=open("spans", "w"), formatter=lambda s: f"{s.name} {bool(s.parent)},")
        provider.add_span_processor(export.SimpleSpanProcessor(names))

        def one(doc):
            return 1
    """
    write("traced.py", code)
    assert ultra("run", write("job.yaml", "steps: {one: {call: 'traced:one'}}")).stdout == "1\n"
    assert Path("spans").read_text() == "one True,job False,"


def test_nothing_is_imported_while_it_is_off():
    script = f"""
import asyncio, sys
from ultra_asgi import Pipeline, UltraTask
pipeline = Pipeline({{"shape": {SHAPE!r}}})
asyncio.run(pipeline.run({request_document(json={"n": 1})!r}))
UltraTask(pipeline).wsgi({{"REQUEST_METHOD": "GET"}}, lambda *_: None)
print([name for name in ("opentelemetry", "prometheus_client", "cryptography") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
