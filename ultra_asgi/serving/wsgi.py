"""Serve a task under WSGI. Sync work stays in the server's thread; async work goes to the process's background loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from contextvars import copy_context
from queue import SimpleQueue
from socket import socket
from sys import modules
from time import monotonic
from typing import IO, TYPE_CHECKING, Any

from ultra_asgi._runtime.spool import Spool
from ultra_asgi._runtime.threads import Leftover, background_loop, leftovers, wait_for, wake
from ultra_asgi._runtime.watch import Watch
from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.http.body import CHUNK, Inflater, Meter, cut_short, inflater_for
from ultra_asgi.http.problems import phrase, timed_out
from ultra_asgi.http.request import is_request_id
from ultra_asgi.http.response import BODILESS, Response
from ultra_asgi.observe.hooks import TRACE_API, tracer_provider
from ultra_asgi.redaction import current_request
from ultra_asgi.serving.exchange import FAILURES, Exchange, Observation, discard, has_binary_answer
from ultra_asgi.serving.functions import UNFINISHED, first_of
from ultra_asgi.serving.lifecycle import Task
from ultra_asgi.serving.runner import ArrivedFields
from ultra_asgi.serving.streaming import BrokenResponse

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIEnvironment

_STATUS_LINES = {status: f"{status} {phrase(status)}" for status in range(200, 600)}
_LONGEST_WAIT = 24 * 3600.0

_running: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


def serve(
    task: Task, environ: WSGIEnvironment, start_response: StartResponse, observation: Observation | None = None
) -> Iterable[bytes]:
    if task.router and "wsgiorg.routing_args" not in environ:
        return task.router.wsgi(environ, start_response)  # type: ignore[no-any-return]
    runner = task.wsgi_runner
    if observation:
        runner = observation.runner
    elif (task.capturer or (TRACE_API in modules and tracer_provider())) and task.is_observed:
        return _serve_observed(task, environ, start_response)
    began = monotonic()
    deadline = began + task.timeout
    outer_request = slots = upload = cors_headers = context = request_id = None
    body: Any = None
    try:
        fields = runner.read(environ)
        has_credentials = "authorization" in fields or "cookie" in fields or "proxy-authorization" in fields
        if runner.sees_credentials:
            arrived = fields.copy() if runner.is_whole else ArrivedFields(runner.read_whole, environ)
            outer_request = current_request.set(arrived)
        if "x-request-id" in fields and is_request_id(fields["x-request-id"]):
            request_id = fields["x-request-id"]
        if runner.needs_context:
            context = Context(task.params, deadline, environ, None, request_id)
        if guards := task.guards:
            if guards.cors:
                cors_headers = guards.cors.headers(fields)
            if undecided := guards.admit(fields):
                wait_for(undecided)
        length = task.lengths[fields["content-length"]] if "content-length" in fields else None
        try:
            task.slots.free.pop()
        except IndexError:
            if not task.slots.block(deadline):
                raise task.timed_out() from None
        slots = task.slots

        if context and runner.is_binary and not 0 < (length or 0) <= task.read_ahead:
            upload = _Upload(_read_chunks(environ, length, task), context, task.timeout)
            chunks = upload.chunks(None if runner.is_raw else inflater_for(fields, task.body_limit))
            output = runner.start(Binary(fields, chunks), None, context, environ, observation)
        else:
            content = _read_some(environ, length, task.timeout) if length and length <= CHUNK else b""
            if len(content) != length:
                content = _read_rest(content, environ, length, task, deadline)
            output = runner.start(fields, content, context, environ, observation)
        if context:
            deadline = context.deadline or deadline  # An upload's progress moves it.
        if not runner.is_async and monotonic() > deadline:  # Nothing can interrupt the server's thread any sooner.
            raise task.timed_out()

        if upload is None and type(output) not in UNFINISHED:
            status, headers, body = runner.responder.respond(output, environ, has_credentials)
        if type(body) is not bytes:
            context, slots = context or Context(deadline=deadline, request_id=request_id), None
            rest = _Rest(Exchange(task, runner, environ, context, observation), upload)
            status, headers, body = rest.answer(output)
    except FAILURES as error:
        exchange = Exchange(task, runner, environ, context or Context(request_id=request_id), observation)
        if has_binary_answer(error):
            wait_for(exchange.read_answer(error))
        status, headers, body = exchange.fail(error)
    finally:
        if slots:
            slots.release()
        if outer_request:
            current_request.reset(outer_request)
    if request_id:
        runner.responder.add_request_id(headers, request_id)
    if cors_headers:
        runner.responder.add_headers(headers, cors_headers)
    if type(body) is not bytes:
        return rest.begin(start_response, status, headers, began)
    if task.tally:
        task.tally.request(status, monotonic() - began)
    start_response(_STATUS_LINES[status], headers)
    return [b"" if environ["REQUEST_METHOD"] == "HEAD" else body]


def _serve_observed(task: Task, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    observation = Observation(task, task.wsgi_runner, lambda: task.wsgi_runner.read_whole(environ), environ)
    recording = observation.recording

    def start_observed(status: str, headers: list[tuple[str, str]], _: Any = None) -> Any:
        observation.answers(int(status[:3]))
        if recording and recording.failure:
            recording.keep_before_answer_blocking()
        return start_response(status, headers)

    body = None
    try:
        with observation:
            body = serve(task, recording.of_wsgi(environ) if recording else environ, start_observed, observation)
            return body
    finally:
        if not isinstance(body, _Rest):  # A stream ends the observation when it closes.
            observation.end()


def _read_some(environ: WSGIEnvironment, size: int, timeout: float) -> bytes:
    try:
        if "gunicorn.socket" in environ:
            return _read_in_time(environ["wsgi.input"], environ["gunicorn.socket"], size, timeout)
        return environ["wsgi.input"].read(size)  # type: ignore[no-any-return]
    except TimeoutError:
        raise timed_out(timeout) from None
    except Exception as error:  # Each server has its own exceptions for a broken upload.
        raise cut_short() from error


def _read_in_time(source: IO[bytes], connection: socket, size: int, timeout: float) -> bytes:
    """Left alone, gunicorn waits for ever on a client that has gone silent."""
    usual = connection.gettimeout()
    connection.settimeout(min(timeout, _LONGEST_WAIT))
    try:
        return source.read(size)
    finally:
        connection.settimeout(usual)


def _read_chunks(environ: WSGIEnvironment, length: int | None, task: Task, size: int = CHUNK) -> Iterator[bytes]:
    """Give `length` bytes, or without a length all that the server has."""
    if length is None and not environ.get("wsgi.input_terminated"):
        if "HTTP_TRANSFER_ENCODING" in environ:
            raise HTTPError(411, "this server needs a content-length")
        return
    meter = Meter(task.body_limit, length or 0)
    remaining = task.body_limit + 1 if length is None else length
    while remaining > 0 and (chunk := _read_some(environ, min(remaining, size), task.timeout)):
        remaining -= len(chunk)
        yield meter.count(chunk)
    meter.end()


def _read_rest(start: bytes, environ: WSGIEnvironment, length: int | None, task: Task, deadline: float) -> bytes:
    """Join a body that begins with `start`."""
    chunks = [start]
    for chunk in _read_chunks(environ, length and length - len(start), task, 16 * CHUNK):
        chunks.append(chunk)
        if monotonic() > deadline:
            raise task.timed_out()
    return b"".join(chunks)


class _Upload:
    """Gives a body to the pipeline as it asks, in whichever thread that is."""

    def __init__(self, source: Iterator[bytes], context: Context, timeout: float) -> None:
        self._source = source
        self._context = context
        self._timeout = timeout
        self._spool = Spool()
        self._lock = threading.Lock()
        self._error: HTTPError | None = None
        self._is_whole = False

    def chunks(self, inflater: Inflater | None) -> Iterator[bytes]:
        while True:
            with self._lock:
                chunk = self._spool.take() or self._read()
            if not chunk:
                break
            for piece in inflater.inflate(chunk) if inflater else (chunk,):
                self._context.deadline = monotonic() + self._timeout
                yield piece
        if inflater:
            inflater.end()

    def spool_rest(self) -> None:
        """Finish reading before a response begins: a client that sends all before it reads would block the server."""
        with self._lock:
            while chunk := self._read():
                self._spool.put(chunk)

    def close(self, still_read: bool) -> None:
        """End the request. The input is the server's again, so what is unread must not pass for the end."""
        if not (still_read and self._is_whole):
            self._error = self._error or cut_short()

    def _read(self) -> bytes:
        if self._error:
            raise self._error
        try:
            chunk = next(self._source, b"")
            if self._context.remaining == 0:
                raise timed_out(self._timeout)
        except HTTPError as error:
            self._error = error
            raise
        self._context.deadline = monotonic() + self._timeout
        self._is_whole = not chunk
        return chunk


