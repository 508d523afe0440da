"""The example app's signed webhook publishes, and its worker stores the orders."""

import hmac
import json
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import httpx
import pytest

from tests.messaging.support import ultra
from tests.support import ROOT, free_port, running


def signed(order, secret="a-secret"):
    body, timestamp = json.dumps(order).encode(), str(int(time.time()))
    digest = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
    headers = {"content-type": "application/json", "x-timestamp": timestamp, "x-signature": f"sha256={digest}"}
    return {"content": body, "headers": headers}


@pytest.mark.slow
def test_an_accepted_order_is_stored_once_though_the_server_is_killed(tmp_path):
    shutil.copytree(ROOT / "example_app/workers", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*"))
    port, orders = free_port(), [{"id": 1, "sku": "tea"}, {"id": "b'2", "sku": "café"}]
    url, hook = f"http://127.0.0.1:{port}/order-hook", ROOT / "example_app/webhook/order-hook.yaml"
    command = [sys.executable, "-m", "ultra_asgi.cli", "serve", hook, "--port", port]
    with running(command, port, cwd=tmp_path, env=os.environ | {"WEBHOOK_SECRET": "a-secret"}) as server:
        for order in orders * 2:
            response = httpx.post(url, **signed(order))
            assert (response.status_code, response.json()) == (202, {"accepted": order["id"]})
        assert httpx.post(url, **signed({"id": 3}, "forged")).status_code == 401
        server.kill()

    worker = ultra("run", "store-orders.yaml", "--drain", cwd=tmp_path)
    assert b"2 finished, 2 duplicates, 0 retries, 0 dead" in worker.stderr
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        assert [json.loads(each) for (each,) in db.execute("SELECT details FROM received_orders ORDER BY id")] == orders
