"""The part of the behaviour suite that needs a real server and a socket."""

import hashlib
import http.client
import json
import random
import socket

import pytest

from tests.support import wait_until

pytestmark = pytest.mark.wire
both_kinds = pytest.mark.parametrize("kind", ["", "-sync"])


def begin(client, line, *headers, body=b""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 60)
    connection.sendall(b"\r\n".join([line + b" HTTP/1.1", b"Host: test", *headers, b"", body]))
    return connection


def answer(connection):
    with connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, response.read()


def seen(connection):
    status, body = answer(connection)
    assert status == 200, body
    return dict(json.loads(body))


def test_uri_keeps_its_escapes(client):
    doc = seen(begin(client, b"GET /t/a%2Fb%2541"))
    assert (doc["uri"], doc["path_info"]) == ("/t/a%2Fb%2541", "/a/b%41")


def test_header_bytes_and_repeats(client):
    doc = seen(begin(client, b"GET /t", b"X-Name: \xe9", b"X-N: 1", b"x-n: 2", b"Cookie: a=1", b"Cookie: b=2"))
    assert doc["x-name"] == "é"
    if not client.is_wsgi:  # A WSGI server joins repeats itself.
        assert (doc["x-n"], doc["cookie"]) == ("1, 2", "a=1; b=2")


def test_chunked_upload(client):
    assert client.post("/give", content=iter([b"[1,", b"2]"]), headers={"content-type": "text/plain"}).json() == "[1,2]"
    assert client.post("/small", content=iter([b"x" * 60] * 2)).status_code == 413


@pytest.mark.parametrize("path", [b"/digest", b"/digest-sync"])
@pytest.mark.parametrize("framing", [b"Content-Length: 100", b"Transfer-Encoding: chunked"])
def test_a_partial_upload_is_never_whole(client, path, framing):
    with begin(client, b"POST " + path, framing, body=b"4\r\npart\r\n"):
        wait_until(lambda: client.in_flight() == 1)
    wait_until(lambda: client.in_flight() == 0)
    assert client.events() == []


@pytest.mark.parametrize("path", [b"/sleep", b"/impatient"])
def test_a_client_that_goes_silent_in_mid_body_times_out(client, path):
    assert answer(begin(client, b"POST " + path, b"Content-Length: 100", body=b"part"))[0] == 504


def test_too_large_is_refused_unread(client):
    assert answer(begin(client, b"POST /small", b"Content-Length: 101", b"Expect: 100-continue"))[0] == 413


@both_kinds
def test_a_client_that_sends_all_before_it_reads(client, kind):
    body = random.Random(2).randbytes(1 << 20) * 40
    connection = begin(client, b"POST /pipe" + kind.encode(), b"Content-Length: %d" % len(body), body=body)
    status, echoed = answer(connection)
    assert (status, len(echoed), echoed == body) == (200, len(body), True)


@both_kinds
def test_a_client_that_leaves_an_endless_stream(client, kind):
    logged = client.log.read_text()
    with begin(client, b"GET /stream%s?do=endless" % kind.encode()) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    wait_until(lambda: client.events() == ["stream closed"])
    assert "Traceback" not in client.log.read_text().removeprefix(logged)


@both_kinds
def test_chunks_are_not_held_back(client, kind):
    with client.stream("GET", f"/stream{kind}", params={"do": ["a", *["0.5", "b"] * 20]}) as response:
        chunks = response.iter_raw()
        assert next(chunks) == b"a"
        assert client.events() == []


@both_kinds
def test_twenty_megabytes_each_way(client, kind):
    body = random.Random(3).randbytes(20_000_000)
    assert client.put(f"/digest{kind}", content=body).json()["sha256"] == hashlib.sha256(body).hexdigest()
    assert client.put(f"/pipe{kind}", content=body).content == body
