"""OpenTelemetry spans for runs and steps. Imported only once the app has set a tracer provider."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind, StatusCode

from ultra_asgi.errors import CallError, root_cause
from ultra_asgi.observe.hooks import tracer_provider

MAX_SPANS_OF_A_STEP = 100
"""In one run. A step in a stream is called for each document, and there may be millions."""

Hide = Callable[[str], str]

_current_run: "ContextVar[RunSpan | None]" = ContextVar("current_run", default=None)


@lru_cache(maxsize=1)
def _tracer(provider: Any) -> trace.Tracer:
    return trace.get_tracer("ultra_asgi", tracer_provider=provider)


class Span:
    """The current span inside each `with` block, which reports a failure that leaves it. `hide` removes secrets."""

    __slots__ = ("_hide", "_token", "_within", "span")

    def __init__(
        self, name: str, kind: str, attributes: Mapping[str, Any], hide: Hide, parent: context.Context | None = None
    ) -> None:
        self.span = _tracer(tracer_provider()).start_span(name, parent, SpanKind[kind], attributes)
        self._within = trace.set_span_in_context(self.span, parent)
        self._hide = hide

    def __enter__(self) -> Self:
        self._token = context.attach(self._within)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        if kind is not GeneratorExit:  # The collector closes a coroutine from another context.
            context.detach(self._token)
        if isinstance(error, Exception):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if self.span.is_recording():
            cause = root_cause(error)
            kind, message = type(cause).__name__, self._hide(str(error))
            stack = self._hide("".join(traceback.format_exception(error)))
            event = {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack}
            self.span.add_event("exception", event)
            status = cause.upstream_status if isinstance(cause, CallError) else None
            self.span.set_attribute("error.type", str(status or kind))  # As the conventions for HTTP clients ask.
            self.span.set_status(StatusCode.ERROR, message)

    def end(self) -> None:
        self.span.end()


class RunSpan(Span):
    """It continues the trace that `headers` name. Without them, it continues the current one."""

    __slots__ = ("_run_token", "_steps")

    def __init__(
        self, name: str, kind: str, attributes: Mapping[str, Any], hide: Hide, headers: Mapping[str, Any] | None = None
    ) -> None:
        texts = headers and {field: value for field, value in headers.items() if type(value) is str}
        parent = None if texts is None else propagate.extract(texts, context.Context())
        super().__init__(name, kind, {"ultra.task": name, **attributes}, hide, parent)
        self._steps: dict[str, int] = {}

    def __enter__(self) -> Self:
        self._run_token = _current_run.set(self)
        return super().__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        super().__exit__(kind, error, _)
        if kind is not GeneratorExit:
            _current_run.reset(self._run_token)

    def answer(self, status: int) -> None:
        self.span.set_attribute("http.response.status_code", status)
        if status >= 500 and getattr(getattr(self.span, "status", None), "is_ok", True):
            self.span.set_status(StatusCode.ERROR)


@contextmanager
def run_span(
    name: str, kind: str, attributes: Mapping[str, Any], hide: Hide, headers: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Run the block under a new `RunSpan`, and end that."""
    span = RunSpan(name, kind, attributes, hide, headers)
    try:
        with span:
            yield
    finally:
        span.end()


def is_in_trace() -> bool:
    """A span that has ended does not count: a server can leak one request's context to the next on its connection."""
    span = trace.get_current_span()
    known = span.get_span_context()
    return known.is_valid and (span.is_recording() or known.is_remote or not known.trace_flags.sampled)


def step_span(name: str, kind: str, attributes: Mapping[str, str], hide: Hide) -> Span | None:
    """Begin a step's span, unless the run is not sampled or has had enough of them."""
    if (run := _current_run.get()) is not None:
        step = attributes["ultra.step"]
        run._steps[step] = count = run._steps.get(step, 0) + 1
        if count > MAX_SPANS_OF_A_STEP or not trace.get_current_span().is_recording():
            return None
    return Span(name, kind, attributes, hide)
