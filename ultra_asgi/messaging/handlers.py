"""The handlers that run a consumer's messages: bare, counted or traced."""

from collections.abc import Callable, Mapping
from functools import partial
from sys import modules
from typing import Any, Protocol

from ultra_asgi.document import Context
from ultra_asgi.engine.servable import Handler
from ultra_asgi.observe import counts
from ultra_asgi.observe.hooks import TRACE_API, tracer_provider
from ultra_asgi.redaction import Secrets


class Consuming(Protocol):
    """What this needs of a pipeline."""

    name: str
    secrets: Secrets
    params: Mapping[str, Any]

    def message_handler(self, step: str, /, error_routes: bool) -> Handler: ...

    def observed(self, on_error: Callable[[str], None] | None, traced: bool) -> "Consuming": ...


class Handlers:
    def __init__(self, pipeline: Consuming, step: str, queue: str, tally: counts.Tally) -> None:
        self._pipeline = pipeline
        self._step = step
        self._queue = queue
        self._on_error = partial(tally.add, "step_errors")
        self._plain = self._link(pipeline)
        self._traced: list[Handler] = []
        counts.count_when_asked(self)

    def start_counting(self) -> None:
        self._plain = self._link(self._pipeline.observed(self._on_error, False))

    def pick(self, is_last: bool) -> Handler:
        """Give an inline or async handler. Only the last attempt's follows error routes."""
        if not (TRACE_API in modules and tracer_provider()):
            return self._plain[is_last]
        if not self._traced:
            self._traced = list(map(self._under_span, self._link(self._pipeline.observed(self._on_error, True))))
        return self._traced[is_last]

    def _link(self, pipeline: Consuming) -> list[Handler]:
        return [pipeline.message_handler(self._step, error_routes=is_last) for is_last in (False, True)]

    def _under_span(self, handler: Handler) -> Handler:
        from ultra_asgi.observe.spans import RunSpan

        async def call(document: dict[str, Any], context: Context) -> None:
            attributes = {
                "messaging.operation.type": "process",
                "messaging.destination.name": self._queue,
                "messaging.message.id": context.request_id,
                "ultra.attempt": context.attempt,
            }
            span = RunSpan(self._pipeline.name, "CONSUMER", attributes, self._pipeline.secrets.hide, document)
            try:
                with span:
                    result = handler.call(document, context) if handler.takes_context else handler.call(document)
                    if handler.mode == "async":
                        await result
            finally:
                span.end()

        return Handler(call, "async", takes_context=True)
