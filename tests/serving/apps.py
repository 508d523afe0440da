"""The tasks of the behaviour suite, and each host around them. Real servers import this module."""

import asyncio
import dataclasses
import datetime
import decimal
import hashlib
import time
import uuid

import pydantic

from ultra_asgi import Binary, HTTPError, TriggeredTask, UltraMiddleware, UltraTask, inline

events = []


@dataclasses.dataclass
class Point:
    x: int


class Model(pydantic.BaseModel):
    day: datetime.date


def shown(fields):
    """Make a request's fields visible, including those that the adapter would hide or JSON would blur."""
    pairs = [[name, {"bytes": value.hex()} if isinstance(value, bytes) else value] for name, value in fields.items()]
    return {"content": pairs}


async def show(doc):
    return shown(doc)


def show_sync(doc):
    return shown(doc)


async def echo(doc):
    return doc


@inline
def give(doc):
    """Answer with whatever was posted."""
    return doc["content"]


async def touch(doc):
    """Pass the request through with the changes that its query lists."""
    return doc | {name: values[0] for name, values in doc["query"].items()}


async def nest(doc):
    return {
        "/member": {"original": doc, "n": 1},
        "/content": {"content": doc},
        "/list": [doc],
        "/deep": {"content": {"items": [{"original": doc}]}},
        "/fresh": {"content": 1, "x-id": doc.get("x-id")},
    }[doc["path_info"]]


