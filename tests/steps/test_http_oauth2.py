import asyncio
import json
import threading
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from tests.steps.http_support import http
from tests.steps.support import failure, load, mistakes, run
from tests.steps.upstream import Upstream, in_turn
from tests.support import wait_until
from ultra_asgi.connectors.http import oauth2


class Issuer(Upstream):
    """Issues `access-1`, `access-2` and so on, each with a new refresh token, once its `gate` is open."""

    def __init__(self):
        super().__init__()
        self.gate = threading.Event()
        self.gate.set()
        self.answer = self.issue

    def issue(self, seen):
        number = len(self.seen)
        self.gate.wait(30)
        return {"access_token": f"access-{number}", "refresh_token": f"refresh-{number}", "expires_in": "3600"}

    def account(self, **settings):
        return {"oauth2": {"token_url": self.url, "client_id": "an id", "client_secret": "s3:cret", **settings}}

    def forms(self):
        return [dict(parse_qsl(seen.body.decode())) for seen in self.seen]


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server


def tokens(upstream):
    return [seen.headers.get("authorization", "").removeprefix("Bearer ") for seen in upstream.seen]


def accepting(token):
    return lambda seen: 1 if seen.headers["authorization"] == f"Bearer {token}" else (401, {}, b"")


async def test_the_steps_of_an_account_share_one_token(upstream, issuer):
    account = {"url": upstream.url, **issuer.account(scope=["read", "write"], params={"audience": "crm"})}
    pipeline = load({name: {"kind": "http", "account": "api"} for name in "ab"}, accounts={"api": account})
    await asyncio.gather(*(pipeline.run({}) for _ in range(10)))
    assert tokens(upstream) == ["access-1"] * 20
    assert issuer.forms() == [{"grant_type": "client_credentials", "scope": "read write", "audience": "crm"}]
    assert b64decode(issuer.seen[0].headers["authorization"].removeprefix("Basic ")) == b"an+id:s3%3Acret"


async def test_a_child_pipeline_shares_its_parents_token_and_hides_it(upstream, issuer, tmp_path):
    accounts = {"api": {"url": upstream.url, **issuer.account(refresh_token="refresh-0")}}
    call = {"kind": "http", "account": "api"}
    (tmp_path / "child.json").write_text(json.dumps({"accounts": accounts, "steps": {"call": call}}))
    steps = {"call": call, "child": {"kind": "pipeline", "file": str(tmp_path / "child.json")}}
    upstream.answer = in_turn(1, (403, {}, "not for access-1"))
    error = await failure(load(steps, accounts=accounts))
    assert (error.fields["upstream"]["content"], len(issuer.seen)) == ("not for ***", 1)


async def test_the_secret_can_go_in_the_form(upstream, issuer):
    await run(http(upstream, account=issuer.account(client_auth="body")))
    assert issuer.forms() == [{"grant_type": "client_credentials", "client_id": "an id", "client_secret": "s3:cret"}]
    assert tokens(issuer) == [""]


async def test_many_401s_bring_one_renewal_and_a_rotated_refresh_token_is_kept(upstream, issuer):
    pipeline = http(upstream, account=issuer.account(refresh_token="refresh-0"), body=1)
    for number in (1, 2, 3):
        upstream.answer = accepting(f"access-{number}")
        assert await asyncio.gather(*(pipeline.run({}) for _ in range(8))) == [[{"status": 200, "content": 1}]] * 8
    assert issuer.forms() == [{"grant_type": "refresh_token", "refresh_token": f"refresh-{n}"} for n in range(3)]


async def test_a_second_401_is_a_failure_that_shows_no_token(upstream, issuer):
    upstream.answer = lambda seen: (401, {}, seen.headers["authorization"])
    error = await failure(http(upstream, account=issuer.account()))
    assert error.fields == {"upstream": {"status": 401, "content": "Bearer ***"}}
    assert tokens(upstream) == ["access-1", "access-2"]


async def test_a_token_is_renewed_before_it_expires(upstream, issuer, monkeypatch):
    now = 0
    monkeypatch.setattr(oauth2, "monotonic", lambda: now)
    pipeline = http(upstream, account=issuer.account())
    await pipeline.run({})
    now = 3550
    issuer.gate.clear()
    await pipeline.run({})  # It does not wait for the renewal that it starts.
    assert tokens(upstream) == ["access-1"] * 2
    await asyncio.to_thread(wait_until, lambda: len(issuer.seen) == 2)
    issuer.gate.set()
    now = 3599
    await run(pipeline)
    assert (tokens(upstream)[-1], len(issuer.seen)) == ("access-2", 2)


async def test_a_cancelled_caller_does_not_fail_the_others(upstream, issuer):
    pipeline = http(upstream, account=issuer.account())
    issuer.gate.clear()
    first, second = (asyncio.create_task(pipeline.run({})) for _ in range(2))
    await asyncio.to_thread(wait_until, lambda: issuer.seen)
    first.cancel()
    await asyncio.wait([first])
    issuer.gate.set()
    assert (await second)[0]["status"] == 200
    assert len(issuer.seen) == 1


def test_event_loops_share_a_token(upstream, issuer):
    pipeline = http(upstream, account=issuer.account())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(pipeline.run({})), range(4)))
    assert (tokens(upstream), len(issuer.seen)) == (["access-1"] * 4, 1)


@pytest.mark.parametrize(
    ("reply", "message", "is_transient"),
    [
        ((401, {}, {"error": "invalid_client"}), "answered 401 (invalid_client)", False),
        ((503, {}, b""), "answered 503", True),
        ({"access_token": "a\r\nb"}, "no usable `access_token`", False),
        ([], "no usable `access_token`", False),
    ],
)
async def test_a_failed_renewal_says_why_and_is_not_kept(upstream, issuer, reply, message, is_transient):
    issuer.answer = in_turn(reply, {"access_token": "good"})
    pipeline = http(upstream, account=issuer.account(), body=1)
    error = await failure(pipeline)
    assert message in str(error)
    assert (error.status, error.is_transient, error.may_repeat, error.fields) == (502, is_transient, True, {})
    await run(pipeline)
    assert tokens(upstream) == ["good"]


async def test_a_token_goes_to_no_other_host(upstream, issuer):
    with Upstream() as other:
        upstream.answer = lambda seen: (302, {"location": other.url}, b"")
        await run(http(upstream, account=issuer.account(), hosts=[other.host]))
        assert tokens(other) == [""]


async def test_tokens_are_secrets_and_old_ones_are_forgotten(upstream, issuer):
    pipeline = http(upstream, account=issuer.account(refresh_token="refresh-0"))
    sizes = []
    for number in range(1, 31):
        upstream.answer = accepting(f"access-{number}")
        await pipeline.run({})
        sizes.append(len(pipeline.graph.secrets.texts))
    assert pipeline.graph.secrets.hide("access-30 refresh-30 access-29 refresh-0 s3:cret") == "*** *** *** *** ***"
    assert sizes[15] == sizes[-1]


@pytest.mark.parametrize(
    ("account", "message"),
    [
        ({"oauth2": {"token_url": "/token", "client_id": "a"}}, "token_url` must begin with"),
        ({"oauth2": {"token_url": "https://127.0.0.1/"}}, "client_id"),
        ({"oauth2": {"token_url": "https://127.0.0.1/", "client_id": "a"}, "token": "b"}, "leave out"),
    ],
)
def test_mistakes(account, message):
    accounts = {"api": {"url": "https://127.0.0.1", **account}}
    assert message in mistakes({"call": {"kind": "http", "account": "api"}}, accounts=accounts)
