"""Keep a stream's documents in order while they overlap in a step that has `concurrency`.

Each document goes through the steps in a task of its own, and has a `Turn` that knows the document before it. Steps
that only compute, and those that may overlap, run as soon as they can. Any other step is entered only once the document
before has left it. Outputs, sinks and inner streams wait until every earlier document has ended.
"""

import asyncio


class Turn:
    def __init__(self, previous: "Turn | None") -> None:
        self._previous = previous
        self._left: set[int] = set()
        self._has_ended = False
        self._changed = asyncio.Event()

    async def enter(self, step: int) -> None:
        while (previous := self._previous) and not (previous._has_ended or step in previous._left):
            await previous._change()

    def leave(self, step: int) -> None:
        self._left.add(step)
        self._changed.set()

    async def be_first(self) -> None:
        while (previous := self._previous) and not previous._has_ended:
            await previous._change()
        self._previous = None  # Otherwise each would keep the whole stream's turns alive.

    def end(self) -> None:
        """Call this only after `be_first`, so that it speaks for all the earlier documents too."""
        self._has_ended = True
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
