"""Move a stream through the steps inside it, a slice at a time."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import length_hint
from time import monotonic
from typing import Any

from ultra_asgi.document import Document
from ultra_asgi.engine.runtime.run import TURN_SECONDS, Failure, Run
from ultra_asgi.engine.runtime.sinks import Sink
from ultra_asgi.steps.contract import Failed, Rows

Batches = AsyncGenerator[Any, None]

_FIRST_SLICE, _LARGEST_SLICE = 32, 1024


@dataclass(slots=True)
class Stream:
    number: int
    each: Callable[..., Any]
    """The generated loop over some documents. Where it is async it gives a coroutine, and otherwise `None`."""
    rescue: Callable[..., Any] | None
    """The generated loop over the error routes. Its item holds one failure's error document for each connection."""
    catches: Collection[int]
    """The steps whose failure costs only one document."""
    explain: Callable[[Failure], Mapping[int, Document]]
    """Reports a failure that the stream goes on after, and makes the item for `rescue`."""
    opens: Sequence[int]
    """The positions of the sinks that begin when it does."""
    singly: bool
    """Whether each document is a slice of its own."""
    paced: bool
    """Whether a slice holds no more documents than a sink is sure to take."""
    stoppable: bool
    """Whether its sinks are all that it is for."""
    detached: bool

    async def flow(self, batches: Batches, original: Document, run: Run, *sinks: Sink) -> None:
        work = self._flow(batches, original, run, sinks)
        await (asyncio.create_task(work) if self.detached else work)

    async def _flow(self, batches: Batches, original: Document, run: Run, sinks: Sequence[Sink]) -> None:
        size = 1 if self.singly else _FIRST_SLICE
        try:
            for position in self.opens:
                sinks[position].open()
            while (batch := await self._next(batches, original)) is not None:
                if type(batch) is Failed:
                    await self._rescue(Failure(self.number, *batch), run, sinks)
                    batch = ()
                documents = iter(batch)
                while True:
                    began = monotonic()
                    if self.paced:
                        size = min(size, max([1, *[sink.wanted for sink in sinks]]))
                    try:
                        if (waiting := self.each(islice(documents, size), run, *sinks)) is not None:
                            await waiting
                    except Failure as failure:
                        if type(batch) is Rows and "row" not in failure.details:
                            row = batch.numbers[len(batch) - length_hint(documents) - 1]
                            failure.details = {**failure.details, "row": row}
                        await self._rescue(failure, run, sinks)
                    for sink in sinks:
                        sink.flush()
                    now = monotonic()
                    if not self.singly:
                        size = min(size * 2, _LARGEST_SLICE) if now - began < TURN_SECONDS / 2 else size // 2 + 1
                    if self.stoppable and all(sink.done for sink in sinks):
                        return
                    for channel in (run.outlet, *[sink.channel for sink in sinks]):
                        if channel is not None and channel.is_full:
                            await channel.room()
                    if now > run.turn_ends:
                        await run.give_way_if_due()
                    if not length_hint(documents):
                        break
        finally:
            await batches.aclose()

    async def _next(self, batches: Batches, original: Document) -> Any:
        try:
            return await anext(batches, None)
        except Failure:
            raise
        except Exception as error:
            raise Failure(self.number, error, original) from None

    async def _rescue(self, failure: Failure, run: Run, sinks: Sequence[Sink]) -> None:
        """Follow the error routes of a failure that costs one document. Raise any other."""
        while failure.number in self.catches:
            errors = self.explain(failure)
            try:
                if self.rescue is not None and (waiting := self.rescue((errors,), run, *sinks)) is not None:
                    await waiting
                return
            except Failure as another:
                failure = another
        raise failure
