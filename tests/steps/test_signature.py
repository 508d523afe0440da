import hmac
import time
from base64 import b64encode
from datetime import UTC, datetime

import httpx
import pytest

from tests.steps.support import load, mistakes, run
from ultra_asgi import UltraTask

SECRET = "the-current-secret"
BODY = b'{"id": 1, "note": "caf\xc3\xa9"}'


def mac(*pieces, key=SECRET, algorithm="sha256"):
    message = b"".join(each if isinstance(each, bytes) else str(each).encode() for each in pieces)
    return hmac.digest(key.encode(), message, algorithm)


def base64(data):
    return b64encode(data).decode()


def pipeline(**settings):
    verify = {"kind": "verify_signature", "secrets": SECRET, **settings}
    return load({"verify": verify, "answer": {"kind": "mapper", "map": {"$got": "$content?.id"}}})


async def post(settings, headers, body=BODY):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(UltraTask(pipeline(**settings)))) as client:
        return await client.post("http://test/", content=body, headers={"content-type": "application/json", **headers})


UNTIMED = {
    "github": ({"scheme": "github"}, lambda t: {"X-Hub-Signature-256": f"sha256={mac(BODY).hex()}"}),
    "shopify": ({"scheme": "shopify"}, lambda t: {"x-shopify-hmac-sha256": base64(mac(BODY))}),
    "named hash": ({"header": "x-sig"}, lambda t: {"x-sig": f"sha256={mac(BODY).hex()}"}),
    "capitals": (
        {"header": "X-Sig", "algorithm": "sha1"},
        lambda t: {"x-sig": mac(BODY, algorithm="sha1").hex().upper()},
    ),
    "unpadded": (
        {"header": "x-sig", "encoding": "base64", "prefix": "HMAC "},
        lambda t: {"x-sig": "HMAC " + base64(mac(BODY)).rstrip("=").replace("+", "-").replace("/", "_")},
    ),
}
TIMED = {
    "stripe": (
        {"scheme": "stripe"},
        lambda t: {"stripe-signature": f"t={t},v1={'0' * 64},v1={mac(t, '.', BODY).hex()},v0=old"},
    ),
    "slack": (
        {"scheme": "slack"},
        lambda t: {"x-slack-signature": f"v0={mac(f'v0:{t}:', BODY).hex()}", "x-slack-request-timestamp": str(t)},
    ),
    "standard": (
        {"scheme": "standard", "secrets": "whsec_" + base64(SECRET.encode())},
        lambda t: {
            "webhook-id": "msg_1",
            "webhook-timestamp": str(t),
            "webhook-signature": f"v1,AAAA v1,{base64(mac(f'msg_1.{t}.', BODY))}",
        },
    ),
    "semicolons": (
        {"header": "x-sig", "prefix": "h1=", "timestamp_prefix": "ts=", "payload": "{timestamp}:{body}"},
        lambda t: {"x-sig": f"ts={t};h1={mac(t, ':', BODY).hex()}"},
    ),
    "milliseconds": (
        {"header": "x-sig", "timestamp_header": "x-time"},
        lambda t: {"x-sig": mac(t * 1000, ".", BODY).hex(), "x-time": str(t * 1000)},
    ),
    "iso": (
        {"header": "x-sig", "timestamp_header": "x-time"},
        lambda t: {"x-time": (iso := datetime.fromtimestamp(t, UTC).isoformat()), "x-sig": mac(iso, ".", BODY).hex()},
    ),
}
SCHEMES = UNTIMED | TIMED


@pytest.mark.parametrize("name", SCHEMES)
async def test_a_signed_body_passes_and_one_more_space_does_not(name):
    settings, sign = SCHEMES[name]
    headers = sign(int(time.time()))
    assert (await post(settings, headers)).json() == {"got": 1}
    assert (await post(settings, headers, BODY + b" ")).status_code == 401
    for left_out in headers:
        assert (await post(settings, {k: v for k, v in headers.items() if k != left_out})).status_code == 401


@pytest.mark.parametrize("name", TIMED)
@pytest.mark.parametrize(("age", "status"), [(200, 200), (400, 401), (-400, 401)])
async def test_the_timestamp_window(name, age, status):
    settings, sign = TIMED[name]
    assert (await post(settings, sign(int(time.time()) - age))).status_code == status


async def test_a_fresh_timestamp_does_not_revive_an_old_signature():
    settings, sign = TIMED["slack"]
    now = int(time.time())
    assert (await post(settings, sign(now - 1000) | {"x-slack-request-timestamp": str(now)})).status_code == 401


@pytest.mark.parametrize("timestamp", ["nan", "inf", "-1", "1e9", "9" * 400, "2024-01-01T00:00:00"])
async def test_a_signed_timestamp_that_is_no_time_is_refused(timestamp):
    settings, sign = TIMED["stripe"]
    assert (await post(settings, sign(timestamp))).status_code == 401


@pytest.mark.parametrize("value", [b"", b"sha256=", b"sha256=zz", b"sha256=\xe9", mac(BODY).hex().encode()])
async def test_a_malformed_signature_is_refused(value):
    assert (await post({"scheme": "github"}, {"x-hub-signature-256": value})).status_code == 401


async def test_the_example_that_standard_webhooks_publishes():
    settings = {"scheme": "standard", "secrets": "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "tolerance": 1e10}
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    assert (await post(settings, headers, b'{"test": 2432232314}')).status_code == 200


async def test_an_empty_body_can_be_signed():
    response = await post({"header": "x-sig"}, {"x-sig": mac(b"").hex()}, b"")
    assert response.json() == {"got": None}


async def test_outside_a_task_the_content_is_the_raw_body():
    verify = load({"verify": {"kind": "verify_signature", "header": "x-sig", "secrets": SECRET}})
    request = {"x-sig": mac(BODY).hex(), "content": BODY}
    assert await run(verify, request) == [request]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"secrets": "${ULTRA_UNSET_SECRET}"}, "ULTRA_UNSET_SECRET is not set"),
        ({"secrets": "$WEBHOOK_SECRET"}, "this text would be the secret"),
        ({"secrets": "${WEBHOOK_SECRET:x}"}, "this text would be the secret"),
        ({"secrets": []}, "not empty"),
        ({"secrets": [SECRET, " "]}, "not empty"),
        ({"header": None}, "which `header`"),
        ({"payload": "body"}, "must hold {body}"),
        ({"timestamp_header": "x-time", "payload": "{body}"}, "must hold {timestamp}"),
        ({"payload": "{timestamp}{body}"}, "say where {timestamp} is"),
    ],
)
def test_mistakes(settings, message):
    assert message in mistakes({"v": {"kind": "verify_signature", "header": "x-sig", "secrets": SECRET, **settings}})
