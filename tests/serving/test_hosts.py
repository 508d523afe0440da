"""Mounting and lifespan."""

import asyncio
from contextlib import asynccontextmanager
from zlib import crc32

import httpx
import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Form, Header, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.applications import Starlette
from starlette.routing import Router

from tests.serving.apps import show
from tests.serving.direct import Server, asgi, parts
from ultra_asgi import UltraMiddleware, UltraTask
from ultra_asgi._runtime.resources import Resource
from ultra_asgi.serving.functions import FunctionPipeline

task = UltraTask(show)


def guard(x_key: str = Header("")):
    if x_key != "open":
        raise HTTPException(403)


def on_the_app():
    task.mount(app := FastAPI(dependencies=[Depends(guard)]), "/a/t")
    return app


def on_the_mount():
    task.mount(app := FastAPI(), "/a/t", dependencies=[Depends(guard)])
    return app


def on_the_router():
    task.mount(router := APIRouter(prefix="/a/t", dependencies=[Depends(guard)]), "")
    (app := FastAPI()).include_router(router)
    return app


def on_the_inclusion():
    task.mount(router := APIRouter(), "/t")
    (app := FastAPI()).include_router(router, prefix="/a", dependencies=[Depends(guard)])
    return app


def on_an_app_that_includes_another():
    task.mount(inner := FastAPI(), "/t")
    (app := FastAPI(dependencies=[Depends(guard)])).include_router(inner.router, prefix="/a")
    return app


def in_a_route_class():
    class Guarded(APIRoute):
        def get_route_handler(self):
            handler = super().get_route_handler()

            async def guarded(request):
                guard(request.headers.get("x-key"))
                return await handler(request)

            return guarded

    (app := FastAPI()).router.route_class = Guarded
    task.mount(app, "/a/t")
    return app


@pytest.mark.parametrize(
    "host",
    [on_the_app, on_the_mount, on_the_router, on_the_inclusion, on_an_app_that_includes_another, in_a_route_class],
)
@pytest.mark.parametrize("rest", ["", "/x"])
async def test_the_hosts_guards_apply(host, rest):
    client = httpx.AsyncClient(transport=httpx.ASGITransport(host()), base_url="http://test")
    assert (await client.post(f"/a/t{rest}")).status_code == 403
    assert dict((await client.post(f"/a/t{rest}", headers={"x-key": "open"})).json())["path_info"] == rest


async def test_what_dependencies_do_is_kept():
    done = []

    async def meddle(request: Request, response: Response, background: BackgroundTasks):
        done.append(await request.body())
        request.scope["user"] = "someone"
        response.headers["x-seen"] = "yes"
        background.add_task(done.append, "background")

    app = FastAPI(dependencies=[Depends(meddle)])
    UltraTask(lambda doc, context: [doc["content"], context.user]).mount(app, "/t")
    answer = await asgi(app, parts(b"a", b"b"), path="/t", headers=[(b"content-type", b"text/plain")])
    assert (answer.json(), answer.headers["x-seen"], done) == (["ab", "someone"], "yes", [b"ab", "background"])


@pytest.mark.parametrize("view", ["document", "binary"])
@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_a_dependency_may_take_a_field_of_a_form(view, size):
    def check(csrf: str = Form()):
        assert csrf == "good"

    async def digest(given):
        return crc32(await given.read() if view == "binary" else given["content"])

    UltraTask(digest, view=view).mount(app := FastAPI(), "/t", dependencies=[Depends(check)])
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
    request = client.build_request("POST", "/t", data={"csrf": "good"}, files={"file": b"x" * size})
    assert (await client.send(request)).json() == crc32(request.read())


@pytest.mark.filterwarnings("error")
def test_the_task_is_in_the_hosts_openapi():
    task.mount(app := FastAPI(), "/orders/{id:int}", methods=["get", "post"])
    paths = app.openapi()["paths"]
    assert {path: set(operations) for path, operations in paths.items()} == {"/orders/{id}": {"get", "post"}}
    [parameter] = paths["/orders/{id}"]["get"]["parameters"]
    assert (parameter["name"], parameter["in"], parameter["schema"]["type"]) == ("id", "path", "integer")


@pytest.mark.parametrize("host", [Starlette, Router, FastAPI, None])
async def test_the_longest_path_wins(host):
    paths = ["/", "/a", "/a/{id}", "/a/{id}/b"]
    tasks = {path: UltraTask(show, name=f"t{n}", subpaths=True) for n, path in enumerate(paths)}
    app = host() if host else UltraMiddleware(Starlette(), tasks)
    for path, each in tasks.items() if host else ():
        each.mount(app, path)
    found = [(await asgi(app, path=path)).seen for path in ("/z", "/a", "/a/1", "/a/1/z", "/a/1/b/z")]
    expected = [("t0", "/z"), ("t1", ""), ("t2", ""), ("t2", "/z"), ("t3", "/z")]
    assert [(doc["task_name"], doc["path_info"]) for doc in found] == expected


async def test_websockets_go_on_to_the_host():
    seen = []

    async def host(scope, receive, send):
        seen.append(scope["type"])

    await UltraMiddleware(host, {"/t": task})({"type": "websocket", "path": "/t"}, None, None)
    assert seen == ["websocket"]


class Pooled(FunctionPipeline):
    def __init__(self, fails=False):
        self.log = []

        @asynccontextmanager
        async def pool():
            if fails:
                raise ConnectionError("no database")
            self.log.append("open")
            yield
            self.log.append("close")

        self.pool = Resource(pool)
        self.open, self.aclose = self.pool.get, self.pool.aclose
        super().__init__(self.use)

    async def use(self, doc):
        await self.pool.get()
        await asyncio.sleep(0.05)
        self.log.append("answer")
        return {}


async def no_lifespan(scope, receive, send):
    raise ValueError("only HTTP")


def mounted_on(host):
    return lambda task: task.mount(app := host(), "/") or app


each_host = pytest.mark.parametrize(
    "host",
    [
        lambda task: task,
        lambda task: UltraMiddleware(Starlette(), {"/": task}),
        lambda task: UltraMiddleware(no_lifespan, {"/": task}),
        mounted_on(Starlette),
        mounted_on(FastAPI),
    ],
)


@each_host
async def test_shutdown_drains_then_closes(host):
    pipeline = Pooled()
    server = Server(app := host(pooled := UltraTask(pipeline)))
    assert (await server.tell("startup"), pipeline.log) == ("startup.complete", ["open"])
    request = asyncio.create_task(asgi(app))
    while not pooled.stats.in_flight:
        await asyncio.sleep(0)
    assert (await server.tell("shutdown"), pipeline.log) == ("shutdown.complete", ["open", "answer", "close"])
    assert (await request).status == 200
    await server.running


@each_host
async def test_a_failed_start_up(host):
    server = Server(host(UltraTask(Pooled(fails=True))))
    assert await server.tell("startup") == "startup.failed"
    await asyncio.gather(server.running, return_exceptions=True)


def test_resources_open_at_first_use_on_each_loop():
    pooled = UltraTask(pipeline := Pooled())
    for _ in range(2):
        asyncio.run(asgi(pooled))
    assert pipeline.log == ["open", "answer", "close"] * 2
