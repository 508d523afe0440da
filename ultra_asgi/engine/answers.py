"""Make the handlers that run a program for its first output, or for none."""

import asyncio
import logging
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from math import inf
from typing import Any

from ultra_asgi._runtime.cancelling import cancel_from_anywhere, stop
from ultra_asgi._runtime.coroutines import at_once
from ultra_asgi._runtime.threads import linger
from ultra_asgi.document import Binary, Context, Document
from ultra_asgi.engine.link import link
from ultra_asgi.engine.model import Graph
from ultra_asgi.engine.program import Held, Program
from ultra_asgi.engine.reading import fields_read, is_pure
from ultra_asgi.engine.runtime.blocking import row_in_thread
from ultra_asgi.engine.runtime.channels import CutShort
from ultra_asgi.engine.runtime.failures import Failure
from ultra_asgi.engine.runtime.run import HOLD_SECONDS, Run
from ultra_asgi.engine.schedule import fits_one_thread
from ultra_asgi.engine.scopes import follows_failure
from ultra_asgi.engine.servable import Handler
from ultra_asgi.engine.source import Direct
from ultra_asgi.observe.hooks import on_failure
from ultra_asgi.steps.callables import Mode

logger = logging.getLogger("ultra_asgi")

Params = Mapping[str, Any]
OnDropped = Callable[[int], None]

_unfinished: set[asyncio.Task[None]] = set()


def first_output(program: Program, params: Params, reply_early: bool, on_dropped: OnDropped) -> Handler:
    answer = FirstOutput(program, reply_early, on_dropped)
    run_scope, *inner_scopes = program.plan.scopes
    mode: Mode = "inline" if answer.is_inline else "async"
    if answer.may_outlive or inner_scopes or program.graph.run_params or any(op.sink for op in run_scope.ops):
        call = _bound(answer.call, program.graph, params, mode)
    else:
        call = _direct(program, params, "thread" if fits_one_thread(run_scope.ops) else mode, on_dropped)
    reruns = mode == "inline" and is_pure(program.graph)
    reads = fields_read(program.graph, program.entry, reruns)
    lingers = answer.may_outlive or _uses_threads(program.graph)
    return Handler(call, mode, program.takes_context, lingers, reads, reruns)


def _direct(program: Program, params: Params, mode: Mode, on_dropped: OnDropped) -> Callable[..., Any]:
    """Generate a function that is itself the handler."""

    def recover(failure: Failure, context: Context | None) -> Any:
        if mode == "thread":
            return failure  # Error routes run on the loop.
        recovering = program.recover(failure, params, context)
        return recovering if mode == "async" else at_once(recovering)

    async def in_one_thread(document: Document, context: Context | None = None) -> Document:
        try:
            return await row_in_thread(call, document, *([context] if program.takes_context else ()))
        except Failure as caught:
            failure = caught
        raise await program.recover(failure, params, context)

    direct = Direct(mode, program.takes_context)
    first_of = partial(_first_of, on_dropped)
    call = link(program.plan, "first_output", direct, params=params, recover=recover, first_of=first_of).call
    return in_one_thread if mode == "thread" else call


def no_output(program: Program, params: Params, error_routes: bool) -> Handler:
    """Make a handler that runs the whole graph for its effects."""
    main = program.main.call

    async def call(document: Document, params: Params, context: Context | None) -> None:
        run = _BinariesOnly(params, context)
        await program.execute(main, document, run, error_routes)
        for binary in () if program.is_inline else run.outputs():
            async for _ in binary:
                pass

    mode: Mode = "inline" if program.is_inline else "async"
    return Handler(_bound(call, program.graph, params, mode), mode, program.takes_context, _uses_threads(program.graph))


class _BinariesOnly(Held):
    def emit(self, number: int, output: Document) -> None:
        if type(output) is Binary:
            super().emit(number, output)


def _bound(call: Callable[..., Any], graph: Graph, params: Params, mode: Mode) -> Callable[..., Any]:
    def started(document: Document, params: Params, context: Context | None) -> Any:
        return call(document, graph.start(params, context), context)

    run = started if graph.run_params else call
    if mode == "inline":
        return lambda document, context=None: at_once(run(document, params, context))
    return lambda document, context=None: run(document, params, context)


def _first_of(on_dropped: OnDropped, *outputs: Document) -> Document:
    present = [output for output in outputs if output is not None]
    if len(present) > 1:
        on_dropped(len(present) - 1)
    return present[0] if present else None


def _uses_threads(graph: Graph) -> bool:
    """Whether a step may leave a thread running. A user's async function is taken not to."""
    attempts = [node.attempt for node in graph.nodes.values()]
    return any(each.mode == "thread" or (each.mode == "async" and each.function is None) for each in attempts)