class _Rest:
    """The rest of a request that needs the loop or has a stream. It owns the slot, until the server calls `close`.

    The server reads a stream after `serve` has returned, so all of this runs in a copy of the request's context.
    """

    def __init__(self, exchange: Exchange, upload: _Upload | None) -> None:
        self._exchange = exchange
        self._upload = upload
        self._within = copy_context().run
        self._left: list[Leftover] = []
        self._chunks: Iterator[bytes] = iter(())
        self._first = b""
        self._status = 0
        self._closing = ExitStack()
        self._closing.callback(self._release)

    def answer(self, output: Document) -> tuple[int, Any, bytes | None]:
        """Give the response. Where its body is `None`, it streams from this object."""
        try:
            status, headers, body = self._within(self._respond, output)
            if self._upload and (self._exchange.task.settings.reply_early or body is None or len(body) > CHUNK):
                self._upload.spool_rest()
        except BaseException:
            self.close()
            raise
        if body is not None:
            self.close()
        return status, headers, body

    def begin(self, start_response: StartResponse, status: int, headers: Any, began: float) -> _Rest:
        self._status, self._began = status, began
        try:
            start_response(_STATUS_LINES[status], headers)
        except BaseException:
            self.close()
            raise
        return self

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield self._first
            yield from iter(lambda: self._within(next, self._chunks, None), None)
        except FAILURES as error:
            self._status = 500
            if not isinstance(error, BrokenResponse):
                self._exchange.log_failure(error)
            raise BrokenResponse(self._exchange.context.request_id) from None
        finally:
            self.close()

    def close(self) -> None:
        self._within(self._closing.close)

    def _release(self) -> None:
        task, observation = self._exchange.task, self._exchange.observation
        if self._upload:
            self._upload.close(still_read=bool(self._left))
        task.slots.release_after(self._left)
        if self._status and task.tally:
            task.tally.request(self._status, monotonic() - self._began)
        if self._status and observation:
            observation.end()

    def _respond(self, output: Document) -> tuple[int, Any, bytes | None]:
        environ = self._exchange.source
        if type(output) not in UNFINISHED:
            status, headers, body = self._exchange.runner.responder.respond(output, environ)
            if isinstance(body, bytes):
                return status, headers, body
            if isinstance(body.body, Iterable):
                chunks = self._chunks = self._closing.enter_context(closing(self._in_time(body)))
                self._first = next(chunks, b"")
                if status in BODILESS or environ["REQUEST_METHOD"] == "HEAD":
                    chunks.close()
                    self._first = b""
                return status, headers, None
        bridge = self._closing.enter_context(closing(_Bridge(self._exchange, output, self._left)))
        message = bridge.take()
        if isinstance(message, tuple):
            return message
        self._chunks = bridge.chunks()
        self._first = next(self._chunks)
        return message["status"], message["headers"], None

    def _in_time(self, body: Binary) -> Generator[bytes, None, None]:
        task, context = self._exchange.task, self._exchange.context
        context.deadline = monotonic() + task.timeout
        with closing(iter(body)) as chunks:
            for chunk in chunks:
                if context.remaining == 0:
                    raise task.timed_out()
                if chunk:
                    yield chunk
                    context.deadline = monotonic() + task.timeout


