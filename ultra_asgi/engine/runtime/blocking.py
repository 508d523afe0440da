"""Run a row of sync steps in one worker thread, since crossing to a thread costs more than most steps do.

A thread cannot be cancelled, so it asks after each step whether anyone still waits for it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from time import monotonic
from typing import Any

from ultra_asgi._runtime.cancelling import stop
from ultra_asgi._runtime.threads import in_thread, wait_for
from ultra_asgi.document import Document
from ultra_asgi.engine.runtime.run import TURN_SECONDS, Failure, Run
from ultra_asgi.engine.runtime.sinks import Sink
from ultra_asgi.steps.contract import Action
from ultra_asgi.steps.contract.calls import is_unfinished

_POLL_SECONDS = 0.02

_is_abandoned: ContextVar[Callable[[], bool]] = ContextVar("is_abandoned")


class _Abandoned(BaseException):
    """Ends the row without being a step's failure."""


async def row_in_thread(row: Callable[..., Any], *arguments: Any) -> Any:
    is_abandoned = False

    def watched() -> Any:
        _is_abandoned.set(lambda: is_abandoned)
        return row(*arguments)

    try:
        return await in_thread(watched)
    finally:
        is_abandoned = True


def go_on() -> None:
    if _is_abandoned.get()():
        raise _Abandoned


def wait_while_wanted(work: Awaitable[Any]) -> Any:
    """Block the row's thread on `work`, which is cancelled if the row is abandoned."""
    is_abandoned = _is_abandoned.get()

    async def watched() -> Any:
        task = asyncio.ensure_future(work)
        try:
            while not task.done() and not is_abandoned():
                await asyncio.wait([task], timeout=_POLL_SECONDS)
            return task.result() if task.done() else None
        finally:
            await stop(task)

    result = wait_for(watched())
    go_on()
    return result


class _Aside:
    """Stands in for a run or a sink, which only the loop may touch, and keeps what the thread gives them."""

    def __init__(self, run: Run, sides: int = 0) -> None:
        self.params, self.context, self.last_step = run.params, run.context, run.last_step
        self.outputs: list[tuple[int, Document]] = []
        self.inlets: list[list[Document]] = [[] for _ in range(sides)]

    def emit(self, number: int, output: Document) -> None:
        self.outputs.append((number, output))


async def each_in_thread(each: Callable[..., None], documents: Iterator[Document], run: Run, *sinks: Sink) -> None:
    """Run a stream's loop in a thread, over as many of `documents` as one turn allows."""
    aside, sinks_aside = _Aside(run), [_Aside(run, len(sink.inlets)) for sink in sinks]
    failure = None
    try:
        await row_in_thread(each, _for_a_turn(documents), aside, *sinks_aside)
    except Failure as caught:  # What earlier documents gave still counts.
        failure = caught
    run.last_step = aside.last_step
    for output in aside.outputs:
        run.emit(*output)
    for sink, kept in zip(sinks, sinks_aside, strict=True):
        for inlet, fed in zip(sink.inlets, kept.inlets, strict=True):
            inlet += fed
    if failure is not None:
        raise failure


def _for_a_turn(documents: Iterator[Document]) -> Iterator[Document]:
    turn_ends = monotonic() + TURN_SECONDS
    for document in documents:
        go_on()
        yield document
        if monotonic() > turn_ends:
            return


def as_blocking(action: Action) -> Callable[..., Any]:
    """Give the call of an action in mode `thread`, for a row of steps that is in a thread already."""
    call = action.call

    def called(*arguments: Any) -> Any:
        try:
            result = call(*arguments)
            return wait_while_wanted(result) if is_unfinished(result) else result
        finally:
            go_on()

    return called