class FirstOutput:
    """Runs a program, and gives the output that answers."""

    def __init__(self, program: Program, reply_early: bool, on_dropped: OnDropped) -> None:
        self._program = program
        self._reply_early = reply_early
        self._on_dropped = on_dropped
        plan = program.plan
        self._rescuers = {op.node.number for op in plan.outputs if op.node and follows_failure(op)}
        actions = [op.node.action for op in plan.outputs if op.node]
        has_pipes = any(
            node.action.gives == "binary" and node.action.shape == "gather" for node in plan.graph.nodes.values()
        )
        has_siblings = len(actions) > 1 and not plan.gives_one and not program.is_inline
        self.may_outlive = reply_early or any(
            (each.gives != "document" and has_pipes) or (each.gives == "binary" and has_siblings) for each in actions
        )
        """Whether the answer can come before the run has ended."""
        self.is_inline = program.is_inline and not self.may_outlive
        self.call: Callable[[Document, Params, Context | None], Awaitable[Document]]
        self.call = self._while_running if self.may_outlive else self._afterwards

    async def _afterwards(self, document: Document, params: Params, context: Context | None) -> Document:
        return await self._execute(document, _Choice(params, context))

    async def _execute(self, document: Document, choice: "_Choice") -> Document:
        await self._program.execute(self._program.main.call, document, choice)
        if choice.count > 1:
            self._on_dropped(choice.count - 1)
        return choice.output

    async def _while_running(self, document: Document, params: Params, context: Context | None) -> Document:
        choice = _EarlyChoice(params, context, self._reply_early, self._rescuers)
        running = asyncio.create_task(self._execute(document, choice))
        running.add_done_callback(choice.wake)
        try:
            await choice.made
            if not (self._reply_early or running.done()) and type(choice.output.body) is bytes:
                await asyncio.wait([running], timeout=HOLD_SECONDS)  # Most often the run is about to end.
        except BaseException:
            await stop(running)
            raise
        if self._reply_early and choice.is_early:
            _let_finish(running, self._program.graph.name, context)
            return choice.output
        if running.done():
            return running.result()
        return Binary(choice.output.header, _RestOfRun(choice.output, running))


class _Choice(Run):
    """Keeps the first output of the step that is written first."""

    def __init__(self, params: Params, context: Context | None) -> None:
        super().__init__(params, context)
        self.output: Document = None
        self.count = 0
        self._number = inf

    def emit(self, number: int, output: Document) -> None:
        if output is not None:
            self.count += 1
            if number < self._number:
                self._number, self.output = number, output


class _EarlyChoice(_Choice):
    """Settles on a binary output unless an earlier step has given one, or with `any_output` on the first of all."""

    def __init__(self, params: Params, context: Context | None, any_output: bool, rescuers: set[int]) -> None:
        super().__init__(params, context)
        self.made: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.is_early = False
        self._any_output = any_output
        self._rescuers = rescuers

    def emit(self, number: int, output: Document) -> None:
        if type(output) is Binary and self._number in self._rescuers:
            self._number = inf  # A bad row's report must not take the place of the stream that it is about.
        super().emit(number, output)
        if (
            output is self.output
            and not self.is_early
            and (type(output) is Binary or (self._any_output and self.count))
        ):
            self.is_early, self._number = True, -inf
            self.wake()
        elif type(output) is Binary and not self.is_early:
            self.release_pipes()

    def wake(self, *_: Any) -> None:
        if not self.made.done():
            self.made.set_result(None)


def _let_finish(running: asyncio.Task[Any], name: str, context: Context | None) -> None:
    def ended(_: Any) -> None:
        _unfinished.discard(running)
        if not running.cancelled() and (error := running.exception()):
            request_id = (context or Context()).request_id
            logger.error("pipeline %s, request %s: after its early reply, %s", name, request_id, error, exc_info=error)
            if (observer := on_failure.get()) is not None:
                observer(error, request_id)

    _unfinished.add(running)
    running.add_done_callback(ended)
    linger(running)


async def chunks_of(binary: Binary, running: asyncio.Task[Any]) -> AsyncGenerator[bytes, None]:
    """Read an output of a run that goes on. If the run fails meanwhile, raise its error."""
    try:
        async with aclosing(aiter(binary)) as chunks:
            async for chunk in chunks:
                if running.done():
                    running.result()
                yield chunk
        return
    except CutShort as error:
        cut = error
    await running
    raise cut


class _RestOfRun:
    """A body that ends when its run does, and that stops the run if its reader leaves."""

    def __init__(self, binary: Binary, running: asyncio.Task[Any]) -> None:
        self._binary = binary
        self._running = running
        weakref.finalize(self, cancel_from_anywhere, running)

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(chunks_of(self._binary, self._running)) as chunks:
                async for chunk in chunks:
                    yield chunk
            await self._running
        finally:
            await stop(self._running)

    async def aclose(self) -> None:
        await stop(self._running)
        await self._binary.aclose()
