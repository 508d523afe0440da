"""Each policy around an `http` step, on a server that fails on cue, and the tools that watch such a step."""

import asyncio
import threading
import time

import pytest

from tests.observe.conftest import start_tracing  # noqa: F401
from tests.steps.http_support import http
from tests.steps.support import failure, load, mistakes, run
from tests.steps.upstream import DROP, HANG, Upstream, chunked, in_turn
from tests.support import free_port
from ultra_asgi import Binary, Pipeline, Preview, UltraTask, connect
from ultra_asgi.engine.answers import first_output
from ultra_asgi.testing import async_client, stand_in

KEY = {"Idempotency-Key": "$id"}


def status(code, **headers):
    return code, {name.replace("_", "-"): value for name, value in headers.items()}, b""


@pytest.mark.parametrize(
    ("settings", "reply", "calls"),
    [
        *(({}, status(code), 3) for code in (408, 429, 500, 503)),
        *(({}, status(code), 1) for code in (400, 402, 404)),
        ({}, DROP, 3),
        ({"method": "PUT"}, status(503), 3),
        ({"method": "DELETE"}, DROP, 3),
        *(({"method": "POST"}, reply, 1) for reply in (status(402), status(503), DROP)),
        ({"method": "PATCH"}, status(500), 1),
        ({"method": "POST"}, status(429), 3),
        ({"method": "POST", "headers": KEY}, status(503), 3),
        ({"method": "POST", "headers": KEY}, status(402), 1),
        ({"method": "POST", "headers": {"Idempotency-Key": None}}, status(503), 1),
        ({"retry": {"count": 2, "statuses": [409]}}, status(409), 3),
        ({"retry": {"count": 2, "statuses": [409]}}, status(503), 1),
        ({"binary": True}, status(503), 3),
        ({}, status(503, retry_after=3600), 1),
    ],
)
async def test_what_is_retried(upstream, settings, reply, calls):
    upstream.answer = lambda seen: reply
    assert (await failure(http(upstream, **{"retry": 2} | settings), {"id": 7})).status == 502
    assert len(upstream.seen) == calls


@pytest.mark.parametrize(("settings", "output"), [({}, 1), ({"body": 1}, "late"), ({"body": 1, "headers": KEY}, 1)])
async def test_after_a_timeout_only_a_safe_call_is_retried(upstream, settings, output):
    upstream.answer = in_turn(HANG, 1)
    pipeline = http(upstream, timeout=0.5, retry=3, fallback={"content": "late"}, **settings)
    assert (await run(pipeline, {"id": 7}))[0]["content"] == output


async def test_a_post_that_found_no_server_may_be_repeated():
    error = await failure(load({"call": {"kind": "http", "url": f"http://127.0.0.1:{free_port()}", "body": 1}}))
    assert (error.is_transient, error.may_repeat) == (True, True)


@pytest.mark.parametrize("reply", [status(429), status(503), DROP])
async def test_a_post_is_not_repeated_for_a_failure_behind_its_redirect(upstream, reply):
    upstream.answer = in_turn(status(303, location="/receipt"), reply)
    await failure(http(upstream, body=1, retry=2))
    assert [seen.method for seen in upstream.seen].count("POST") == 1


async def test_retry_after_is_honoured(upstream):
    times = []
    answer = in_turn(status(429, retry_after=1), 1)
    upstream.answer = lambda seen: times.append(time.monotonic()) or answer(seen)
    await run(http(upstream, retry=1))
    assert times[1] - times[0] >= 0.99  # A busy machine can only make it longer.


async def test_each_page_is_retried_by_itself(upstream):
    def page(number):
        return 200, {"link": f"</{number + 1}>; rel=next" if number < 3 else None}, [number]

    upstream.answer = in_turn(page(1), status(503), page(2), status(503), page(3))
    assert await run(http(upstream, "/1", retry=1, paging={"items": "$content"})) == [1, 2, 3]
    assert [seen.target for seen in upstream.seen] == ["/1", "/2", "/2", "/3", "/3"]


async def test_a_fallback_never_finishes_a_stream_of_pages(upstream):
    upstream.answer = in_turn((200, {"link": "</2>; rel=next"}, [1]), status(503))
    pipeline = http(upstream, fallback="none", paging={"items": "$content"})
    assert "answered 503" in str(await failure(pipeline))
    assert await run(pipeline) == ["none"]


