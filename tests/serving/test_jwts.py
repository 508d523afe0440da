import base64
import hmac
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey, RSAKey

from tests.serving.conftest import in_process
from tests.support import wait_until
from ultra_asgi import UltraTask
from ultra_asgi.serving import jwts
from ultra_asgi.testing import client

SECRET = "a secret of at least thirty-two bytes"
OLD, NEW = (ECKey.generate_key("P-256", {"kid": name}) for name in ("old", "new"))


def bearer(key, alg="ES256", kid=None, **claims):
    header = {"alg": alg} | ({"kid": kid or key.kid} if key.kid else {})
    claims = {name: value for name, value in {"sub": "ann", **claims}.items() if value is not None}
    return {"authorization": f"Bearer {jwt.encode(header, claims, key, [alg])}"}


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def whole(request):
    return request


@pytest.fixture
def issuer():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.fetches += 1
            body = json.dumps({"keys": [{"kty": "unknown"}, *(key.as_dict(private=False) for key in server.keys)]})
            self.send_response(server.status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.fetches, server.status = [OLD], 0, 200
        server.auth = {"jwt": {"jwks_url": f"http://127.0.0.1:{server.server_port}/keys"}}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({}, 200),
        ({"aud": ["other", "orders"], "scope": None, "scp": ["read"]}, 200),
        ({"exp": int(time.time()) - 2}, 401),
        ({"exp": "never"}, 401),
        ({"nbf": 2**40}, 401),
        ({"iss": "other"}, 401),
        ({"iss": None}, 401),
        ({"aud": "other"}, 401),
        ({"aud": None}, 401),
        ({"sub": None}, 401),
        ({"scope": "reading write"}, 403),
    ],
)
def test_claims(claims, status):
    auth = {"jwt": {"secret": SECRET, "issuer": "us", "audience": "orders", "scopes": "read"}}
    headers = bearer(OctKey.import_key(SECRET), "HS256", **{"iss": "us", "aud": "orders", "scope": "read"} | claims)
    with client(whole, auth=auth) as http:
        answers = [http.get("/", headers=headers) for _ in range(2)]  # The second is judged from the cache.
    for answer in answers:
        assert answer.status_code == status
        if status == 200:
            assert (answer.json()["caller"]["id"], answer.json()["caller"]["claims"]["iss"]) == ("ann", "us")
            assert "authorization" not in answer.json()
        else:
            assert answer.headers["www-authenticate"].startswith("Bearer error=")


def test_the_key_fixes_the_algorithm():
    key = RSAKey.generate_key(2048)
    pem = key.as_pem(private=False).decode()
    unsigned = b".".join(map(encoded, (b'{"alg":"none"}', b'{"sub":"ann"}', b""))).decode()
    signed = b".".join(map(encoded, (b'{"alg":"HS256"}', b'{"sub":"ann"}')))
    with_the_public_key = (signed + b"." + encoded(hmac.digest(pem.encode(), signed, "sha256"))).decode()
    refused = [{"authorization": f"Bearer {with_the_public_key}"}, bearer(OLD), bearer(key, "RS256", aud="other"), {}]
    refused += [{"authorization": f"Bearer {text}"} for text in (unsigned, "", "a.b.c", "W10.W10.W10", "x" * 9000)]
    with client(whole, auth={"jwt": {"public_key": pem}, "api_keys": {"acme": "acme-key"}}) as http:
        assert http.get("/", headers=bearer(key, "RS256")).status_code == 200
        assert http.get("/", headers={"x-api-key": "acme-key"}).json()["caller"] == {"id": "acme"}
        assert [http.get("/", headers=each).status_code for each in refused] == [401] * len(refused)


@pytest.mark.parametrize("is_wsgi", [False, True])
def test_keys_are_fetched_once_and_may_rotate(issuer, is_wsgi):
    task = UltraTask(whole, auth=issuer.auth)
    with in_process(task.wsgi if is_wsgi else task, is_wsgi) as http, ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: http.get("/", headers=bearer(OLD)).status_code, range(16))) == {200}
        assert issuer.fetches == 1
        old = bearer(OLD)
        assert http.get("/", headers=old).status_code == 200
        issuer.keys = [NEW]
        assert http.get("/", headers=bearer(NEW)).status_code == 200
        assert http.get("/", headers=old).status_code == 401


def test_unknown_keys_cause_no_storm(issuer, monkeypatch):
    monkeypatch.setattr(jwts, "PAUSE_SECONDS", 600)
    with client(whole, auth=issuer.auth) as http:
        assert {http.get("/", headers=bearer(NEW, kid=str(n))).status_code for n in range(30)} == {401}
    assert issuer.fetches == 2


def test_an_outage_of_the_issuer(issuer, monkeypatch):
    monkeypatch.setattr(jwts, "PAUSE_SECONDS", 0.05)
    issuer.status = 500
    with client(whole, auth=issuer.auth) as http:
        assert http.get("/", headers=bearer(OLD)).status_code == 503
        issuer.status = 200
        wait_until(lambda: http.get("/", headers=bearer(OLD)).status_code == 200)
        issuer.status = 500
        monkeypatch.setattr(jwts, "FRESH_SECONDS", 0)
        assert http.get("/", headers=bearer(OLD)).status_code == 200
        assert http.get("/", headers=bearer(NEW)).status_code == 503
