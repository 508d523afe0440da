"""A task as an ASGI app."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from sys import modules
from time import monotonic
from typing import Any, TypeGuard

from ultra_asgi._runtime.coroutines import resume
from ultra_asgi._runtime.threads import Leftover, in_thread, leftovers
from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.errors import PipelineError, root_cause
from ultra_asgi.http.body import MAX_DOCUMENT_BODY, Inflater, Meter, add_content, take_gzip
from ultra_asgi.http.problems import timed_out
from ultra_asgi.observe.hooks import TRACE_API, tracer_provider
from ultra_asgi.redaction import current_request
from ultra_asgi.serving.core import TaskCore, logger
from ultra_asgi.serving.functions import UNFINISHED, first_of
from ultra_asgi.serving.lifespan import Lifespan
from ultra_asgi.serving.streaming import BrokenResponse, Listen, Outflow, Send, break_off
from ultra_asgi.serving.upload import ClientLeft, Receive, Upload, read_whole
from ultra_asgi.serving.watch import Watch

FAILURES = (Exception, SystemExit, asyncio.CancelledError)
ABANDONED = 499
"""What metrics show, as nginx does, for a request that was cancelled before it had a status."""


class AsgiTask(TaskCore):
    async def __call__(self, scope: Any, receive: Receive, send: Send, path_info: str | None = None) -> None:
        """Serve one request. A host that has done the routing passes `path_info`."""
        if scope["type"] != "http":
            return await self._serve_other(scope, receive, send)
        if (self._captures or (TRACE_API in modules and tracer_provider())) and self._is_observable:
            return await (self._observer or self._new_observer()).asgi(scope, receive, send, path_info)
        deadline = (began := monotonic()) + self._timeout
        status = ABANDONED
        context = self._new_context(self.params, deadline, scope) if self._needs_context else None
        slots = upload = None
        outputs: list[Document] = []  # Catching a coroutine's return value costs more than this list.
        left: list[Leftover] | None = None
        try:
            fields = self._reader.from_scope(scope, path_info)
            current_request.set(dict(fields))
            if self._tokens:
                self._tokens.admit(fields)
            length = self._lengths[fields["content-length"]] if "content-length" in fields else 0
            try:
                self._slots.free.pop()
            except IndexError:
                if not await self._slots.wait(deadline):
                    raise timed_out(self._timeout) from None
            slots = self._slots
            if self._lingers:
                outer_leftovers = leftovers.set(left := [])

            if context and self._is_binary and not 0 < length <= self._read_ahead:
                upload = Upload(receive, context, self._timeout, Meter(self._limit, length))
                running = self._run_on_stream(fields, upload, context, outputs)
            else:
                running = self._run_on_document(fields, length, scope, receive, context, outputs)
            for waiting_on in running.__await__():  # Most runs end without waiting, and never enter this loop.
                await Watch(self._timeout, deadline, context).run(resume(running, waiting_on))
                break

            status, headers, body = self._asgi_responder.respond(outputs[0], scope)
            if type(body) is not bytes:
                if left is None:
                    outer_leftovers = leftovers.set(left := [])
                context = context or Context()
                upload = upload or Upload(receive, context, self._timeout)
                broken = await self._stream((status, headers, body), scope["method"], send, context, upload.listen)
                if broken is None:
                    return
                status, send = 500, partial(break_off, send, broken)  # That can wait on the client, so not in the slot.
        except FAILURES as error:
            if must_propagate(error):
                raise
            await discard(outputs and outputs[0])
            if has_binary_answer(error):
                await self._read_answer(error)
            status, headers, body = self._fail(error, context, self._asgi_responder, scope)
        finally:
            if upload:
                upload.close(still_read=bool(left))
            if left is not None:
                self._slots.release_after(left)
                leftovers.reset(outer_leftovers)
            elif slots:
                slots.release()
            if self._tally:
                self._tally.request(status, monotonic() - began)
        try:
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else body})
        except OSError:  # The client has left.
            pass

    async def _run_on_document(
        self, document: Document, length: int, scope: Any, receive: Receive, context: Context | None, outputs: list[Any]
    ) -> None:
        message = await receive()
        body = message.get("body")
        if body is None or len(body) != length or message.get("more_body"):
            body = await read_whole(message, receive, Meter(self._limit, length))
        if self._keeps_raw_body:
            self._keep_raw(document, body, context)
        else:
            add_content(document, body, self._limit)
        if self._mode == "thread":
            return outputs.append(await self._run(document, context))
        try:
            output = self._call(document, context) if self._takes_context else self._call(document)
        except Exception:
            if not self._rerun:
                raise
            output = self._run_on_whole(self._whole_reader.from_scope(scope), document, context)
        if self._mode == "async":
            output = await output
        outputs.append(await first_of(output) if type(output) is not dict and type(output) in UNFINISHED else output)

    async def _run_on_stream(self, fields: Document, upload: Upload, context: Context, outputs: list[Any]) -> None:
        inflater = Inflater(self._limit) if not self._is_raw and take_gzip(fields) else None
        outputs.append(await self._run(Binary(fields, upload.chunks(inflater)), context))
        if self.settings.reply_early:  # Servers discard what is unread when the response ends.
            await upload.spool_rest()

    async def _run(self, given: Document, context: Context | None) -> Document:
        arguments = (given, context) if self._takes_context else (given,)
        output = await in_thread(self._call, *arguments) if self._mode == "thread" else self._call(*arguments)
        if self._mode == "async":
            output = await output
        return await first_of(output) if type(output) in UNFINISHED else output

    async def _stream(
        self, response: Any, method: str, send: Send, context: Context, listen: Listen | None
    ) -> BrokenResponse | None:
        """Send a stream. Where it fails after it began, give the error for the server."""
        outflow = Outflow(send, context, self._timeout)
        status, headers, body = response
        try:
            await outflow.run(status, headers, body, method == "HEAD", listen)
        except FAILURES as error:
            if not outflow.started or must_propagate(error):
                raise
            request_id = self._log_failure(error, context)
            if not isinstance(root_cause(error), ClientLeft):
                return BrokenResponse(request_id)
        return None

    async def _read_answer(self, error: PipelineError) -> None:
        """Read an error route's binary answer whole, so that the failure of its stream still leaves one to send."""
        binary, meter = error.answer["content"], Meter(MAX_DOCUMENT_BODY)

        async def read() -> bytes:
            async with aclosing(aiter(binary)) as chunks:
                return b"".join([meter.count(chunk) async for chunk in chunks])

        try:
            body = await Watch(self._timeout, monotonic() + self._timeout, None).run(read())
            error.answer = {**error.answer, "content": Binary(binary.header, body)}
        except Exception as another:
            error.answer = None
            logger.error("task %s: an error route's answer cannot be sent: %s", self.name, another, exc_info=another)

    async def _serve_other(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Lifespan([self], receive, send).run(scope)
        elif scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.close"})
        else:
            raise ValueError(f"a task does not serve the protocol {scope['type']!r}")


def has_binary_answer(error: BaseException) -> TypeGuard[PipelineError]:
    answer = error.answer if isinstance(error, PipelineError) else None
    return isinstance(answer, dict) and isinstance(answer.get("content"), Binary)


async def discard(output: Document) -> None:
    """Close the stream of an output that could not be sent."""
    if isinstance(output, Binary):
        with suppress(Exception):  # The first failure is the one to report.
            await output.aclose()


def must_propagate(error: BaseException) -> bool:
    """Whether `error` is for the server. A cancellation that nobody asked of this task is the run's own failure."""
    return isinstance(error, asyncio.CancelledError) and (not (task := asyncio.current_task()) or task.cancelling() > 0)
