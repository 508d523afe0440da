"""Bodies that pass through, in both directions."""

import asyncio
import gzip
import itertools
import socket
import sys
import threading
import zlib

import httpx
import pytest

from tests.steps.http_support import http
from tests.steps.support import failure, load, run
from tests.steps.upstream import Upstream, chunked, in_turn
from tests.support import free_port, running, wait_until
from ultra_asgi import Binary
from ultra_asgi.errors import CallError


def endless():
    return chunked(itertools.repeat(bytes(1 << 16), 8_000))


async def source(*chunks):
    for chunk in chunks:
        if isinstance(chunk, Exception):
            raise chunk
        yield chunk


@pytest.mark.parametrize("ending", ["closed", "dropped", "begun"])
async def test_a_body_that_is_not_read_closes_its_connection(upstream, ending):
    upstream.answer = in_turn(endless(), 1)
    pipeline = http(upstream, binary=True, max_connections=1)
    [binary] = await pipeline.run({})
    if ending == "closed":
        await binary.aclose()
    elif ending == "begun":
        await anext(aiter(binary))
    del binary
    await asyncio.to_thread(wait_until, lambda: upstream.abandoned)
    assert await (await run(pipeline))[0].read() == b"1"


async def test_a_slow_reader_slows_the_service(upstream):
    sent = itertools.count()
    upstream.answer = in_turn(chunked(bytes(1 << 16) for _ in itertools.islice(sent, 2_000)), 1)
    pipeline = http(upstream, binary=True)
    [binary] = await pipeline.run({})
    for _ in range(100):  # Each call gives the loop turns in which it could read ahead.
        await pipeline.run({})
    assert next(sent) < 500
    assert sum([len(chunk) async for chunk in binary]) == 2_000 << 16


async def test_bodies_that_wait_for_a_reader_do_not_hold_up_other_calls(upstream):
    body = bytes(range(256)) * 12_000
    upstream.answer = lambda seen: (200, {}, body)
    pipeline = http(upstream, binary=True, max_connections=1)
    binaries = [(await pipeline.run({}))[0] for _ in range(3)]
    assert [await binary.read() == body for binary in binaries] == [True] * 3


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda: chunked([b"part", None]), "before its response was whole"),
        (lambda: chunked([gzip.compress(b"part")[:-4]], "content-encoding: gzip"), "ends too soon"),
        (lambda: chunked([bytes(2001)]), "larger than 2000 bytes"),
        (lambda: chunked([gzip.compress(bytes(100_000))], "content-encoding: gzip"), "larger than 2000 bytes"),
    ],
)
async def test_a_body_that_breaks_off_fails_its_reader(upstream, reply, message):
    upstream.answer = lambda seen: reply()
    [binary] = await run(http(upstream, binary=True, max_response=2000))
    with pytest.raises(CallError, match=message):
        await binary.read()


@pytest.mark.parametrize(("length", "framing"), [(None, "transfer-encoding"), (4, "content-length")])
async def test_a_binary_input_is_uploaded(upstream, length, framing):
    pipeline = http(upstream, "/${$name}", upload=True, headers={"Content-Length": "$size"}, into="$sent")
    header = {"name": "a.csv", "content-type": "text/csv", "size": length}
    [output] = await run(pipeline, Binary(dict(header), source(b"ab", b"", b"cd")))
    assert output == header | {"sent": {"status": 200, "content": {"target": "/a.csv"}}}
    [seen] = upstream.seen
    assert (seen.method, seen.headers["content-type"], seen.body) == ("POST", "text/csv", b"abcd")
    assert {"transfer-encoding", "content-length"} & seen.headers.keys() == {framing}


@pytest.mark.parametrize(
    ("length", "last"), [(None, OSError("gone")), (4, OSError("gone")), (4, b"more"), (9, b"less")], ids=str
)
async def test_an_upload_that_breaks_off_never_arrives_as_whole(upstream, length, last):
    pipeline = http(upstream, method="PUT", upload=True, headers={"content-length": length}, retry={"count": 2})
    error = await failure(pipeline, Binary({}, source(b"ab", b"cd", last)))
    assert isinstance(error, OSError | ValueError)
    await run(http(upstream, "/after"))
    assert [seen.target for seen in upstream.seen] == ["/after"]


