"""The policies that any step may have: `timeout`, `retry` and `fallback`."""

import asyncio
import logging
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic
from typing import Annotated, Any

from msgspec import Meta

from ultra_asgi._runtime.threads import Leftover, leftovers, linger
from ultra_asgi.document import Binary, Document
from ultra_asgi.document.copies import copier, copy
from ultra_asgi.errors import describe_error, is_refusal
from ultra_asgi.observe.hooks import on_fallback
from ultra_asgi.settings.conversion import Settings
from ultra_asgi.steps.contract import Action, Setup, Wrapper, policy, wrap
from ultra_asgi.steps.contract.policy import Apply
from ultra_asgi.steps.contract.wrapping import Attempt, Piece

FALLBACK_LOG_SECONDS = 10.0
"""A step's fallback is logged at most this often, since an outage makes it stand in for every request."""


@policy("timeout", rank=10, per_call=True)
def timeout(
    seconds: Annotated[Annotated[float, Meta(gt=0)] | None, Meta(description="Seconds for each attempt.")], setup: Setup
) -> Apply | None:
    if seconds is None:
        return None

    def apply(action: Action) -> Action:
        interrupts = action.is_stream or (action.mode != "inline" and not action.is_gatherer)
        return wrap(action, partial(_Timeout, seconds, interrupts), waits=action.mode == "thread")

    return apply


class _Timeout(Wrapper):
    """Counts only the step's own time. What cannot be interrupted fails once it has returned."""

    def __init__(self, seconds: float, interrupts: bool) -> None:
        self._seconds = self._remaining = seconds
        self._interrupts = interrupts

    async def work(self, piece: Piece) -> Any:
        if self._remaining <= 0:
            raise self._late()
        began = monotonic()
        result = await (self._in_time(piece) if self._interrupts else piece())
        self._remaining -= monotonic() - began
        if self._remaining <= 0 and not self._interrupts:
            raise self._late()
        return result

    async def _in_time(self, piece: Piece) -> Any:
        try:
            async with asyncio.timeout(self._remaining) as limit:
                return await piece()
        except TimeoutError as error:
            if limit.expired():
                raise self._late() from error.__cause__
            raise

    def _late(self) -> TimeoutError:
        return TimeoutError(f"the step took longer than its timeout of {self._seconds:g} s")


class Retry(Settings, forbid_unknown_fields=True):
    """How a failed step is tried again."""

    count: Annotated[int, Meta(ge=0, description="Attempts after the first.")] = 1
    delay: Annotated[float, Meta(ge=0, description="Seconds before the second attempt.")] = 0.0
    backoff: Annotated[float, Meta(ge=1, description="What each delay is multiplied by.")] = 1.0


@policy("retry", rank=50, per_call=True)
def retry(
    given: Annotated[
        Retry | Annotated[int, Meta(ge=0)] | None, Meta(description="Try again after a failure; a number is `count`.")
    ],
    setup: Setup,
) -> Apply | None:
    settings = Retry(count=given) if isinstance(given, int) else given
    if settings is None or not settings.count:
        return None

    def apply(action: Action) -> Action:
        if action.is_gatherer:  # What it has taken in is gone, so there is nothing to try again.
            return action
        retrying = _Retrying(settings, action)
        return wrap(action, lambda: retrying)

    return apply


class _Retrying(Wrapper):
    def __init__(self, settings: Retry, action: Action) -> None:
        self._settings = settings
        self._changes_input = action.changes_input
        self._copy = copier(action.reads)

    async def start(self, attempt: Attempt, document: Document) -> Any:
        delay = self._settings.delay
        is_used_up = self._changes_input or type(document) is Binary
        for _ in range(self._settings.count):
            threads: list[Leftover] = []
            outer = leftovers.set(threads)
            try:
                return await attempt(self._copy(document) if is_used_up else document)
            except Exception as error:
                if is_refusal(error):
                    raise
            finally:
                leftovers.reset(outer)
                for thread in threads:
                    linger(thread)
            # An attempt that timed out may still run in its thread, and two must not run at once.
            if waiting := [asyncio.wrap_future(each) if isinstance(each, Future) else each for each in threads]:
                await asyncio.wait(waiting)
            await asyncio.sleep(delay)
            delay *= self._settings.backoff
        return await attempt(document)


@policy("fallback", rank=90)
def fallback(value: Annotated[Any, Meta(description="A value that stands in for a failure.")], setup: Setup) -> Apply:
    standing_in = _Fallback([] if value is None else [value], setup)

    def apply(action: Action) -> Action:
        covered = wrap(action, lambda: standing_in, waits=action.mode == "thread")
        return replace(covered, covers=tuple(standing_in.outputs))

    return apply


class _Fallback(Wrapper):
    def __init__(self, outputs: list[Document], setup: Setup) -> None:
        self.outputs = outputs
        self._place = f'pipeline {setup.pipeline}, step "{setup.name}"'
        self._secrets = setup.secrets
        self._next_log = -inf
        self._unlogged = 0

    def rescue(self, error: Exception) -> list[Document] | None:
        if is_refusal(error):
            return None
        if (observer := on_fallback.get()) is not None:
            observer(error)
        self._log(error)
        return list(map(copy, self.outputs))

    def _log(self, error: Exception) -> None:
        if monotonic() < self._next_log:
            self._unlogged += 1
            return
        others = f" (and for {self._unlogged} more since the last such line)" if self._unlogged else ""
        self._next_log, self._unlogged = monotonic() + FALLBACK_LOG_SECONDS, 0
        self._secrets.log(logging.WARNING, f"{self._place}: its fallback stood in for {describe_error(error)}{others}")
