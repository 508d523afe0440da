"""What goes over the wire: framing, reuse, TLS and proxies."""

import asyncio
import itertools
import ssl
import subprocess
import sys
import threading

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from tests.steps.http_support import http
from tests.steps.support import failure, mistakes, run
from tests.steps.upstream import DROP, HANG, Raw, Upstream, in_turn
from tests.support import ROOT, program
from ultra_asgi.connectors.http import connection
from ultra_asgi.connectors.http.address import parse_address
from ultra_asgi.connectors.http.client import get_json
from ultra_asgi.errors import CallError

OK = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
HELLO = OK + b"content-length: 5\r\n\r\nhello"
each_loop = pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


async def contents(pipeline, times):
    try:
        return [(await pipeline.run({}))[0]["content"] for _ in range(times)]
    finally:
        await pipeline.aclose()


@each_loop
@pytest.mark.parametrize(
    ("raw", "stays"),
    [
        (HELLO, True),
        (CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\ncontent-type: a/b\r\n\r\n", True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\ncontent-type: a/b\r\n\r\n" + HELLO, True),
        (HELLO.replace(b"\r\n", b"\n"), True),
        (OK + b"x-folded: a\r\n b\r\ncontent-length: 5\r\n\r\nhello", True),
        (OK.replace(b"1.1", b"1.0") + b"\r\nhello", False),
    ],
    ids=["length", "chunks", "interim", "bare line feeds", "folded", "until the end"],
)
def test_each_framing_is_read_however_it_is_cut(upstream, run_loop, raw, stays):
    upstream.answer = in_turn(Raw([raw], stays), Raw([bytes([byte]) for byte in raw], stays))
    assert run_loop(contents(http(upstream), 2)) == ["hello", "hello"]
    assert len({seen.port for seen in upstream.seen}) == (1 if stays else 2)


@pytest.mark.parametrize(
    "raw",
    [
        HELLO[:-1],
        HELLO[:20],
        CHUNKED + b"5\r\nhello\r\n",
        CHUNKED + b"zz\r\n",
        OK + b"content-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n",
        b"SSH-2.0\r\n",
    ],
)
async def test_a_response_that_is_not_whole_fails(upstream, raw):
    upstream.answer = lambda seen: Raw([raw])
    error = await failure(http(upstream))
    assert (error.status, error.is_transient, len(upstream.seen)) == (502, True, 1)


async def test_headers_cannot_go_on_for_ever(upstream):
    upstream.answer = lambda seen: Raw(itertools.chain([OK, b"x: "], itertools.repeat(b"y" * 4096, 10_000)))
    assert "headers are over" in str(await failure(http(upstream)))


@pytest.mark.parametrize("surplus", [HELLO.replace(b"hello", b"wrong"), b"HTTP/1.1 5"])
async def test_what_follows_a_response_is_never_taken_for_the_next(upstream, surplus):
    upstream.answer = lambda seen: Raw([HELLO + surplus], stays=True)
    assert await contents(http(upstream), 2) == ["hello", "hello"]
    assert upstream.seen[0].port != upstream.seen[1].port


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304), ("GET", 204)])
async def test_a_length_without_a_body_is_not_waited_for(upstream, method, status):
    upstream.answer = lambda seen: (status, {"content-length": 1 << 40}, b"")
    assert await contents(http(upstream, method=method, allow_status=[304]), 2) == [None, None]
    assert upstream.seen[0].port == upstream.seen[1].port


async def test_a_read_is_sent_again_where_a_kept_connection_was_closed(upstream):
    upstream.answer = in_turn(1, DROP, 2)
    assert await contents(http(upstream), 2) == [1, 2]


async def test_a_post_is_never_sent_again_unasked(upstream):
    upstream.answer = in_turn(1, DROP, 2)
    pipeline = http(upstream, body=1)
    await pipeline.run({})
    error = await failure(pipeline)
    assert (error.is_transient, error.may_repeat, len(upstream.seen)) == (True, False, 2)


@each_loop
def test_a_post_avoids_a_connection_that_closed_while_the_loop_was_busy(upstream, run_loop):
    hang_up, closed = threading.Event(), threading.Event()

    def then_wait():
        yield HELLO
        hang_up.wait(30)

    close = upstream.shutdown_request
    upstream.shutdown_request = lambda request: (close(request), closed.set())
    upstream.answer = in_turn(Raw(then_wait()), 2)

    async def twice(pipeline):
        await pipeline.run({})
        hang_up.set()
        closed.wait(30)
        return await contents(pipeline, 1)

    assert run_loop(twice(http(upstream, body=1))) == [2]


