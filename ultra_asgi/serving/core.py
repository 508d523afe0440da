"""What a task is under any protocol: its settings, limits, rules for bodies and failures, and lifecycle."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import UNSET, structs

from ultra_asgi._runtime.threads import MIN_DRAIN_SECONDS
from ultra_asgi.document import NOTHING, Context, Document, new_request_id
from ultra_asgi.engine.servable import Handler, Relay, Servable
from ultra_asgi.errors import HTTPError, PipelineError, root_cause
from ultra_asgi.http.body import DeclaredLengths, add_content
from ultra_asgi.http.problems import failure_output, failure_status
from ultra_asgi.http.request import RequestReader
from ultra_asgi.http.response import Responder, Response
from ultra_asgi.http.tokens import Tokens
from ultra_asgi.observe import counts
from ultra_asgi.serving.functions import FunctionPipeline
from ultra_asgi.serving.slots import Slots
from ultra_asgi.settings.task import CaptureSettings, task_settings

if TYPE_CHECKING:
    from ultra_asgi.serving.observer import Observer

logger = logging.getLogger("ultra_asgi")


class Stats(NamedTuple):
    in_flight: int
    queued: int
    dropped_outputs: int


class TaskCore:
    _implied: Mapping[str, Any] = NOTHING
    """The settings that the class itself stands for."""
    _is_observable = True
    """Whether its requests are counted and traced."""

    def __init__(self, pipeline: Servable | Callable[..., Any], **settings: Any) -> None:
        self.pipeline = pipeline if isinstance(pipeline, Servable) else FunctionPipeline(pipeline)
        self.settings = task_settings({**self.pipeline.task_settings, **settings}, self.pipeline.secrets)
        self._captures = self._place_captures(is_from_file="capture" not in settings)
        self.name = self.settings.name or self.pipeline.name
        self.params = {**self.pipeline.params, **(self.settings.params or {})}
        self._slots = Slots(self.settings.max_in_flight, self.settings.max_queued)
        self._dropped_outputs = 0
        # Each request reads these, and an attribute of `self` is the quickest place for them.
        self._timeout = self.settings.timeout
        self._limit = self.settings.body_limit
        self._tokens = None if self.settings.token is UNSET else Tokens(self.settings.token)
        self._is_binary = self.settings.view == "binary"
        self._is_raw = self.settings.body == "raw"
        self._keeps_raw_body = self.pipeline.needs_raw_body or self.settings.body == "raw"
        self._read_ahead = 0
        self._new_context: Callable[..., Context] = Context
        if isinstance(self.pipeline, Relay):
            self._is_binary = self._is_raw = self._keeps_raw_body = True
            given = {name: getattr(self.settings, name) for name in settings} | dict(self._implied)
            handler = self.pipeline.relay(given, self._adopt, self._count_dropped)
        else:
            handler = self._handler(self.pipeline)
        self._call, self._mode, self._takes_context, self._lingers, reads, reruns = handler
        self._needs_context = self._takes_context or self._is_binary
        self._whole_reader = RequestReader(self.name)
        is_narrowed = reads is not None and not self._is_binary
        self._reader = RequestReader(self.name, reads) if is_narrowed else self._whole_reader
        self._rerun = self._call if is_narrowed and reruns and self._mode == "inline" else None
        self._lengths = DeclaredLengths(self._limit)
        self._asgi_responder = Responder(True, self._whole_reader.from_scope, self.settings.echo_headers)
        self._wsgi_responder = Responder(False, self._whole_reader.from_environ, self.settings.echo_headers)
        self._tally: counts.Tally | None = None
        self._observer: Observer | None = None
        if self._captures:
            self._new_observer()  # Now, so that no request waits for its imports.
        if self._is_observable:
            counts.count_when_asked(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def stats(self) -> Stats:
        return Stats(self._slots.in_flight, self._slots.queued, self._dropped_outputs)

    async def open(self) -> None:
        """Open the pipeline's resources now, instead of at their first use."""
        await self.pipeline.open()
        if self._observer:
            self._observer.open()

    async def aclose(self) -> None:
        """Let the requests in flight end, then close the pipeline's resources."""
        deadline = monotonic() + max(self._timeout, MIN_DRAIN_SECONDS)
        while self._slots.in_flight and monotonic() < deadline:
            await asyncio.sleep(0.01)
        if self._slots.in_flight:
            logger.warning("task %s closes with %d requests unfinished", self.name, self._slots.in_flight)
        await self.pipeline.aclose()

    def start_counting(self) -> None:
        self._tally = counts.tally_for(self.name, self._slots)
        self._tally.add("dropped_outputs", count=0)
        if not isinstance(self.pipeline, Relay):
            self._call = self._observed_handler(traced=False).call
        if self._observer:
            self._observer.forget_twins()

    def _handler(self, pipeline: Servable) -> Handler:
        return pipeline.first_output(self.params, self.settings.reply_early, self._count_dropped)

    def _observed_handler(self, traced: bool) -> Handler:
        on_error = partial(self._tally.add, "step_errors") if self._tally else None
        return self._handler(self.pipeline.observed(on_error, traced))

    def _new_observer(self) -> "Observer":
        from ultra_asgi.serving.observer import Observer

        self._observer = Observer(self)
        return self._observer

    def _trace_parent(self, source: Any) -> Mapping[str, str] | None:
        """Give the trace headers of a request that has them elsewhere than among its own."""
        return None

    def _place_captures(self, is_from_file: bool) -> CaptureSettings | None:
        """A file's folder for captures is relative to that file, and a keyword's to the working folder."""
        if not isinstance(capture := self.settings.capture, CaptureSettings):
            return None
        if capture.folder:
            base = os.path.dirname(self.pipeline.file) if is_from_file else ""
            capture = structs.replace(capture, folder=os.path.abspath(os.path.join(base, capture.folder)))
            self.settings = structs.replace(self.settings, capture=capture)
        return capture

    def _adopt(self, timeout: float, read_ahead: int) -> None:
        self._timeout, self._read_ahead = timeout, read_ahead

    def _count_dropped(self, outputs: int) -> None:
        self._dropped_outputs += outputs
        if self._tally:
            self._tally.add("dropped_outputs", count=outputs)

    def _keep_raw(self, document: dict[str, Any], body: bytes, context: Context | None) -> None:
        if self.pipeline.needs_raw_body and context:
            context.raw_body = body
        if body and self._is_raw:
            document["content"] = body
        elif not self._is_raw:
            add_content(document, body, self._limit)

    def _run_on_whole(self, whole: dict[str, Any], narrowed: dict[str, Any], context: Context | None) -> Document:
        """Repeat a failed run that saw only the fields it reads, so that its error can list those that exist."""
        if self._tokens:
            whole.pop("authorization", None)
        whole |= narrowed
        rerun: Any = self._rerun  # Not `_call`, which would count the failure again.
        try:
            return rerun(whole, context) if self._takes_context else rerun(whole)
        except Exception as error:
            raise error from error.__cause__  # The first attempt's error would only mislead.

    def _fail(self, error: BaseException, context: Context | None, responder: Responder, source: Any) -> Response:
        request_id = self._log_failure(error, context)
        try:
            return responder.respond(failure_output(error, request_id), source)
        except Exception as unsendable:
            self._log_failure(unsendable, Context(request_id=request_id))
            return responder.respond(failure_output(RuntimeError(), request_id), source)

    def _log_failure(self, error: BaseException, context: Context | None) -> str:
        """Log `error` under the request's id, and give that id."""
        request_id = context.request_id if context else new_request_id()
        cause = root_cause(error)
        is_meant = isinstance(cause, HTTPError) and isinstance(cause.status, int)
        # Refusals are the client's business, and a flood of them must not flood the log.
        is_routine = isinstance(cause, HTTPError) and is_meant and (cause.status < 500 or cause.status == 503)
        if self._tally and is_routine:
            self._tally.add("refusals", str(int(failure_status(error))))
        level = logging.INFO if is_routine else logging.ERROR
        if logger.isEnabledFor(level):
            text = error if is_meant or isinstance(error, PipelineError) else f"{type(error).__name__}: {error}"
            extra: Mapping[str, Any] = {"request_id": request_id, "task": self.name}
            traced = error if not is_meant or (cause.__cause__ and not is_routine) else None
            self.pipeline.secrets.log(level, f"task {self.name}, request {request_id}: {text}", traced, **extra)
        return request_id
