import asyncio
import gzip
import json
import time
from email.utils import formatdate
from urllib.parse import parse_qs, unquote, urlsplit

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.steps.http_support import http
from tests.steps.support import failure, load, mistakes, run
from tests.steps.upstream import HANG, Raw, Upstream, in_turn
from tests.support import free_port, wait_until
from ultra_asgi import HTTPError, TriggeredTask
from ultra_asgi.connectors.http.urls import UrlTemplate, url_expression
from ultra_asgi.http.content import FORM


@pytest.mark.parametrize(
    "url",
    [
        "/v1/users/${$id}",
        "`v1/users/${$id}`",
        "${_base}/v1/users/${$id}",
        "`${_base}${_version}/users/${$id}`",
        "_base + '/v1/users/' + $id",
        "_base + '/v1/users/' + encodeURIComponent($id)",
    ],
)
async def test_a_value_in_a_path_stays_a_value(upstream, url):
    outputs = await run(http(upstream, url), {"id": "../x?y#z @é%2F"})
    assert outputs == [{"status": 200, "content": {"target": "/v1/users/..%2Fx%3Fy%23z%20%40%C3%A9%252F"}}]


@given(st.text() | st.text("./?#@:\\%2e&= "))
def test_any_value_arrives_whole_or_is_refused(value):
    template = UrlTemplate(url_expression("http://host/a/${$v}/b?q=${$v}&r=1").parts(), "")
    if value in ("", ".", ".."):
        with pytest.raises(HTTPError):
            template.render({"v": value}, {})
        return
    url = urlsplit(template.render({"v": value}, {}))
    assert url.netloc == "host"
    assert [unquote(segment) for segment in url.path.split("/")] == ["", "a", value, "b"]
    assert parse_qs(url.query) == {"q": [value], "r": ["1"]}


@pytest.mark.parametrize(
    ("url", "document"),
    [
        ("/a/${$v}", {"v": ".."}),
        ("/a/${$v}?b", {"v": ""}),
        ("/a/${$v}${$v}/b", {"v": "."}),
        ("/a/${$v}.${$v}", {"v": ""}),
        ("/a/${encodeURIComponent($v)}", {"v": ".."}),
        ("/a/${$v.split('/')}", {"v": "b/../c"}),
        ("/a/${$v.split('/')}", {"v": "../c"}),
        ("$v", {"v": ".."}),
    ],
)
async def test_a_value_cannot_climb_or_vanish(upstream, url, document):
    assert (await failure(http(upstream, url), document)).status == 400
    assert not upstream.seen


async def test_a_list_gives_segments_and_null_is_an_error(upstream):
    await run(http(upstream, "/files/${$v}"), {"v": ["a b", 1]})
    assert upstream.seen[0].target == "/files/a%20b/1"
    assert "is null" in str(await failure(http(upstream, "/files/${$v}"), {"v": None}))


async def test_a_value_cannot_choose_the_host(upstream):
    with Upstream() as other:
        assert "cannot choose the host" in str(await failure(http(upstream, "_base + $v"), {"v": f"@{other.host}"}))
        await run(http(upstream, "$v"), {"v": other.url})
        assert upstream.seen[0].target.startswith("/http%3A%2F%2F")
        assert "not on the account's host" in str(await failure(http(upstream, other.url)))
        assert not other.seen


async def test_a_documents_own_url_must_be_on_a_listed_host(upstream):
    pipeline = load({"call": {"kind": "http", "url": "$link", "hosts": [upstream.host]}})
    assert (await run(pipeline, {"link": f"{upstream.url}/a?b"}))[0]["content"] == {"target": "/a?b"}
    with Upstream() as other:
        for link in (other.url, f"http://{upstream.host}@{other.host}/", "nonsense", f"ftp://{upstream.host}"):
            assert (await failure(pipeline, {"link": link})).status == 400
        assert not other.seen


async def test_query_and_headers(upstream):
    account = {"token": "t0ken", "headers": {"X-Team": "a"}, "query": {"key": "k&"}}
    query = {"q": "$q", "tag": ["'a'", True], "none": None}
    headers = {"X-Count": 2, "x-none": None, "host": "'elsewhere'", "content-length": 9}
    await run(http(upstream, "/s?fixed=1", account, query=query, headers=headers), {"q": "a&b=c"})
    (seen,) = upstream.seen
    assert seen.target == "/s?fixed=1&q=a%26b%3Dc&tag=a&tag=true&key=k%26"
    assert {name.lower(): value for name, value in seen.headers.items()} == {
        "host": upstream.host,
        "accept": "application/json, */*;q=0.8",
        "accept-encoding": "gzip",
        "user-agent": "ultra-asgi",
        "authorization": "Bearer t0ken",
        "x-team": "a",
        "x-count": "2",
    }


