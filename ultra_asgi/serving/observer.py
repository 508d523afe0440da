"""Serve a request under a span, or keep it for capture, by wrapping a twin of its task that does neither."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from ultra_asgi.document import Context
from ultra_asgi.engine.servable import Relay
from ultra_asgi.errors import HTTPError, root_cause
from ultra_asgi.observe.hooks import on_failure, tracer_provider
from ultra_asgi.serving.streaming import Send
from ultra_asgi.serving.upload import ClientLeft, Receive

if TYPE_CHECKING:
    from ultra_asgi.observe.spans import RunSpan
    from ultra_asgi.serving.capturing import Capturer, Recording

CAPTURE_SECONDS = 1.0
"""How long the answer to a failed request waits for the rest of its upload, and then for the disk."""

_witness: Callable[[], Any] = on_failure.get


class Observer:
    def __init__(self, task: Any) -> None:
        self._task = task
        self._twins: dict[bool, Any] = {}
        self._capturer: Capturer | None = None
        if task._captures:
            from ultra_asgi.serving import capturing

            self._capturer = capturing.Capturer(task, task._captures)

    def open(self) -> None:
        if self._capturer:
            self._capturer.folder.watch_ages()

    def forget_twins(self) -> None:
        """The task has changed since they were copied from it."""
        self._twins = {}

    async def asgi(self, scope: Any, receive: Receive, send: Send, path_info: str | None) -> None:
        twin, witness = self._begin(lambda: self._task._whole_reader.from_scope(scope, path_info), scope)
        recording = witness.recording

        async def send_witnessed(message: Any) -> None:
            if message["type"] == "http.response.start":
                if witness.span:
                    witness.span.answer(message["status"])
                if recording and witness.failure:  # Whoever learns the request's id can replay it at once.
                    await recording.read_rest(CAPTURE_SECONDS)
                    if writing := witness.keep():
                        await asyncio.wait([asyncio.wrap_future(writing)], timeout=CAPTURE_SECONDS)
            await send(message)

        answering = twin(scope, recording.of_asgi(receive) if recording else receive, send_witnessed, path_info)
        token = on_failure.set(witness)
        try:
            if witness.span is None:
                await answering
            else:
                with witness.span:
                    await answering
        finally:
            witness.end()
            if on_failure.get() is witness:  # The collector closes a coroutine from another context.
                on_failure.reset(token)

    def wsgi(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        twin, witness = self._begin(lambda: self._task._whole_reader.from_environ(environ), environ)
        recording = witness.recording

        def start_witnessed(status: str, headers: Any) -> Any:
            if witness.span:
                witness.span.answer(int(status[:3]))
            if recording and witness.failure:
                recording.read_rest_blocking(CAPTURE_SECONDS)
                if writing := witness.keep():
                    wait([writing], CAPTURE_SECONDS)
            return start_response(status, headers)

        def answer() -> Any:
            on_failure.set(witness)
            if witness.span:
                witness.span.__enter__()  # It ends with this copy of the context.
            return twin.wsgi(recording.of_wsgi(environ) if recording else environ, start_witnessed)

        within, body = copy_context().run, None
        try:
            body = within(answer)
            return body if type(body) is list else _Stream(body, within, witness)
        finally:
            if body is None or type(body) is list:
                witness.end()

    def _begin(self, read_fields: Callable[[], dict[str, Any]], source: Any) -> tuple[Any, "_Witness"]:
        traced = tracer_provider() is not None
        twin = self._twins.get(traced) or self._twins.setdefault(traced, self._new_twin(traced))
        twin._adopt(self._task._timeout, self._task._read_ahead)  # A feed's front follows its workers'.
        span = self._span(read_fields(), source) if traced else None
        return twin, _Witness(span, self._capturer.record(read_fields) if self._capturer else None)

    def _span(self, fields: dict[str, Any], source: Any) -> "RunSpan":
        from ultra_asgi.observe import spans

        hide = self._task.pipeline.secrets.with_request(fields).hide
        attributes = {"http.request.method": fields["method"], "url.path": hide(fields["uri"].partition("?")[0])}
        headers, hidden = self._task._trace_parent(source), hide
        if headers is None and spans.is_in_trace():  # The host has a span for this request.
            return spans.RunSpan(self._task.name, "INTERNAL", attributes, hidden)
        return spans.RunSpan(self._task.name, "SERVER", attributes, hidden, headers or fields)

    def _new_twin(self, traced: bool) -> Any:
        self.open()  # No lifespan reaches a task under WSGI or a plain mount.
        task = self._task
        twin = copy.copy(task)
        twin._is_observable = False
        if traced and not isinstance(task.pipeline, Relay):
            twin._call, twin._mode, twin._takes_context, twin._lingers, *_ = task._observed_handler(traced=True)
            twin._needs_context |= twin._takes_context
            twin._reader, twin._rerun = task._whole_reader, None  # A rerun would repeat the spans.
        call = twin._call

        def call_witnessed(given: Any, *context: Context) -> Any:
            witness = _witness()
            witness.has_run, witness.context = True, context[0] if context else None
            return call(given, *context)

        def log_failure(error: BaseException, context: Context | None) -> Any:
            request_id = task._log_failure(error, context)
            _witness()(error, request_id)
            return request_id

        twin._call, twin._log_failure = call_witnessed if self._capturer else call, log_failure
        return twin


class _Witness:
    """What is known of one request."""

    has_run = False
    has_ended = False
    context: Context | None = None
    failure: tuple[BaseException, str] | None = None
    """One that is still to be captured."""

    def __init__(self, span: "RunSpan | None", recording: "Recording | None") -> None:
        self.span = span
        self.recording = recording

    def __call__(self, error: BaseException, request_id: str) -> None:
        """Hear of its failure."""
        cause = root_cause(error)
        if self.span and not self.has_ended:
            self.span.span.set_attribute("ultra.request_id", request_id)
            if not (isinstance(cause, HTTPError) and cause.is_refusal):
                self.span.fail(error)
        if self.recording and self.has_run and not self.failure and not isinstance(cause, ClientLeft):
            self.failure = error, request_id
            if self.has_ended:  # After an early reply.
                self.keep()

    def keep(self) -> Future[None] | None:
        failure, recording = self.failure, self.recording
        if failure is None or recording is None:
            return None
        self.failure = self.recording = None
        return recording.keep(*failure, self.context)

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            if self.failure:
                self.keep()
            if self.span:
                self.span.end()


class _Stream:
    """A WSGI response's body, read and closed in the context of its request."""

    def __init__(self, body: Any, within: Callable[..., Any], witness: _Witness) -> None:
        self._body = body
        self._within = within
        self._witness = witness

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._body)
        try:
            while (chunk := self._within(next, chunks, None)) is not None:
                yield chunk
        finally:
            self.close()

    def close(self) -> None:
        try:
            self._within(self._body.close)
        finally:
            self._witness.end()
