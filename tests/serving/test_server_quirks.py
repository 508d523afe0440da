"""Scopes and environs as today's servers give them."""

import io
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette

from tests.serving.apps import TASKS, show, show_sync
from tests.serving.direct import asgi, parts, wsgi
from ultra_asgi import UltraMiddleware, UltraTask

task = UltraTask(show, max_body=10)


def plain_mount(app):
    app.mount("/t", task)
    return app


def task_mount(app):
    task.mount(app, "/t")
    return app


@pytest.mark.parametrize("prefix", ["", "/api"], ids=["granian", "uvicorn"])
@pytest.mark.parametrize(
    ("app", "path"),
    [
        (task, "/x"),
        (UltraMiddleware(Starlette(), {"/t/": task}), "/t/x"),
        *((mount(host()), "/t/x") for mount in (plain_mount, task_mount) for host in (Starlette, FastAPI)),
    ],
)
async def test_root_path(app, path, prefix):
    assert (await asgi(app, root_path="/api", path=prefix + path)).seen["path_info"] == "/x"


@pytest.mark.parametrize("mount", [plain_mount, task_mount])
@pytest.mark.parametrize("path", ["/t/x", "/api/t/x"])
@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
async def test_fastapis_own_root_path(mount, path):
    assert (await asgi(mount(FastAPI(root_path="/api")), path=path)).seen["path_info"] == "/x"


async def test_a_root_is_a_whole_segment():
    assert (await asgi(task, root_path="/api", path="/apix")).seen["path_info"] == "/apix"


async def test_without_raw_path():
    assert (await asgi(task, path="/€ 100%", query_string=b"a=1")).seen["uri"] == "/%E2%82%AC%20100%25?a=1"


async def test_raw_utf8_in_the_query():
    assert (await asgi(task, query_string="é=€".encode())).seen["query"] == {"é": ["€"]}
    assert wsgi(task.wsgi, QUERY_STRING="é=€".encode().decode("latin-1")).seen["query"] == {"é": ["€"]}


async def test_mixed_case_header_names():
    assert (await asgi(task, headers=[(b"X-Id", b"\xe9"), [b"x-ID", b"2"]])).seen["x-id"] == "é, 2"


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (("127.0.0.1", "80"), ["127.0.0.1", 80]),
        (["::1", 80], ["::1", 80]),
        (None, [None, None]),
        (("", "0"), [None, None]),
        (("/run/app.sock", None), [None, None]),
        (("/", "t"), [None, None]),
    ],
)
async def test_addresses(address, expected):
    doc = (await asgi(task, server=address, client=address)).seen
    assert [doc[name] for name in ("server_ip", "server_port", "client_ip", "client_port")] == expected * 2


async def test_a_body_in_several_messages():
    assert (await asgi(task, parts(b"a", b"", b"b"))).seen["content"] == {"bytes": "6162"}
    assert (await asgi(task, parts(b"a" * 6, b"b" * 6))).status == 413


@pytest.mark.parametrize("app", [task, TASKS["/digest"], TASKS["/digest-sync"]])
async def test_an_upload_cut_short(app):
    assert (await asgi(app, [parts(b"a")[0], {"type": "http.disconnect"}])).status == 400
    assert (await asgi(app, parts(b"a"), headers=[(b"content-length", b"2")])).status == 400
    assert wsgi(app.wsgi, b"a", CONTENT_LENGTH="2").status == 400


@pytest.mark.parametrize(
    ("app", "length", "status"), [(task, b"11", 413), (task, b"-1", 400), (TASKS["/locked"], b"1", 401)]
)
async def test_refusals_come_before_the_first_receive(app, length, status):
    unread = parts(b"x")
    answer = await asgi(app, unread, headers=[(b"content-length", length), (b"expect", b"100-continue")])
    assert (answer.status, len(unread)) == (status, 2)


def test_short_wsgi_reads_are_joined():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(1)

    answer = wsgi(task.wsgi, CONTENT_LENGTH="3", **{"wsgi.input": Trickle(b"abcNEXT")})
    assert answer.seen["content"] == {"bytes": "616263"}


def test_chunked_wsgi_upload():
    assert wsgi(task.wsgi, b"a", HTTP_TRANSFER_ENCODING="chunked").status == 411
    answer = wsgi(task.wsgi, b"a", HTTP_TRANSFER_ENCODING="chunked", **{"wsgi.input_terminated": True})
    assert answer.seen["content"] == {"bytes": "61"}


def test_empty_cgi_variables_are_not_headers():
    doc = wsgi(task.wsgi, CONTENT_TYPE="", CONTENT_LENGTH="", HTTP_X_EMPTY="").seen
    assert (doc.get("content-type"), doc.get("content-length"), doc["x-empty"]) == (None, None, "")


@pytest.mark.parametrize("app", [task, UltraTask(show_sync), TASKS["/pipe"], TASKS["/pipe-sync"], TASKS["/fail"]])
def test_pep_3333(app):
    environ = {"REQUEST_METHOD": "POST", "CONTENT_LENGTH": "1", "QUERY_STRING": "", "wsgi.input": io.BytesIO(b"a")}
    setup_testing_defaults(environ)
    assert wsgi(validator(app.wsgi), **environ).body


async def test_a_send_that_raises_for_a_client_that_left():
    async def send(message):
        raise ConnectionResetError

    async def receive():
        return {"type": "http.request"}

    for app in (task, TASKS["/stream"]):
        scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"do=endless", "headers": []}
        await app(scope, receive, send)
        assert app.stats.in_flight == 0
