"""Describe a call on its step's span, by OpenTelemetry's conventions for HTTP clients."""

from typing import TYPE_CHECKING

from ultra_asgi.connectors.http.call import Call
from ultra_asgi.redaction import Secrets

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_KNOWN_METHODS = frozenset({"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"})


def describe_call(span: "Span", call: Call, secrets: Secrets) -> None:
    origin = call.address.origin
    url, _, query = str(call.address).partition("?")
    if query:
        url += "?" + "&".join(map(_without_value, query.split("&")))
    span.set_attributes({"server.address": origin.host, "server.port": origin.port, "url.full": secrets.hide(url)})
    if call.method in _KNOWN_METHODS:
        span.set_attribute("http.request.method", call.method)
    else:
        span.set_attributes({"http.request.method": "_OTHER", "http.request.method_original": call.method})


def describe_answer(span: "Span", status: int | None, version: str | None = None, redirects: int = 0) -> None:
    if status is not None:
        span.set_attribute("http.response.status_code", status)
    if version is not None:
        span.set_attribute("network.protocol.version", version)
    if redirects:
        span.set_attribute("http.request.resend_count", redirects)


def _without_value(pair: str) -> str:
    name, sign, _ = pair.partition("=")
    return f"{name}=REDACTED" if sign else "REDACTED"