class _Bridge:
    """Finishes an output on the background loop, in one asyncio task, and carries its response to the server's thread.

    It passes on ASGI messages while a stream goes on. Last comes a whole response, an error, or `None` after a stream.
    """

    def __init__(self, exchange: Exchange, output: Document, left: list[Leftover]) -> None:
        self._exchange = exchange
        self._messages: SimpleQueue[Any] = SimpleQueue()
        self._written: asyncio.Future[None] | None = None
        self._loop = background_loop()
        self._ended = False
        self._loop.call_soon_threadsafe(self._start, output, left)

    def take(self) -> Any:
        message = self._messages.get()
        self._ended = not isinstance(message, dict)
        if isinstance(message, BaseException):
            raise message
        return message

    def chunks(self) -> Iterator[bytes]:
        for message in iter(self.take, None):
            yield message["body"]
            if "written" in message:
                wake(message["written"])

    def close(self) -> None:
        """Cancel the coroutine if it still runs, and wait until it has cleaned up."""
        if not self._ended:
            self._loop.call_soon_threadsafe(self._task.cancel)
        while not self._ended:
            self._ended = not isinstance(self._messages.get(), dict)

    def _start(self, output: Document, left: list[Leftover]) -> None:
        leftovers.set(left)
        self._task = self._loop.create_task(self._run(output))
        _running.add(self._task)
        self._task.add_done_callback(_running.discard)

    async def _run(self, output: Document) -> None:
        try:
            self._messages.put(await self._respond(output))
        except BaseException as error:
            self._messages.put(error)

    async def _respond(self, output: Document) -> Response | BrokenResponse | None:
        task, runner, environ, context, _ = self._exchange
        if type(output) in UNFINISHED:
            output = await Watch(task.timed_out, context.deadline or 0, context).run(first_of(output))
        try:
            response = runner.responder.respond(output, environ)
        except Exception:
            await discard(output)
            raise
        if isinstance(response[2], bytes):
            return response
        return await self._exchange.stream(response, environ["REQUEST_METHOD"], self._send, None)

    async def _send(self, message: Any) -> None:
        """Keep one chunk ahead of the server."""
        if self._written is not None:
            await self._written
        if message.get("more_body"):
            self._written = message["written"] = self._loop.create_future()
        self._messages.put(message)