async def test_a_silent_server_is_given_up_on(upstream, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(connection, "SILENT_SECONDS", 0.1)
    upstream.answer = lambda seen: HANG
    assert (await failure(http(upstream))).status == 504


async def test_cancelled_calls_leave_each_other_caller_its_own_answer(upstream):
    pipeline = http(upstream, "/${$n}", max_connections=3)
    runs = [asyncio.create_task(pipeline.run({"n": number})) for number in range(120)]
    for number in range(0, 120, 3):
        await asyncio.wait([runs[number]])
        runs[number + 2].cancel()
    for number, outputs in enumerate(await asyncio.gather(*runs, return_exceptions=True)):
        if number % 3 != 2:
            assert outputs[0]["content"] == {"target": f"/{number}"}
    assert (await run(pipeline, {"n": "last"}))[0]["status"] == 200


@pytest.mark.slow
def test_a_forked_process_has_connections_of_its_own(upstream):
    script = f"""
import asyncio, os
from ultra_asgi import Pipeline
pipeline = Pipeline({{"call": {{"kind": "http", "url": "{upstream.url}"}}}})
loop = asyncio.new_event_loop()
loop.run_until_complete(pipeline.run({{}}))
if not os.fork():
    asyncio.run(pipeline.run({{}}))
    os._exit(0)
os.wait()
loop.run_until_complete(pipeline.run({{}}))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT, timeout=60)
    parent, child, _ = (seen.port for seen in upstream.seen)
    assert parent != child


@pytest.fixture
def certified(tmp_path):
    """Give a server's context, whose certificate is also its clients' and their authority."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey ed25519 -passout pass:0pen-sesame -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key, "0pen-sesame")
    tls.load_verify_locations(certificate)
    trust = {"ca_file": str(certificate)}
    return tls, trust, trust | {"cert_file": str(certificate), "key_file": str(key), "key_password": "0pen-sesame"}


async def test_a_certificate_is_checked(certified):
    tls, trust, _ = certified
    with Upstream(tls) as server:
        error = await failure(http(server))
        assert ("CERTIFICATE_VERIFY_FAILED" in str(error), error.is_transient) == (True, False)
        assert (await run(http(server, account=trust)))[0]["status"] == 200


async def test_a_client_certificate_is_shown_only_to_the_accounts_host(certified):
    tls, trust, identity = certified
    tls.verify_mode = ssl.CERT_REQUIRED
    with Upstream(tls) as server, Upstream(tls) as other:
        assert (await failure(http(server, account=trust))).status == 502
        assert (await run(http(server, account=identity)))[0]["status"] == 200
        server.answer = lambda seen: (302, {"location": other.url}, b"")
        assert (await failure(http(server, account=identity, hosts=[other.host]))).status == 502
        assert not other.seen


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key_password": ""}, "do not fit together"),
        ({"key_file": "absent.pem"}, '`key_file` "absent.pem" does not exist'),
        ({"cert_file": None}, "needs a `cert_file`"),
        ({"ca_file": __file__}, "holds no certificate"),
    ],
)
def test_a_wrong_certificate_is_a_mistake_at_load(certified, change, message):
    accounts = {"api": {"url": "https://127.0.0.1", **certified[2], **change}}
    assert message in mistakes({"call": {"kind": "http", "account": "api"}}, accounts=accounts)


async def test_the_environments_proxy_is_used(upstream, monkeypatch):
    with Upstream() as proxy:
        monkeypatch.setenv("http_proxy", f"http://a:b@{proxy.host}")
        await run(http(upstream, "/direct"))
        monkeypatch.setenv("no_proxy", "")
        await run(http(upstream, "/proxied"))
        assert [seen.target for seen in upstream.seen + proxy.seen] == ["/direct", f"{upstream.url}/proxied"]
        assert proxy.seen[0].headers["proxy-authorization"] == "Basic YTpi"


@each_loop
def test_https_goes_through_a_tunnel(certified, monkeypatch, run_loop):
    tls, trust, _ = certified
    with Upstream(tls) as server, Upstream() as proxy:
        monkeypatch.setenv("https_proxy", f"http://a:b@{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        assert run_loop(contents(http(server, account=trust, body=1), 2)) == [{"target": "/"}] * 2
        [tunnel] = proxy.seen
        assert (tunnel.method, tunnel.target, tunnel.headers["proxy-authorization"]) == (
            "CONNECT",
            server.host,
            "Basic YTpi",
        )
        assert "proxy-authorization" not in server.seen[0].headers
        assert "CERTIFICATE_VERIFY_FAILED" in str(run_loop(failure(http(server))))


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("HTTPS://Example.COM:443?a", ("example.com", 443, "example.com", "/?a")),
        ("http://[::1]:81", ("::1", 81, "[::1]:81", "/")),
        ("http://a@b:c@straße.example/", ("xn--strae-oqa.example", 80, "xn--strae-oqa.example", "/")),
    ],
)
def test_an_address(url, parts):
    address = parse_address(url)
    assert (*address.origin[1:], address.target) == parts


@given(st.text("ab1:@/\\?#[]%. \r\n\0é"))
def test_no_url_can_break_a_requests_head(rest):
    try:
        address = parse_address(f"http://{rest}")
    except ValueError:
        return
    assert all("!" <= character <= "~" for character in address.origin.authority + address.target)
    assert parse_address(str(address))[:2] == address[:2]


async def test_json_is_fetched_outside_a_step(upstream):
    upstream.answer = in_turn({"keys": []}, HANG)
    assert await get_json(upstream.url) == {"keys": []}
    with pytest.raises(CallError, match="did not answer"):
        await get_json(upstream.url, 0.05)
