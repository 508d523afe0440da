"""The state of one run."""

import asyncio
from collections.abc import Mapping
from time import monotonic
from typing import Any

from ultra_asgi.document import Context, Document
from ultra_asgi.engine.runtime.channels import Channel, Pipe

TURN_SECONDS = 0.002
"""How long a run keeps the event loop before it lets others have a turn."""
HOLD_SECONDS, _HOLD_SECONDS_WHILE_BUSY = 0.01, 1.0


class Run:
    """Subclasses say what becomes of the outputs."""

    __slots__ = ("_is_giving_way", "context", "outlet", "params", "pipes", "turn_ends")

    def __init__(
        self,
        params: Mapping[str, Any],
        context: Context | None,
        outlet: Channel | None = None,
    ) -> None:
        self.params = params
        self.context = context
        self.outlet = outlet
        """Where outputs wait for a reader, whom streams must not outrun."""
        self.pipes: set[Pipe] = set()
        self.turn_ends = monotonic() + TURN_SECONDS
        self._is_giving_way = False

    def emit(self, number: int, output: Document) -> None:
        """Take an output of step `number`."""
        if self.outlet is not None:
            self.outlet.put([output])

    def release_pipes(self) -> None:
        """Say that a binary output will not be read until the run has ended."""
        for pipe in self.pipes:
            pipe.release()

    async def give_way_if_due(self) -> None:
        if monotonic() > self.turn_ends:
            self._is_giving_way = True
            await asyncio.sleep(0)
            self._is_giving_way = False
            self.turn_ends = monotonic() + TURN_SECONDS

    async def hold_first(self, channel: Channel, enough: float) -> None:
        """Keep a stream's first outputs back for a moment, so that a short run that fails can still say so in time."""
        if channel.ended:
            return
        limit = monotonic() + _HOLD_SECONDS_WHILE_BUSY
        try:
            async with asyncio.timeout(HOLD_SECONDS):
                while not channel.ended and channel.load < enough:
                    await channel.change()
        except TimeoutError:
            while not channel.ended and channel.load < enough and self._is_giving_way and monotonic() < limit:
                await asyncio.sleep(0)
