import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.util._once import Once

from tests.brokers import Nats
from tests.observe.support import Sender


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Keys and captures stay in the test's folder, which is also its working folder."""
    for name in ("CONFIG", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / ".home" / name.lower()))
    monkeypatch.delenv("ULTRA_PREVIEW_KEY", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start_tracing(monkeypatch):
    """Set a provider as an app would, for this test alone. Give the function that lists the ended spans by name."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())

    def start(**options):
        exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False, **options)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        return exporter.get_finished_spans

    return start


@pytest.fixture(params=["asgi", "wsgi"])
def send(request):
    return Sender(request.param)


@pytest.fixture
def nats(tmp_path):
    with Nats(tmp_path / "nats") as broker:
        yield broker