async def test_a_cache_shares_only_equal_calls(upstream):
    pipeline = http(upstream, "/${$id}", headers={"authorization": "$user"}, cache={"ttl": 60}, into="$got")
    documents = [{"id": id, "user": user, "n": n} for id in "ab" for user in ("ada", "alan") for n in range(3)]
    outputs = await asyncio.gather(*(pipeline.run(dict(document)) for document in documents))
    assert outputs == [[each | {"got": {"status": 200, "content": {"target": f"/{each['id']}"}}}] for each in documents]
    assert len(upstream.seen) == 4


async def test_a_cache_key_may_read_any_field_of_a_request(upstream):
    async with async_client(http(upstream, cache={"ttl": 60, "key": "$['x-tenant']"})) as client:
        assert [(await client.get("/", headers={"x-tenant": name})).status_code for name in "aba"] == [200] * 3
    assert len(upstream.seen) == 2


async def test_a_cache_keeps_no_failure_and_nobody_changes_what_it_keeps(upstream):
    def spoil(document):
        document["content"].append("spoiled")
        return document["content"]

    upstream.answer = in_turn((200, {"content-type": "application/json"}, b"{"), [1])
    pipeline = load({"call": {"kind": "http", "url": upstream.url, "cache": {"ttl": 60}}, "spoil": {"call": spoil}})
    await failure(pipeline)
    assert [await run(pipeline) for _ in range(2)] == [[[1, "spoiled"]]] * 2
    assert len(upstream.seen) == 2


async def test_a_store_shares_pages_but_not_between_accounts(upstream, tmp_path):
    upstream.answer = lambda seen: [2] if "p=2" in seen.target else (200, {"link": "<?p=2>; rel=next"}, [1])
    settings = {"cache": {"ttl": 60, "store": f"sqlite:///{tmp_path}/cache.db"}, "paging": {"items": "$content"}}
    for key, calls in (("first", 2), ("first", 2), ("second", 4)):
        assert await run(http(upstream, account={"query": {"key": key}}, **settings)) == [1, 2]
        assert len(upstream.seen) == calls


@pytest.mark.parametrize("settings", [{"body": 1}, {"binary": True}, {"upload": True, "method": "GET"}])
def test_what_cannot_be_cached(settings):
    assert "remove `cache`" in mistakes({"a": {"kind": "http", "url": "http://a/", "cache": {"ttl": 1}, **settings}})


async def test_a_breaker_opens_for_an_outage_and_not_for_404s(upstream):
    upstream.answer = in_turn(*[status(404)] * 3, status(503))
    pipeline = http(upstream, breaker={"failures": 2, "reset": 60})
    assert [(await failure(pipeline)).status for _ in range(7)] == [502] * 5 + [503] * 2
    assert len(upstream.seen) == 5


async def test_a_rate_refuses_what_has_no_turn_before_the_deadline(upstream):
    async with async_client(http(upstream, rate={"count": 2, "per": 600})) as client:
        assert [(await client.get("/")).status_code for _ in range(3)] == [200, 200, 503]
    assert len(upstream.seen) == 2


async def test_concurrency_overlaps_a_streams_calls_and_keeps_their_order(upstream):
    together = threading.Barrier(4, timeout=20)
    upstream.answer = lambda seen: (together.wait(), seen.target)[1]
    call = {"kind": "http", "url": upstream.url + "/${$}", "concurrency": 4}
    outputs = await run(load({"each": {"kind": "split"}, "call": call}), list(range(12)))
    assert [output["content"] for output in outputs] == [f"/{number}" for number in range(12)]
    assert len({seen.port for seen in upstream.seen}) == 4


async def test_only_an_error_route_sees_what_the_service_answered(upstream):
    upstream.answer = lambda seen: (402, {}, {"code": "declined"})
    call = {"kind": "http", "url": upstream.url, "body": 1}
    explain = {"kind": "mapper", "map": {"$status": "$upstream.status", "$content": "$upstream.content.code"}}
    routed = Pipeline({"call": call, "explain": explain}, [connect("call", error="explain")])
    async with async_client(routed) as client, async_client(Pipeline({"call": call})) as plain:
        told, untold = await client.get("/"), await plain.get("/")
    assert (told.status_code, told.json()) == (402, "declined")
    assert (untold.status_code, "declined" in untold.text) == (502, False)


