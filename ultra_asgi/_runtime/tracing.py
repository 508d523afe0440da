"""Ask whether the app has set an OpenTelemetry tracer provider, through a private name of that library.

The public `get_tracer_provider()` searches the environment each time that none is set. Every request asks, and that
would add 11,000 instructions to its 78,000.
"""

from sys import modules
from typing import Any

TRACE_API = "opentelemetry.trace"


def tracer_provider() -> Any:
    """Give the provider that the app has set, or `None`. A hot path first asks whether `TRACE_API in modules`."""
    try:
        return modules[TRACE_API]._TRACER_PROVIDER
    except (KeyError, AttributeError):
        return None