async def test_a_header_cannot_hold_a_line_break(upstream):
    error = await failure(http(upstream, headers={"x-a": "$v"}), {"v": "a\r\nx-b: c"})
    assert "control character" in str(error)
    assert not upstream.seen


async def test_basic_authentication(upstream):
    await run(http(upstream, account={"username": "Aladdin", "password": "open sesame"}))
    await run(load({"call": {"kind": "http", "url": f"http://Aladdin:open%20sesame@{upstream.host}/"}}))
    assert [seen.headers["authorization"] for seen in upstream.seen] == ["Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="] * 2


@pytest.mark.parametrize(
    ("value", "given_type", "content_type", "body"),
    [
        ({"a": [1]}, None, "application/json", b'{"a":[1]}'),
        ("é", None, "text/plain; charset=utf-8", "é".encode()),
        (b"\0", None, "application/octet-stream", b"\0"),
        ({"a": "b c"}, "application/x-www-form-urlencoded", "application/x-www-form-urlencoded", b"a=b%20c"),
        ({"a": {"b": 1, "c": [2, None]}, "d": [3, 4]}, FORM, FORM, b"a%5Bb%5D=1&a%5Bc%5D%5B0%5D=2&d=3&d=4"),
        ({"a": [{"b": "&"}]}, FORM, FORM, b"a%5B0%5D%5Bb%5D=%26"),
        ({"a": "é"}, f"{FORM}; charset=latin-1", f"{FORM}; charset=latin-1", b"a=%E9"),
        ("é", "text/xml; charset=ISO-8859-1", "text/xml; charset=ISO-8859-1", b"\xe9"),
        (["é"], "application/json; charset=latin-1", "application/json; charset=latin-1", b'["\xe9"]'),
        pytest.param(bytes(3_000_000), None, "application/octet-stream", bytes(3_000_000), id="large"),
        ({"task_name": "t", "cookie": "c"}, None, "application/json", b'{"task_name":"t","cookie":"c"}'),
    ],
)
async def test_bodies(upstream, value, given_type, content_type, body):
    await run(http(upstream, body="$v", headers={"content-type": "$type"}), {"v": value, "type": given_type})
    (seen,) = upstream.seen
    assert (seen.method, seen.headers["content-type"], seen.body) == ("POST", content_type, body)


@pytest.mark.parametrize(
    ("headers", "body", "content"),
    [
        ({"content-type": "application/json"}, b"\xef\xbb\xbf[18446744073709551617]", [18446744073709551617]),
        ({"content-type": "text/plain; charset=latin-1"}, b"\xe9", "é"),
        ({"content-type": "application/json", "content-encoding": "gzip"}, gzip.compress(b"[1]"), [1]),
        ({}, b"\0", b"\0"),
        ({"content-type": "application/json"}, b"", None),
    ],
)
async def test_content(upstream, headers, body, content):
    upstream.answer = lambda seen: (200, headers, body)
    assert await run(http(upstream)) == [{"status": 200, "content": content}]


