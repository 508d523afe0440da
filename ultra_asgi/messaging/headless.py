"""Keep a pipeline that begins with a trigger going, inside a host or as a process of its own.

No two runs share an asyncio task or context variables, since a user's code may keep state in either.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import copy_context
from functools import lru_cache
from sys import modules
from typing import Any, Protocol, Self

from ultra_asgi._runtime.threads import Leftover, leftovers
from ultra_asgi.document import Context, Document
from ultra_asgi.engine.servable import Handler
from ultra_asgi.errors import DefinitionError, describe_error
from ultra_asgi.messaging.process import on_stop_signals
from ultra_asgi.observe import counts
from ultra_asgi.observe.hooks import TRACE_API, tracer_provider
from ultra_asgi.redaction import CREDENTIALS, Secrets, current_request, is_secret_field, serving
from ultra_asgi.steps.contract.trigger import Runner, Trigger


class Headless(Protocol):
    """What this module needs of a pipeline."""

    name: str
    params: Mapping[str, Any]
    secrets: Secrets
    is_pure: bool
    triggers: dict[str, Trigger]

    def message_handler(self, step: str, /, error_routes: bool) -> Handler: ...

    def observed(self, count: Callable[[str, str], None] | None, traced: bool) -> Self: ...

    async def open(self) -> None: ...

    async def aclose(self) -> None: ...


class _Runner(Runner):
    def __init__(self, pipeline: Headless, step: str, drain: bool) -> None:
        self.step = step
        self.params = pipeline.params
        self.secrets = pipeline.secrets
        self.is_pure = pipeline.is_pure
        self.drain = drain
        self.stopping = asyncio.Event()
        self.span_attributes = {}
        self.in_flight = 0
        self._pipeline = pipeline
        self._variables = copy_context()
        self._tally = counts.tally_for(pipeline.name, self)
        self._plain = self._handlers(pipeline)
        self._traced: list[Handler] = []
        self.listener = pipeline.triggers[step](self)
        counts.count_when_asked(self)

    @property
    def queued(self) -> int:
        return self.listener.queued

    def start_counting(self) -> None:
        self._plain = self._handlers(self._pipeline.observed(self._tally.add, False))

    def count(self, metric: str, *labels: str, count: int = 1) -> None:
        self._tally.add(metric, *labels, count=count)

    async def sleep(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), 0 if self.drain else seconds)
        return not (self.drain or self.stopping.is_set())

    async def run(
        self, document: Document, *, id: str | None = None, headers: Mapping[str, Any] | None = None
    ) -> BaseException | None:
        fields = dict(headers or {})  # They may be part of the document, which steps may change.
        error = await asyncio.create_task(self.attempt(document, id, fields), context=self._variables.copy())
        if isinstance(error, asyncio.CancelledError) and _is_cancelling():
            raise error
        if error is not None:
            with serving(fields):
                self.secrets.log(logging.ERROR, f"trigger {self.step}: a run failed: {describe_error(error)}", error)
        return error

    async def attempt(
        self,
        document: Document,
        id: str | None = None,
        headers: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        number: int = 1,
        is_last: bool = True,
    ) -> BaseException | None:
        threads: list[Leftover] = []
        leftovers.set(threads)
        request = current_request.set(dict(headers)) if headers and _has_credentials(*headers) else None
        handler, failure = self._plain[is_last], None
        self.in_flight += 1
        try:
            if TRACE_API in modules and tracer_provider():
                await self._run_traced(document, Context(self.params, None, None, body, id, number), headers, is_last)
            else:
                if handler.takes_context:
                    result = handler.call(document, Context(self.params, None, None, body, id, number))
                else:
                    result = handler.call(document)
                if handler.mode == "async":
                    await result
            self._tally.messages += 1
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # Not even a step's `sys.exit()` ends the trigger.
            if self.stopping.is_set() and _is_cancelling():
                raise
            self.secrets.scrub(failure := error)
        finally:
            self.in_flight -= 1
        if request is not None:
            current_request.reset(request)
        if threads:  # A step that timed out still runs in its thread, and the next attempt must not overlap it.
            await asyncio.wait([asyncio.wrap_future(each) for each in threads])
        return failure

    async def _run_traced(
        self, document: Document, context: Context, headers: Mapping[str, Any] | None, is_last: bool
    ) -> None:
        from ultra_asgi.observe.spans import run_span  # OpenTelemetry is optional.

        self._traced = self._traced or self._handlers(self._pipeline.observed(self._tally.add, True))
        handler = self._traced[is_last]
        own = {"messaging.message.id": context.request_id, "ultra.attempt": context.attempt}
        with run_span(self._pipeline.name, "CONSUMER", self.span_attributes | own, self.secrets.hide, headers or {}):
            result = handler.call(document, context) if handler.takes_context else handler.call(document)
            if handler.mode == "async":
                await result

    def _handlers(self, pipeline: Headless) -> list[Handler]:
        """Give the handler of an earlier attempt, and that of the last."""
        return [pipeline.message_handler(self.step, error_routes=is_last) for is_last in (False, True)]


@lru_cache(maxsize=64)
def _has_credentials(*header_names: str) -> bool:
    return any(name in CREDENTIALS or is_secret_field(name) for name in header_names)


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class Running:
    """A pipeline's triggers at work. `consumers` has the listener of each, in the order of the steps."""

    def __init__(self, pipeline: Headless, drain: bool = False) -> None:
        if not pipeline.triggers:
            raise DefinitionError(f'the pipeline "{pipeline.name}" has no `consume` step or other trigger to run')
        self._pipeline = pipeline
        self._drain = drain
        self._runners = [_Runner(pipeline, step, drain) for step in pipeline.triggers]
        self._tasks: list[asyncio.Task[None]] = []
        self.consumers: list[Any] = [each.listener for each in self._runners]

    @asynccontextmanager
    async def started(self) -> AsyncIterator[Self]:
        """Leaving the block waits for the runs that have begun or, in a drain, until nothing is left."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._pipeline.aclose)
            await self._pipeline.open()
            for listener in self.consumers:
                stack.push_async_callback(listener.aclose)
                await listener.open()
            self._tasks = [asyncio.create_task(self._listen(each)) for each in self._runners]
            stack.push_async_callback(self._finish)
            yield self
            if self._drain:
                await self.ended()

    def stop(self) -> None:
        """Start no more runs, and let those that have begun end."""
        for each in self._runners:
            each.stopping.set()

    def abort(self) -> None:
        """Cancel the runs, as a crash would."""
        self.stop()
        for task in self._tasks:
            task.cancel()

    async def ended(self) -> None:
        await asyncio.wait(self._tasks)
        for task in self._tasks:
            if not task.cancelled():
                task.result()

    async def _listen(self, runner: _Runner) -> None:
        try:
            await runner.listener.listen()
        except Exception as error:
            runner.secrets.log(logging.ERROR, f"trigger {runner.step} has failed, so the pipeline stops", error)
            self.stop()
            raise

    async def _finish(self) -> None:
        self.stop()
        try:
            await self.ended()
        except asyncio.CancelledError:
            self.abort()
            await self.ended()
            raise


@asynccontextmanager
async def running(pipeline: Headless, drain: bool = False) -> AsyncIterator[Running]:
    async with Running(pipeline, drain).started() as work:
        yield work


async def run_until_stopped(pipeline: Headless, drain: bool) -> None:
    """Run as this process's job. SIGTERM or SIGINT lets the runs end, and a second one cancels them."""
    work = Running(pipeline, drain)

    def stop() -> None:
        pipeline.secrets.log(logging.INFO, "stopping once the runs that have begun have ended")
        work.stop()

    with on_stop_signals(stop, work.abort):
        async with work.started():
            await work.ended()