async def test_a_span_follows_the_conventions_and_shows_no_values(upstream, start_tracing):  # noqa: F811
    spans = start_tracing()
    upstream.answer = in_turn(1, status(503))
    account = {"token": "t0ken-in-path", "query": {"key": "private"}}
    async with async_client(UltraTask(http(upstream, "/t0ken-in-path?q=private&private", account))) as client:
        await client.get("/")
        await client.get("/")
    good, bad = (span for span in spans() if span.name == "call")
    assert good.kind.name == "CLIENT"
    assert dict(good.attributes) == {
        "ultra.step": "call",
        "ultra.step.kind": "http",
        "http.request.method": "GET",
        "server.address": "127.0.0.1",
        "server.port": upstream.server_port,
        "url.full": f"{upstream.url}/***?q=REDACTED&REDACTED",
        "http.response.status_code": 200,
        "network.protocol.version": "1.1",
    }
    assert (bad.attributes["http.response.status_code"], bad.attributes["error.type"]) == (503, "503")
    assert f"{good.context.span_id:016x}" in upstream.seen[0].headers["traceparent"]
    assert "private" not in bad.to_json()


async def test_a_preview_reads_a_stream_with_a_token_and_uploads_nothing(upstream, tmp_path):
    upstream.answer = lambda seen: chunked([b"a\n", b"1\n"], "content-type: text/csv")
    with Upstream() as issuer:
        issuer.answer = lambda seen: {"access_token": "an-access-token"}
        accounts = {"api": {"url": upstream.url, "oauth2": {"token_url": issuer.url, "client_id": "a"}}}
        steps = {
            "get": {"kind": "http", "account": "api", "binary": True, "retry": 1},
            "rows": {"kind": "csv_parser"},
            "file": {"kind": "csv_formatter"},
            "put": {"kind": "http", "account": "api", "upload": True},
        }
        pipeline, preview = load(steps, accounts=accounts), Preview(tmp_path)
        report = await preview.run(pipeline, {})
        assert (report["rows"].documents, report["put"].status) == ([{"a": "1"}], "skipped")
        assert (await preview.run(pipeline, {}))["get"].status == "cached"
        assert [seen.method for seen in upstream.seen] == ["GET"]


async def test_a_stand_in_replaces_the_call(upstream):
    pipeline = http(upstream, cache={"ttl": 60}, retry=1, paging={"items": "$content"})
    assert await run(stand_in(pipeline, call={"id": 1})) == [{"id": 1}]
    uploading = stand_in(http(upstream, upload=True), call={"status": 201})
    assert await run(uploading, Binary({}, b"a")) == [{"status": 201}]
    assert not upstream.seen


def nested(upstream, first, **policies):
    """A `pipeline` step that calls /first with these settings, and then GETs /second."""
    steps = {"first": {"kind": "http", "url": f"{upstream.url}/first", **first}}
    steps["second"] = {"kind": "http", "url": f"{upstream.url}/second"}
    return load({"both": {"steps": steps, **policies}})


@pytest.mark.parametrize(
    ("first", "reply", "calls"),
    [
        ({"method": "POST"}, status(200), 2),
        ({"method": "POST", "fallback": {}}, status(500), 2),
        ({"method": "POST", "headers": KEY}, status(200), 6),
        ({"method": "PUT"}, status(200), 6),
        ({"method": "POST"}, status(429), 3),
    ],
)
async def test_a_retry_of_nested_steps_repeats_no_post_that_took_effect(upstream, first, reply, calls):
    upstream.answer = lambda seen: reply if seen.target == "/first" else status(503)
    await failure(nested(upstream, first, retry=2), {"id": 7})
    assert len(upstream.seen) == calls


@pytest.mark.parametrize(("inner", "outer"), [({"timeout": 0.5}, {}), ({}, {"timeout": 0.5})])
async def test_a_retry_of_nested_steps_repeats_no_post_that_timed_out(upstream, inner, outer):
    upstream.answer = lambda seen: HANG
    assert isinstance(await failure(nested(upstream, {"method": "POST", **inner}, retry=2, **outer)), TimeoutError)
    assert len(upstream.seen) == 1


async def test_a_task_builds_only_the_standard_fields_that_a_call_reads(upstream, caplog):
    async def post(url, **request):
        async with async_client(http(upstream, url)) as client:
            return (await client.post("/?q=a", headers={"x-tier": "gold"}, **request)).status_code

    upstream.answer = lambda seen: status(200)
    assert first_output(http(upstream, "/${$query.q}")._program, {}, False, print).reads == {"query"}
    assert await post("/${$query.q}/${$content.id}", json={"id": 7}) == 200
    assert [seen.target for seen in upstream.seen] == ["/a/7"]
    assert await post("/${$content.id}") == 400
    assert await post("/${$tier}") == 500
    assert 'did you mean "x-tier"' in caplog.text
