"""A task as a WSGI app. Sync work stays in the server's thread; async work goes to the process's background loop."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from sys import modules
from time import monotonic
from typing import Any

from ultra_asgi._runtime.threads import Leftover, leftovers, wait_for
from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.http.body import CHUNK, Inflater, add_content, take_gzip
from ultra_asgi.http.problems import phrase, timed_out
from ultra_asgi.http.response import BODILESS, Response
from ultra_asgi.observe.hooks import TRACE_API, tracer_provider
from ultra_asgi.redaction import current_request
from ultra_asgi.serving.asgi import FAILURES, AsgiTask, discard, has_binary_answer
from ultra_asgi.serving.bridge import Bridge
from ultra_asgi.serving.functions import UNFINISHED, first_of
from ultra_asgi.serving.streaming import BrokenResponse, Send
from ultra_asgi.serving.watch import Watch
from ultra_asgi.serving.wsgi_input import WsgiUpload, read_chunks, read_some

_STATUS_LINES = {status: f"{status} {phrase(status)}" for status in range(200, 600)}


class WsgiTask(AsgiTask):
    def wsgi(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if (self._captures or (TRACE_API in modules and tracer_provider())) and self._is_observable:
            return (self._observer or self._new_observer()).wsgi(environ, start_response)
        deadline = (began := monotonic()) + self._timeout
        context = Context(self.params, deadline, environ) if self._needs_context else None
        slots = None
        body: Any
        try:
            given: Any = self._reader.from_environ(environ)
            current_request.set(dict(given))
            if self._tokens:
                self._tokens.admit(given)
            length = self._lengths[given["content-length"]] if "content-length" in given else None
            try:
                self._slots.free.pop()
            except IndexError:
                if not self._slots.block(deadline):
                    raise timed_out(self._timeout) from None
            slots = self._slots

            upload = None
            if context and self._is_binary and not 0 < (length or 0) <= self._read_ahead:
                inflater = Inflater(self._limit) if not self._is_raw and take_gzip(given) else None
                upload = WsgiUpload(read_chunks(environ, length, self._limit, self._timeout), context, self._timeout)
                given = Binary(given, upload.chunks(inflater))
            else:
                body = read_some(environ, length, self._timeout) if length and length <= CHUNK else b""
                if len(body) != length:
                    body = self._read_rest(body, environ, length, deadline)
                if self._keeps_raw_body:
                    self._keep_raw(given, body, context)
                else:
                    add_content(given, body, self._limit)

            if self._mode == "async":
                output: Any = self._run(given, context)
            else:
                try:
                    output = self._call(given, context) if self._takes_context else self._call(given)
                except Exception:
                    if not self._rerun:
                        raise
                    output = self._run_on_whole(self._whole_reader.from_environ(environ), given, context)
                # Nothing can interrupt the server's thread, so a late answer is found out here.
                if monotonic() > (context.deadline or deadline if context else deadline):
                    raise timed_out(self._timeout)

            if upload is None and (type(output) is dict or type(output) not in UNFINISHED):
                status, headers, body = self._wsgi_responder.respond(output, environ)
                is_whole = type(body) is bytes
            else:
                is_whole = False
            if not is_whole:
                context, slots = context or Context(deadline=deadline), None
                status, headers, body = _Exchange(self, environ, context, upload).answer(output)
        except FAILURES as error:
            if has_binary_answer(error):
                wait_for(self._read_answer(error))
            status, headers, body = self._fail(error, context, self._wsgi_responder, environ)
        finally:
            if slots:
                slots.release()
        if type(body) is not bytes:
            return body.begin(start_response, status, headers, began)  # type: ignore[no-any-return]
        if self._tally:
            self._tally.request(status, monotonic() - began)
        start_response(_STATUS_LINES[status], headers)
        return [b"" if environ["REQUEST_METHOD"] == "HEAD" else body]

    def _read_rest(self, start: bytes, environ: dict[str, Any], length: int | None, deadline: float) -> bytes:
        chunks = [start]
        for chunk in read_chunks(environ, length and length - len(start), self._limit, self._timeout, 16 * CHUNK):
            chunks.append(chunk)
            if monotonic() > deadline:
                raise timed_out(self._timeout)
        return b"".join(chunks)


class _Exchange:
    """The rest of a request that needs the loop or has a stream. It owns the slot, until the server calls `close`."""

    def __init__(self, task: WsgiTask, environ: dict[str, Any], context: Context, upload: WsgiUpload | None) -> None:
        self._task = task
        self._environ = environ
        self._context = context
        self._upload = upload
        self._left: list[Leftover] = []
        self._bridge: Bridge | None = None
        self._chunks: Generator[bytes, None, None] | None = None
        self._first = b""
        self._closed = False
        self._status = 0

    def answer(self, output: Document) -> tuple[int, Any, "bytes | _Exchange"]:
        try:
            status, headers, body = self._respond(output)
            if self._upload and (self._task.settings.reply_early or not isinstance(body, bytes) or len(body) > CHUNK):
                self._upload.spool_rest()
        except BaseException:
            self.close()
            raise
        if isinstance(body, bytes):
            self.close()
            return status, headers, body
        return status, headers, self

    def begin(self, start_response: Callable[..., Any], status: int, headers: Any, began: float) -> "_Exchange":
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
            yield from self._chunks or ()
        except FAILURES as error:
            self._status = 500
            if isinstance(error, BrokenResponse):
                raise
            raise BrokenResponse(self._task._log_failure(error, self._context)) from None
        finally:
            self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._chunks:
                self._chunks.close()
            if self._bridge:
                self._bridge.stop()
        finally:
            if self._upload:
                self._upload.close(still_read=bool(self._left))
            self._task._slots.release_after(self._left)
            if self._status and self._task._tally:
                self._task._tally.request(self._status, monotonic() - self._began)

    def _respond(self, output: Document) -> tuple[int, Any, Any]:
        body: Any
        if type(output) not in UNFINISHED:
            status, headers, body = self._task._wsgi_responder.respond(output, self._environ)
            if isinstance(body, bytes):
                return status, headers, body
            if isinstance(body.body, Iterable):
                self._chunks = self._in_time(body)
                self._first = next(self._chunks, b"")
                if status in BODILESS or self._environ["REQUEST_METHOD"] == "HEAD":
                    self._chunks.close()
                    self._first = b""
                return status, headers, self._chunks
        self._bridge = Bridge(partial(self._respond_on_loop, output))
        status, headers, body = self._bridge.response()
        if not isinstance(body, bytes):
            self._chunks = body
            self._first = next(body)
        return status, headers, body

    def _in_time(self, body: Binary) -> Generator[bytes, None, None]:
        timeout = self._task._timeout
        self._context.deadline = monotonic() + timeout
        with closing(iter(body)) as chunks:
            for chunk in chunks:
                if self._context.remaining == 0:
                    raise timed_out(timeout)
                if chunk:
                    yield chunk
                    self._context.deadline = monotonic() + timeout

    async def _respond_on_loop(self, output: Document, send: Send) -> Response | None:
        task, context = self._task, self._context
        leftovers.set(self._left)
        if type(output) in UNFINISHED:
            output = await Watch(task._timeout, context.deadline or 0, context).run(first_of(output))
        try:
            response = task._wsgi_responder.respond(output, self._environ)
        except Exception:
            await discard(output)
            raise
        if isinstance(response[2], bytes):
            return response
        if broken := await task._stream(response, self._environ["REQUEST_METHOD"], send, context, None):
            raise broken
        return None