@pytest.mark.parametrize("reply", [(503, {}, b""), (429, {}, b""), (307, {"location": "/new"}, b"")])
async def test_an_upload_is_sent_once(upstream, reply):
    upstream.answer = in_turn(reply, 1)
    pipeline = http(upstream, method="PUT", upload=True, retry={"count": 2, "delay": 0})
    assert (await failure(pipeline, Binary({}, source(b"ab")))).status == 502
    assert len(upstream.seen) == 1


async def test_a_download_that_breaks_off_is_not_uploaded_in_part(upstream):
    upstream.answer = lambda seen: chunked([b"part", None])
    get = {"kind": "http", "url": upstream.url, "binary": True}
    put = {"kind": "http", "url": upstream.url, "method": "PUT", "upload": True, "retry": 2}
    assert "lost its body" in str(await failure(load({"get": get, "put": put})))
    assert [seen.method for seen in upstream.seen] == ["GET"]


@pytest.fixture(scope="module", params=["uvicorn", "gunicorn"])
def relay(request, tmp_path_factory):
    """Give a service, and the port of a server whose tasks relay to it."""
    folder, port = tmp_path_factory.mktemp("relay"), free_port()
    commands = {
        "uvicorn": f"uvicorn relay:app --port {port}",
        "gunicorn": f"gunicorn relay:wsgi --preload --threads 4 --bind 127.0.0.1:{port}",
    }
    with Upstream() as service:
        (folder / "relay.py").write_text(f"""
import os
from ultra_asgi import Pipeline, UltraMiddleware, UltraTask

os.environ["no_proxy"] = "127.0.0.1"
call = {{"kind": "http", "url": "{service.url}", "binary": True}}
steps = {{"/down": call, "/both": call | {{"upload": True}}}}
app = UltraMiddleware(None, {{path: UltraTask(Pipeline({{"call": step}})) for path, step in steps.items()}})
wsgi = app.wsgi
""")
        with (
            running([sys.executable, "-m", *commands[request.param].split()], port, cwd=folder),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client,
        ):
            yield service, client


@pytest.mark.slow
@pytest.mark.parametrize("is_gzip", [False, True])
def test_each_event_arrives_before_the_next_is_sent(relay, is_gzip):
    service, client = relay
    arrived = threading.Semaphore(0)
    packer = zlib.compressobj(wbits=31)

    def events():
        for number in range(3):
            event = b"data: %d\n\n" % number
            yield packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if is_gzip else event
            assert arrived.acquire(timeout=20)
        if is_gzip:
            yield packer.flush()

    headers = ["content-type: text/event-stream", *["content-encoding: gzip"] * is_gzip]
    service.answer = lambda seen: chunked(events(), *headers)
    received = []
    with client.stream("GET", "/down") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in filter(None, response.iter_lines()):
            received.append(line)
            arrived.release()
    assert received == ["data: 0", "data: 1", "data: 2"]


@pytest.mark.slow
def test_the_service_is_left_when_the_client_leaves(relay):
    service, client = relay
    service.abandoned.clear()
    service.answer = lambda seen: endless()
    with client.stream("GET", "/down") as response:
        next(response.iter_raw())
    wait_until(lambda: service.abandoned)


@pytest.mark.slow
def test_a_broken_body_breaks_the_response(relay):
    service, client = relay
    service.answer = lambda seen: chunked([b"part", None])
    with pytest.raises(httpx.TransportError):
        client.get("/down")


@pytest.mark.slow
def test_an_upload_arrives_as_it_is_sent(relay):
    service, client = relay
    service.uploaded.clear()
    service.answer = lambda seen: (200, {"content-type": seen.headers["content-type"]}, seen.body)
    piece = bytes(range(256)) * 1024

    def pieces():
        yield piece
        wait_until(lambda: service.uploaded, 20)
        yield from [piece] * 20

    response = client.post("/both", content=pieces(), headers={"content-type": "image/png"})
    assert (response.headers["content-type"], response.content == piece * 21) == ("image/png", True)


@pytest.mark.slow
def test_a_client_that_leaves_mid_upload_delivers_nothing(relay):
    service, client = relay
    service.uploaded.clear()
    service.seen.clear()
    service.answer = lambda seen: 1
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"POST /both HTTP/1.1\r\nhost: a\r\ncontent-length: 900000\r\n\r\n" + bytes(300_000))
        wait_until(lambda: service.uploaded)
    client.get("/down")
    assert [seen.method for seen in service.seen] == ["GET"]
