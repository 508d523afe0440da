"""A FastAPI app with ordinary routes and, mounted beside them, tasks. `make run` serves it.

/docs describes the tasks and /metrics counts their requests. With OTEL_TRACES_EXPORTER=console it prints their spans.
The pipelines also run without this app: `ultra serve example_app/pipelines --reload`.
"""

import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from example_app.page import services
from ultra_asgi import Binary, Metrics, Pipeline, UltraTask, mount_folder

HERE = Path(__file__).parent
SERVICES = os.environ.get("SERVICES_URL", "http://127.0.0.1:8000/services")

if os.environ.get("OTEL_TRACES_EXPORTER") == "console":
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)

app = FastAPI(title="ultra-asgi example")


@app.get("/")
async def index() -> dict[str, str]:
    return {"docs": "/docs"}


@app.get("/health")
async def health() -> dict[str, bool]:
    return {"ok": True}


async def greet(doc: dict[str, Any]) -> dict[str, Any]:
    """Greet whoever the query names."""
    name = doc["query"].get("name", ["world"])[0]
    return {"status": 201, "x-greeted-by": doc["task_name"], "content": {"hello": name}}


async def shout(upload: Binary) -> Binary:
    """Stream an upload of any size back, with its ASCII letters in upper case."""

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in upload:
            yield chunk.upper()

    return Binary({"content-type": "text/plain"}, chunks())


UltraTask(greet).mount(app, "/greet")
UltraTask(shout, view="binary").mount(app, "/shout")
UltraTask(Pipeline.load(HERE / "pipelines/quote.yaml")).mount(app, "/quote")
UltraTask(Pipeline.load(HERE / "pipelines/share.yaml")).mount(app, "/share")
UltraTask(Pipeline.load(HERE / "pipelines/csv-upload.yaml")).mount(app, "/csv-upload")
UltraTask(Pipeline.load(HERE / "pipelines/orders.yaml")).mount(app, "/orders/{customer}")

app.mount("/services", services.app)
page = Pipeline.load(HERE / "page/page.yaml", params=dict.fromkeys(("users", "orders", "offers"), SERVICES))
UltraTask(page).mount(app, "/page")

if "WEBHOOK_SECRET" in os.environ:
    os.environ.setdefault("WEBHOOK_OLD_SECRET", os.environ["WEBHOOK_SECRET"])  # No rotation is under way.
    UltraTask(Pipeline.load(HERE / "webhook/webhook.yaml")).mount(app, "/webhook")

if "ACME_KEY" in os.environ:  # It makes a database file, so it waits to be asked for.
    mount_folder(app, HERE / "api", prefix="/v1")

Metrics().mount(app, "/metrics")
