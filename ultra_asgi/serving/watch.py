"""A timeout that costs nothing until a run really waits.

The caller takes the run's first step itself. Most runs end there. One that waits goes on under a
`Watch`, in the same asyncio task, so cancel scopes and context variables behave as under a plain `await`.
"""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, TypeVar

from ultra_asgi.document import Context
from ultra_asgi.http.problems import timed_out

T = TypeVar("T")

CLEAN_UP_SECONDS = 1.0
"""A run that goes on for this long after its cancellation, as behind a bare `except`, is cancelled again."""


class Watch:
    """Cancels a run at `deadline`, or at its context's deadline where progress has moved that."""

    __slots__ = ("_cause", "_context", "_seconds", "_task", "_timer")

    def __init__(self, seconds: float, deadline: float, context: Context | None) -> None:
        loop = asyncio.get_running_loop()
        self._task: Any = asyncio.current_task(loop)
        self._timer = loop.call_later(deadline - monotonic(), self._check)
        self._seconds = seconds
        self._context = context
        self._cause: BaseException | None = None

    def abort(self, cause: BaseException) -> None:
        """Cancel the run, which then raises `cause`."""
        if self._cause is None and self._task is not None:
            self._cause = cause
            self._cancel()

    def _cancel(self, again: bool = False) -> None:
        if again:
            self._task.uncancel()
        self._task.cancel()
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(CLEAN_UP_SECONDS, self._cancel, True)

    def _check(self) -> None:
        if self._context and (remaining := self._context.remaining):
            self._timer = asyncio.get_running_loop().call_later(remaining, self._check)
        else:
            self.abort(timed_out(self._seconds))

    async def run(self, work: Awaitable[T]) -> T:
        task = self._task
        cancellations = task.cancelling()
        try:
            result = await work
        except (Exception, asyncio.CancelledError) as error:
            if self._cause is None or task.uncancel() > cancellations:
                raise
            raise self._cause from error
        finally:
            self._timer.cancel()
            self._task = None
        if self._cause is not None:  # The run swallowed its cancellation.
            task.uncancel()
            raise self._cause
        return result