def values(doc):
    return {
        "/typed": {
            "point": Point(1),
            "model": Model(day="2024-02-29"),
            "at": datetime.datetime(2024, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
            "id": uuid.UUID(int=1),
            "sum": decimal.Decimal("1.10"),
            "nan": float("nan"),
        },
        "/bytes": {"content": b"\x00\xff"},
        "/object": {"content": object()},
        "/dated": {"content": 1, "x-day": datetime.date(2024, 2, 29), "x-sum": decimal.Decimal("1.10")},
        "/binary": Binary({"status": 202, "content-type": "text/csv"}, b"a,b"),
    }[doc["path_info"]]


async def fail(doc):
    raise {
        "/teapot": HTTPError(418, "short and stout"),
        "/bad-status": HTTPError(99, "?"),
        "/cancelled": asyncio.CancelledError(),
        "/exit": SystemExit(3),
    }.get(doc["path_info"], RuntimeError("the password is swordfish"))


async def several(doc):
    try:
        yield None
        yield {"n": 1}
        events.append("went on")
    finally:
        events.append("several closed")


def several_sync(doc):
    try:
        yield {"n": 1}
        events.append("went on")
    finally:
        events.append("several closed")


async def sleep(doc):
    try:
        await asyncio.sleep(float(doc["query"]["s"][0]))
    except asyncio.CancelledError:
        events.append("sleep cancelled")
        raise
    return {"slept": True}


def sleep_sync(doc):
    time.sleep(float(doc["query"]["s"][0]))
    return {"slept": True}


async def know(doc, context):
    return {"id": context.request_id, "params": context.params, "left": context.remaining}


async def digest(binary):
    total, size = hashlib.sha256(), 0
    async for chunk in binary:
        total.update(chunk)
        size += len(chunk)
    events.append(f"digested {size}")
    return {"sha256": total.hexdigest(), "size": size, "has_content": "content" in binary.header}


def digest_sync(binary):
    body = b"".join(binary)
    events.append(f"digested {len(body)}")
    return {"sha256": hashlib.sha256(body).hexdigest(), "size": len(body), "has_content": "content" in binary.header}


async def pipe(binary):
    return binary


def pipe_sync(binary):
    return Binary(binary.header, (chunk for chunk in binary))


def plan(doc):
    """A stream's steps: text is a chunk, a number a pause, "fail" an error, and "endless" goes on for ever."""
    for step in doc["query"].get("do", []):
        if step == "fail":
            raise RuntimeError("the password is swordfish")
        while step == "endless":
            yield b"x" * 1000
        yield float(step) if step[0].isdigit() else step.encode()


async def stream(doc):
    async def chunks():
        try:
            for step in plan(doc):
                yield step if isinstance(step, bytes) else await asyncio.sleep(step, b"")
        finally:
            events.append("stream closed")

    return Binary({"x-kind": "stream", "content-length": 1}, chunks())


def stream_sync(doc):
    def chunks():
        try:
            for step in plan(doc):
                yield step if isinstance(step, bytes) else time.sleep(step) or b""
        finally:
            events.append("stream closed")

    return Binary({"x-kind": "stream", "content-length": 1}, chunks())


async def double(doc, context):
    for _ in range(context.params["times"]):
        if doc.get("fail"):
            await asyncio.sleep(doc["fail"])
            raise RuntimeError("the password is swordfish")
        yield doc


async def report(doc):
    if doc["method"] == "DELETE":
        events.clear()
    return {"events": events, "in_flight": sum(task.stats.in_flight for task in TASKS.values()) - 1}


TASKS = {
    "/t": UltraTask(show, name="shown"),
    "/t-sync": UltraTask(show_sync, name="shown"),
    "/orders/{id:int}": UltraTask(show, subpaths=True),
    "/raw": UltraTask(show, body="raw"),
    "/small": UltraTask(show, max_body=100),
    "/locked": UltraTask(show, token=["old", "new"], max_body=100),
    "/echo": UltraTask(echo, echo_headers=["X-Trace"]),
    "/sleep": UltraTask(sleep, timeout=0.3),
    "/sleep-sync": UltraTask(sleep_sync, timeout=0.3),
    "/impatient": UltraTask(digest_sync, view="binary", timeout=0.3),
    "/narrow": UltraTask(sleep, max_in_flight=1, max_queued=1),
    "/know": UltraTask(know, params={"tax": 0.2}),
    "/digest": UltraTask(digest, view="binary"),
    "/digest-sync": UltraTask(digest_sync, view="binary"),
    "/digest-small": UltraTask(digest, view="binary", max_body=100),
    "/pipe": UltraTask(pipe, view="binary"),
    "/pipe-sync": UltraTask(pipe_sync, view="binary"),
    "/stream": UltraTask(stream, timeout=1),
    "/stream-sync": UltraTask(stream_sync, timeout=1),
    "/several-sync": UltraTask(several_sync),
    "/all": TriggeredTask(double, params={"times": 2, "fixed": 1}, query_params=["times"]),
    **{f"/{each.__name__}": UltraTask(each) for each in (give, touch, nest, values, fail, several, report)},
}


STACKS = [
    "waiting",
    "dropping",
    "gzip",
    "waiting-base",
    "base-waiting",
    "dropping-base",
    "base-dropping",
    "waiting-base-waiting-base",
    "gzip-waiting-base",
    "waiting-base-gzip-base",
]


def starlette_host():
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route

    app = Starlette(routes=[Route("/host", lambda request: PlainTextResponse("host"))])
    for path, task in TASKS.items():
        task.mount(app, path)
    return app


def fastapi_host(tasks=TASKS, **options):
    from fastapi import FastAPI
    from fastapi.responses import PlainTextResponse

    app = FastAPI(**options)
    app.get("/host", response_class=PlainTextResponse)(lambda: "host")
    for path, task in tasks.items():
        task.mount(app, path)
    return app


def fastapi_with_dependencies():
    from fastapi import Depends

    async def nothing():
        yield

    return fastapi_host(dependencies=[Depends(nothing)])


def fastapi_with_middleware():
    from starlette.middleware.gzip import GZipMiddleware

    async def pass_on(request, call_next):
        return await call_next(request)

    app = fastapi_host()
    app.middleware("http")(pass_on)
    app.add_middleware(GZipMiddleware)
    app.middleware("http")(pass_on)
    return app


def stacks_of_middleware():
    """Serve one stream behind each stack, whose name lists its layers from the inside out."""
    from starlette.applications import Starlette
    from starlette.middleware.base import BaseHTTPMiddleware
    from starlette.middleware.gzip import GZipMiddleware
    from starlette.routing import Mount

    def base(app):
        return BaseHTTPMiddleware(app, lambda request, call_next: call_next(request))

    def waiting(app):
        return lambda scope, receive, send: asyncio.wait_for(asyncio.ensure_future(app(scope, receive, send)), 30)

    def dropping(app):
        async def layer(scope, receive, send):
            async def send_known(message):
                if message["type"] in ("http.response.start", "http.response.body"):
                    await send(message)

            await app(scope, receive, send_known)

        return layer

    layers = {"base": base, "waiting": waiting, "dropping": dropping, "gzip": GZipMiddleware}
    mounts = []
    for stack in STACKS:
        app = TASKS["/stream"]
        for name in stack.split("-"):
            app = layers[name](app)
        mounts.append(Mount(f"/{stack}", app))
    return Starlette(routes=mounts)


def _set_up_django():
    from django.conf import settings
    from django.http import HttpResponse
    from django.urls import path

    if not settings.configured:
        urls = type("urls", (), {"urlpatterns": [path("host", lambda request: HttpResponse("host"))]})
        settings.configure(ROOT_URLCONF=urls, ALLOWED_HOSTS=["*"], SECRET_KEY="test", LOGGING_CONFIG=None)


def django_asgi():
    from django.core.asgi import get_asgi_application

    _set_up_django()
    return UltraMiddleware(get_asgi_application(), TASKS)


def django_wsgi():
    from django.core.wsgi import get_wsgi_application

    _set_up_django()
    return UltraMiddleware(get_wsgi_application(), TASKS).wsgi


def flask_host(tasks=TASKS):
    from flask import Flask

    app = Flask(__name__)
    app.add_url_rule("/host", "host", lambda: "host")
    app.wsgi_app = UltraMiddleware(app.wsgi_app, tasks).wsgi
    return app