async def test_into_allowed_statuses_and_response_headers(upstream):
    upstream.answer = lambda seen: (404, {"ETag": "7"}, "gone")
    pipeline = http(upstream, into="$got", allow_status=[404], response_headers=["ETag"])
    assert await run(pipeline, {"a": 1}) == [{"a": 1, "got": {"status": 404, "etag": "7", "content": "gone"}}]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, {}, b""), "answered 404"),
        ((503, {"content-type": "application/json"}, b"<html>"), "answered 503"),
        ((200, {"content-type": "application/json"}, b"{"), "malformed JSON"),
        ((200, {}, b"x" * 2001), "larger than 2000 bytes"),
        ((200, {"content-length": None, "connection": "close"}, b"x" * 2001), "larger than 2000 bytes"),
        ((200, {"content-encoding": "gzip"}, gzip.compress(bytes(1_000_000))), "larger than 2000 bytes"),
        ((200, {"content-length": 10, "connection": "close"}, b"part"), "failed"),
        ((302, {"location": "/again"}, b""), "more than 5 times"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_the_other_servers_fault_is_a_502_that_keeps_the_url_private(upstream, reply, message):
    upstream.answer = lambda seen: reply
    error = await failure(http(upstream, "/private?key=private", max_response=2000))
    assert (error.status, message in str(error)) == (502, True)
    assert "private" not in str(error)
    assert "127.0.0.1" not in error.detail


async def test_a_fallback_applies_to_the_other_servers_4xx(upstream):
    upstream.answer = lambda seen: (404, {}, b"")
    assert await run(http(upstream, fallback="none")) == ["none"]


async def test_a_refused_connection_is_502():
    assert (await failure(load({"call": {"kind": "http", "url": f"http://127.0.0.1:{free_port()}"}}))).status == 502


async def test_connections_are_reused_and_cookies_are_not(upstream):
    upstream.answer = lambda seen: (200, {"set-cookie": "session=someone"}, 1)
    pipeline = http(upstream, max_connections=4)
    await asyncio.gather(*(pipeline.run({}) for _ in range(40)))
    await run(pipeline)
    assert len({seen.port for seen in upstream.seen}) <= 4
    assert not any("cookie" in seen.headers for seen in upstream.seen)


async def test_a_timeout_closes_its_connection_and_frees_its_slot(upstream):
    upstream.answer = lambda seen: HANG if seen.target == "/slow" else "fast"
    pipeline = http(upstream, "/${$v}", timeout=1, max_connections=1, fallback="late")
    assert await pipeline.run({"v": "slow"}) == ["late"]
    assert (await run(pipeline, {"v": "fast"}))[0]["content"] == "fast"
    wait_until(lambda: upstream.abandoned)


@pytest.mark.parametrize(("status", "method", "body"), [(303, "GET", b""), (307, "POST", b"1")])
async def test_a_redirect_on_the_same_host_is_followed(upstream, status, method, body):
    upstream.answer = lambda seen: (status, {"location": "new"}, b"") if seen.target == "/old" else "here"
    assert (await run(http(upstream, "/old", body=1)))[0]["content"] == "here"
    assert (upstream.seen[1].method, upstream.seen[1].target, upstream.seen[1].body) == (method, "/new", body)


async def test_a_redirect_to_another_host_needs_listing_and_takes_no_credentials(upstream):
    account = {"token": "t0ken", "headers": {"x-api-key": "k3y0"}, "query": {"key": "k3y1"}}
    with Upstream() as other:
        upstream.answer = lambda seen: (302, {"location": other.url}, b"")
        assert "list it in `hosts`" in str(await failure(http(upstream, account=account)))
        assert not other.seen
        other.answer = lambda seen: (302, {"location": "/on"}, b"") if seen.target == "/" else 1
        await run(http(upstream, account=account, hosts=[other.host]))
        await run(http(upstream, "$link", account, hosts=[other.host]), {"link": other.url})
        assert [seen.target for seen in other.seen] == ["/", "/on"] * 2
        assert all({"authorization", "x-api-key"}.isdisjoint(seen.headers) for seen in other.seen)


async def test_no_client_chooses_the_host_through_a_param(upstream):
    call = {"kind": "http", "url": "${_base}/users/${_id}"}
    for step in (call, {"kind": "pipeline", "steps": {"call": call}}):
        task = TriggeredTask(load({"it": step}, params={"base": upstream.url, "id": "1"}), query_params=["base", "id"])
        async with httpx.AsyncClient(transport=httpx.ASGITransport(task), base_url="http://test") as client:
            assert (await client.get("/", params={"id": "/a"})).json()[0]["content"] == {"target": "/users/%2Fa"}
            assert (await client.get("/", params={"base": upstream.url})).status_code == 400
        await task.aclose()


def test_no_document_chooses_the_host_through_a_childs_param():
    child = {"kind": "pipeline", "steps": {"call": {"kind": "http", "url": "https://${_tenant}.example.com/"}}}
    assert "chooses a host" in mistakes({"it": child | {"params": {"tenant": "$tenant"}}})
    assert load({"it": child | {"params": {"tenant": "_own"}}}, params={"own": "a"}).host_params == {"own"}


def test_an_observed_pipeline_still_knows_which_params_choose_a_host():
    child = {"kind": "pipeline", "steps": {"call": {"kind": "http", "url": "${_base}/users"}}}
    pipeline = load({"it": child}, params={"base": "http://127.0.0.1"})
    assert pipeline.observed(None, traced=True).host_params == {"base"}


def three_pages(seen):
    page = int(parse_qs(urlsplit(seen.target).query).get("page", [1])[0])
    following = f"/list?size=2&page={page + 1}" if page < 3 else None
    content = {"items": [page * 10, page * 10 + 1], "next": following, "cursor": following and page + 1}
    return 200, {"link": following and f'<{following}>; rel="next"'}, content


@pytest.mark.parametrize(
    "following",
    [{}, {"next": "$content.next"}, {"next": {"page": "$content.cursor"}}, {"next": "$page < 3 && {page: $page + 1}"}],
)
async def test_paging(upstream, following):
    upstream.answer = three_pages
    pipeline = http(upstream, "/list?size=2", paging={"items": "$content.items", **following})
    assert await run(pipeline) == [10, 11, 20, 21, 30, 31]
    assert upstream.seen[-1].target == "/list?size=2&page=3"


async def test_paging_has_a_limit_and_stays_on_its_host(upstream):
    upstream.answer = three_pages
    assert "more than 2 pages" in str(await failure(http(upstream, paging={"max_pages": 2})))
    with Upstream() as other:
        assert "another host" in str(await failure(http(upstream, paging={"next": json.dumps(other.url)})))
        assert not other.seen


async def test_head_stops_the_paging(upstream):
    upstream.answer = three_pages
    call = {"kind": "http", "url": upstream.url, "paging": {"items": "$content.items"}}
    assert await run(load({"call": call, "first": {"kind": "head", "count": 3}})) == [10, 11, 20]
    assert len(upstream.seen) == 2


async def test_a_binary_body_feeds_a_parser(upstream):
    upstream.answer = lambda seen: (200, {"content-type": "text/csv"}, b"a,b\n" + b"1,2\n" * 300_000)
    steps = {
        "call": {"kind": "http", "url": upstream.url, "binary": True},
        "rows": {"kind": "csv_parser"},
        "sum": {"kind": "aggregate", "fields": {"b": {"sum": "$b"}}},
    }
    assert await run(load(steps)) == [{"b": 600_000}]


@pytest.mark.parametrize(("settings", "writes"), [({}, False), ({"method": "head"}, False), ({"body": 1}, True)])
def test_only_get_and_head_do_not_write(upstream, settings, writes):
    assert http(upstream, **settings).graph.nodes["call"].action.writes is writes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "$link"}, "cannot choose the host"),
        ({"url": "https://${$tenant}.example.com/"}, "cannot choose the host"),
        ({"url": "'https://example.com' + $path"}, "cannot choose the host"),
        ({"url": "https://example.com:${$port}/"}, "cannot choose the host"),
        ({"url": "https://example.com/users/{id}"}, "write ${$id}"),
        ({"url": "https://example.com/users/$id"}, "write ${$id}"),
        ({"url": "${API_URL}/users"}, "account's `url`"),
        ({"url": "${_base}/users"}, 'no param "_base"'),
        ({"url": "/users"}, "must begin with http://"),
        ({"url": "example.com/users"}, "http://"),
        ({}, '"url" is missing'),
        ({"url": "$link", "hosts": ["https://example.com"]}, "a host alone"),
        ({"url": "https://example.com", "upload": True, "body": 1}, "leave out"),
        ({"url": "https://example.com", "binary": True, "paging": {}}, "leave out"),
    ],
)
def test_mistakes(settings, message):
    assert message in mistakes({"call": {"kind": "http", **settings}})


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        *((text, text) for text in ("application/json", "2024-06", "Bearer a_b", "it's", "Mozilla/5.0 (X11)", "")),
        ("'quoted'", "quoted"),
        ("$id", "7"),
        ("_version", "/v1"),
        ("Bearer ${$id + 1}", "Bearer 8"),
        ("Math.max(1, 2)", "2"),
        ("60 * 60", "3600"),
    ],
)
async def test_a_query_value_is_text_unless_it_computes(upstream, written, sent):
    [output] = await run(http(upstream, query={"q": written}), {"id": 7})
    assert unquote(output["content"]["target"]) == f"/?q={sent}"


