"""The example pipelines, on real servers."""

import hmac
import os
import shutil
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

from tests.steps.upstream import HANG, Upstream
from tests.support import ROOT, free_port, running, wait_until

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "example_app"
CUSTOMER = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
HOSTS = """
from fastapi import FastAPI
from ultra_asgi import Pipeline, UltraMiddleware, UltraTask

task = UltraTask(Pipeline.load("orders.yaml"))
mounted, plain = FastAPI(), FastAPI()
task.mount(mounted, "/orders/{customer}")
plain.mount("/orders", task)
wsgi = UltraMiddleware(None, {"/orders/{customer}": task}).wsgi
"""


@contextmanager
def serving(command, port, **options):
    with (
        running([sys.executable, "-m", *command], port, **options),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client,
    ):
        yield client


def ultra_serve(path, **environment):
    port = free_port()
    return serving(["ultra_asgi.cli", "serve", path, "--port", port], port, env=os.environ | environment)


def test_the_webhook():
    body = b'{"id": "evt_1"}'

    def post(secret="new-secret", age=0, sent=body):
        timestamp = str(int(time.time()) - age)
        digest = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
        headers = {"content-type": "application/json", "x-timestamp": timestamp, "x-signature": f"sha256={digest}"}
        return client.post("/webhook", content=sent, headers=headers)

    secrets = {"WEBHOOK_SECRET": "new-secret", "WEBHOOK_OLD_SECRET": "old-secret"}
    with ultra_serve(EXAMPLES / "webhook/webhook.yaml", **secrets) as client:
        for response in (post(), post("old-secret")):
            assert (response.status_code, response.json()) == (202, {"accepted": "evt_1"})
        assert post("another").status_code == 401
        assert post(sent=b'{"id":  "evt_1"}').status_code == 401
        assert "timestamp" in post(age=600).json()["detail"]


def test_the_page(tmp_path):
    with Upstream() as users, Upstream() as orders, Upstream() as offers:
        text = (EXAMPLES / "page/page.yaml").read_text()
        for server in (users, orders, offers):
            text = text.replace("http://127.0.0.1:8001", server.url, 1)
        # On a loaded machine, a prompt answer may take longer than the example allows.
        text = text.replace("timeout: 2}", "timeout: 20}").replace("timeout: 0.3", "timeout: 1.5")
        (tmp_path / "page.yaml").write_text(text)
        with ultra_serve(tmp_path / "page.yaml") as client:
            for _ in range(5):
                assert client.get("/page", params={"user": "../x?y"}).json() == {
                    "user": {"target": "/users/..%2Fx%3Fy"},
                    "orders": {"target": "/orders?user=..%2Fx%3Fy"},
                    "offers": {"target": "/offers/..%2Fx%3Fy"},
                    "degraded": False,
                }
            assert len({seen.port for seen in users.seen}) < 5
            assert client.get("/page").status_code == 422

            offers.answer = lambda seen: HANG
            response = client.get("/page?user=ada")
            assert (response.status_code, response.json()["offers"], response.json()["degraded"]) == (200, [], True)

            orders.answer = lambda seen: HANG
            users.answer = lambda seen: wait_until(lambda: len(orders.seen) == 7) and (500, {}, b"")
            response = client.get("/page?user=ada")
            assert response.status_code == 502
            assert users.host not in response.text
            wait_until(lambda: orders.abandoned, seconds=10)


def test_the_page_with_its_stand_in_services(tmp_path):
    port = free_port()
    (tmp_path / "page.yaml").write_text((EXAMPLES / "page/page.yaml").read_text().replace(":8001", f":{port}"))
    with (
        serving(["uvicorn", "example_app.page.services:app", "--port", port], port),
        ultra_serve(tmp_path / "page.yaml") as client,
    ):
        assert client.get("/page?user=slow").json() == {
            "user": {"name": "slow"},
            "orders": [{"user": "slow", "item": "tea"}],
            "offers": [],
            "degraded": True,
        }


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.parametrize("host", ["serve", "mounted", "plain", "wsgi"])
def test_the_orders(request, tmp_path, database, host):
    text = (EXAMPLES / "pipelines/orders.yaml").read_text()
    if database == "postgresql":
        text = text.replace("sqlite://", request.getfixturevalue("postgres_url"), 1)
    (tmp_path / "orders.yaml").write_text(text)
    (tmp_path / "hosts.py").write_text(HOSTS)
    shutil.copy(EXAMPLES / "pipelines/orders.sql", tmp_path)
    port = free_port()
    commands = {
        "serve": ["ultra_asgi.cli", "serve", "orders.yaml", "--port", port],
        "wsgi": ["gunicorn", "hosts:wsgi", "--preload", "--bind", f"127.0.0.1:{port}"],
    }
    with serving(commands.get(host, ["uvicorn", f"hosts:{host}", "--port", port]), port, cwd=tmp_path) as client:
        assert client.get(f"/orders/{CUSTOMER.upper()}?limit=2").json() == {
            "customer": {"id": CUSTOMER, "name": "Corner Tea Shop"},
            "orders": [
                {"number": 1, "total": "19.99", "placed": "2024-02-29"},
                {"number": 2, "total": "0.07", "placed": "2024-03-01"},
            ],
            "next_offset": 2,
        }
        last = client.get(f"/orders/{CUSTOMER}?limit=2&offset=2").json()
        assert ([order["total"] for order in last["orders"]], last["next_offset"]) == (["1234567890.12"], None)
        assert client.get(f"/orders/{CUSTOMER.replace('7', '8')}").status_code == 404
        for bad in ("1' OR '1'='1", *(f"{CUSTOMER}?{query}" for query in ("limit=0", "limit=many", "offset=-1"))):
            assert client.get(f"/orders/{bad}").status_code == 422
