"""Failures and exits that must neither pass for success nor lose work."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from starlette.middleware.base import BaseHTTPMiddleware

from tests.serving.apps import STACKS
from tests.serving.direct import asgi, wsgi
from tests.serving.hosts import served
from ultra_asgi import Binary, HTTPError, Pipeline, UltraTask, connect

through_both = pytest.mark.parametrize(
    "call", [lambda task: asyncio.run(asgi(task)), lambda task: wsgi(task.wsgi)], ids=["asgi", "wsgi"]
)


@pytest.mark.slow
@pytest.mark.parametrize("server", ["uvicorn", "granian", "hypercorn"])
def test_middleware_does_not_make_a_broken_stream_whole(server):
    with served(server, "tests.serving.apps:fastapi_with_middleware") as client:
        for encoding in ("gzip", "identity"):
            client.headers["accept-encoding"] = encoding
            assert client.get("/stream", params={"do": ["a", "0.05", "b"]}).text == "ab"
            with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
                client.get("/stream", params={"do": ["a", "0.05", "fail"]})
        assert client.get("/report").json()["in_flight"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("server", ["uvicorn", "granian", "hypercorn"])
def test_no_stack_of_middleware_makes_a_broken_stream_whole(server):
    def is_taken_as_whole(stack, encoding, last):
        try:
            response = client.get(
                f"/{stack}/", params={"do": ["a", "0.05", last]}, headers={"accept-encoding": encoding}
            )
        except (httpx.RemoteProtocolError, httpx.ReadError):
            return False
        return response.status_code == 200

    cases = [(stack, encoding) for stack in STACKS for encoding in ("gzip", "identity")]
    with served(server, "tests.serving.apps:stacks_of_middleware") as client:
        assert [case for case in cases if not is_taken_as_whole(*case, "b")] == []
        assert [case for case in cases if is_taken_as_whole(*case, "fail")] == []


async def test_a_client_that_stops_reading_behind_middleware_frees_its_slot():
    async def chunks():
        while True:
            yield b"x"

    async def send(message):
        if message.get("body"):
            stalled.set()
            await asyncio.Future()

    task, stalled = UltraTask(lambda doc: Binary({}, chunks()), timeout=0.5), asyncio.Event()
    app = BaseHTTPMiddleware(task, lambda request, call_next: call_next(request))
    (messages := asyncio.Queue()).put_nowait({"type": "http.request"})
    scope = {"type": "http", "method": "GET", "path": "/", "headers": []}
    serving = asyncio.create_task(app(scope, messages.get, send))
    async with asyncio.timeout(20):
        await stalled.wait()
        while task.stats.in_flight:
            await asyncio.sleep(0.01)
    assert serving.cancel()
    await asyncio.wait([serving])


async def test_another_tasks_broken_stream_is_an_ordinary_failure():
    inner = UltraTask(lambda doc: Binary({}, (b"x" * (1 // n) for n in (1, 0))))
    assert (await asgi(UltraTask(lambda doc: asgi(inner)))).status == 500


def refuse(doc):
    raise HTTPError("409", "taken")


def with_error_page(chunks):
    def page(error):
        return {"content": Binary({"content-type": "text/html"}, chunks())}

    return UltraTask(Pipeline([refuse, page], [connect("refuse", error="page")]))


@through_both
def test_an_error_route_answers_with_a_stream(call):
    async def chunks():
        yield b"<p>"
        yield await asyncio.sleep(0, b"sorry")

    answer = call(with_error_page(chunks))
    assert (answer.status, answer.headers["content-type"], answer.body) == (409, "text/html", b"<p>sorry")


@through_both
@pytest.mark.parametrize("chunks", [lambda: (b"x" * (1 // n) for n in (1, 0)), lambda: iter(lambda: b"x" * 99_999, 0)])
def test_a_broken_or_endless_answer_leaves_the_usual_problem(call, chunks):
    problem = call(with_error_page(chunks)).json()
    assert (problem["status"], problem["title"], problem["detail"]) == (409, "Conflict", "taken")


def test_a_lone_surrogate_is_named():
    answer = wsgi(UltraTask(len).wsgi, b'["\\ud800"]', CONTENT_TYPE="application/json", CONTENT_LENGTH="10")
    assert "surrogate" in answer.json()["detail"]


def test_an_early_reply_under_wsgi_finishes_before_the_process_ends():
    script = """
import asyncio, contextlib
from ultra_asgi import Pipeline, UltraTask, connect
from ultra_asgi._runtime.resources import Resource

@contextlib.asynccontextmanager
async def pool():
    yield
    print("closed")

resource = Resource(pool)
async def start(doc):
    await resource.get()
    return doc
async def accept(doc):
    return "accepted"
async def work(doc):
    return await asyncio.sleep(0.5, doc)
def store(doc):
    print("stored")

connections = [connect("start", success=["accept", "work"]), connect("work", success="store")]
pipeline = Pipeline([start, accept, work, store], connections)
UltraTask(pipeline, reply_early=True).wsgi({"REQUEST_METHOD": "GET"}, lambda *_: None)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ran.stdout, ran.stderr) == ("stored\nclosed\n", ""), ran.stderr