@pytest.mark.parametrize(("written", "advice"), [("Bearer $id", "unexpected"), ("Bearer ${TOKEN}", "an account")])
def test_a_header_that_may_mean_a_value_is_never_sent_as_text(written, advice):
    found = mistakes({"call": {"kind": "http", "url": "http://127.0.0.1/", "headers": {"a": written, "b": "c/d"}}})
    assert found.startswith("steps.call.headers.a: ")
    assert advice in found
    assert "headers.b" not in found


@pytest.mark.parametrize("link", ["</p?c=a;b>; rel=next", '</a>; rel=prev, </p?c=a;b>; c="YQ=="; rel="Next last"'])
async def test_every_spelling_of_a_next_link_is_followed(upstream, link):
    upstream.answer = lambda seen: (200, {}, [2]) if "c=a" in seen.target else (200, {"link": link}, [1])
    assert await run(http(upstream, paging={"items": "$content"})) == [1, 2]


@pytest.mark.parametrize(
    ("value", "content_type", "message"),
    [
        ("€", "text/plain; charset=latin-1", "cannot hold"),
        ("a", "text/plain; charset=klingon", 'unknown charset "klingon"'),
        ({"a": {"b][admin": 1}}, FORM, "cannot hold [ or ]"),
    ],
)
async def test_a_body_that_cannot_be_written_is_not_sent(upstream, value, content_type, message):
    error = await failure(http(upstream, body="$v", headers={"content-type": "$t"}), {"v": value, "t": content_type})
    assert (type(error), message in str(error), upstream.seen) == (ValueError, True, [])


