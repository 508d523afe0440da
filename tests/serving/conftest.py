import asyncio
import os
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest

from tests.brokers import Nats
from tests.serving import apps
from tests.serving.hosts import InProcess, served
from tests.support import running, wait_until

IN_PROCESS = ["httpx/django_asgi", "httpx/django_wsgi"]
ON_SERVERS = [
    "uvicorn/starlette_host",
    "uvicorn/fastapi_host",
    "uvicorn/fastapi_with_dependencies",
    "granian/django_asgi",
    "hypercorn/django_asgi",
    "gunicorn/flask_host",
    "gunicorn/django_wsgi",
]
THROUGH_A_FEED = ["uvicorn/bare_fronts", "gunicorn/fronts_with_settings"]


@contextmanager
def in_process(app, is_wsgi=False):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    transport = httpx.WSGITransport(app) if is_wsgi else InProcess(app, loop)
    try:
        yield httpx.Client(transport=transport, base_url="http://127.0.0.1:8000")
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def through_a_feed(server, fronts, folder, **options):
    with Nats(folder) as broker:
        options["env"] = os.environ | {"FEED": broker.url, "FRONTS": fronts}
        with (
            running([sys.executable, "-m", "tests.serving.fed"], **options),
            served(server, f"tests.serving.fed:{fronts}", **options) as client,
        ):
            wait_until(lambda: client.get("/report").status_code == 200)  # Its worker starts last.
            yield client


@pytest.fixture(
    scope="session",
    params=IN_PROCESS + [pytest.param(each, marks=pytest.mark.slow) for each in ON_SERVERS + THROUGH_A_FEED],
)
def connection(request, tmp_path_factory):
    server, host = request.param.split("/")
    is_wsgi = server == "gunicorn" or host.endswith("wsgi")
    is_fed = request.param in THROUGH_A_FEED
    log = tmp_path_factory.mktemp("server") / "log"
    with log.open("w") as output:
        if server == "httpx":
            connecting = in_process(getattr(apps, host)(), is_wsgi)
        elif is_fed:
            connecting = through_a_feed(server, host, log.parent / "nats", stdout=output, stderr=output)
        else:
            connecting = served(server, f"tests.serving.apps:{host}", stdout=output, stderr=output)
        with connecting as client:
            client.server, client.is_wsgi, client.is_fed, client.log = server, is_wsgi, is_fed, log
            yield client


@pytest.fixture
def client(connection):
    """A client of the suite's tasks. After each test, every slot must be free again."""
    connection.delete("/report")
    connection.events = lambda: connection.get("/report").json()["events"]
    reports = ["/report", "/front-report"] if connection.is_fed else ["/report"]
    connection.in_flight = lambda: max(connection.get(path).json()["in_flight"] for path in reports)
    yield connection
    wait_until(lambda: connection.in_flight() == 0, 10)


def pytest_collection_modifyitems(items):
    """Tests marked `wire` need a socket."""
    items[:] = [
        item
        for item in items
        if not (item.get_closest_marker("wire") and item.callspec.params["connection"] in IN_PROCESS)
    ]