@pytest.mark.parametrize("following", ["$content.meta.next", {"page": "$content.meta.page"}])
@pytest.mark.parametrize("last", [{}, {"items": None, "meta": None}, {"items": [], "meta": {}}, (204, {}, b"")])
async def test_a_last_page_may_leave_out_its_fields(upstream, following, last):
    more = {"meta": {"next": "/more", "page": 2}}
    upstream.answer = in_turn({"items": [1], **more}, more, {"items": [2], **more}, last)
    assert await run(http(upstream, paging={"items": "$content.items", "next": following})) == [1, 2]


async def test_counted_pages_end_where_the_items_do(upstream):
    upstream.answer = in_turn({"items": [1]}, {})
    assert await run(http(upstream, paging={"items": "$content.items", "next": {"page": "$page + 1"}})) == [1]
    assert len(upstream.seen) == 2


async def test_a_next_page_is_relative_to_where_a_redirect_led(upstream):
    upstream.answer = in_turn((302, {"location": "/v2/list"}, b""), (200, {"link": "<?p=2>; rel=next"}, [1]), [2])
    assert await run(http(upstream, "/v1/list", paging={"items": "$content"})) == [1, 2]
    assert upstream.seen[-1].target == "/v2/list?p=2"


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("/a%2fb/%7E//c?x=%2C,&y='z'+[1]&&w", "/a%2fb/%7E//c?x=%2C,&y='z'+[1]&&w"),
        ("/a b/é?q=é#part", "/a%20b/%C3%A9?q=%C3%A9"),
        ("/a/../b/./.c?d=/../", "/b/.c?d=/../"),
    ],
)
async def test_a_url_goes_out_as_it_is_written(upstream, url, target):
    await run(http(upstream, url))
    assert upstream.seen[0].target == target


async def test_details_and_repeated_headers(upstream):
    lines = b"HTTP/1.1 201 Made it\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n"
    upstream.answer = lambda seen: Raw([lines])
    [output] = await run(http(upstream, details=True, response_headers=["set-cookie"]))
    assert output == {
        "status": 201,
        "set-cookie": ["a=1", "b=2"],
        "content": None,
        "headers": {"set-cookie": "a=1, b=2", "content-length": "0"},
        "reason": "Made it",
        "version": "HTTP/1.1",
    }


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        ((402, {}, {"code": "card_declined"}), {"code": "card_declined"}),
        ((401, {}, {"bad": "Bearer t0ken-0f-ours"}), {"bad": "Bearer ***"}),
        ((503, {"content-type": "application/json"}, b"<html>"), "<html>"),
        ((500, {}, b"x" * 1_000_000), "x" * 65_536),
        ((404, {}, b""), None),
        ((500, {"content-length": 99}, b"stalls"), "stalls"),
    ],
    ids=["json", "secret", "malformed", "large", "empty", "stalled"],
)
async def test_a_failure_holds_what_the_service_answered(upstream, reply, content):
    upstream.answer = lambda seen: reply
    error = await failure(http(upstream, account={"token": "t0ken-0f-ours"}))
    assert error.fields == {"upstream": {"status": reply[0], "content": content}}
    assert str(error) == f"GET {upstream.host} answered {reply[0]}"


async def test_retry_after_is_seconds_or_a_date(upstream):
    async def retry_after(text):
        upstream.answer = lambda seen: (503, {"retry-after": text}, b"")
        return (await failure(http(upstream))).retry_after

    assert [await retry_after(text) for text in ("2", "soon", "-1", None, formatdate(0))] == [2, None, None, None, 0]
    assert 3000 < await retry_after(formatdate(time.time() + 3600, usegmt=True)) <= 3600
