"""The `fallback` policy."""

import logging
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Annotated, Any

from msgspec import Meta

from ultra_asgi.document import Document
from ultra_asgi.document.copies import copy
from ultra_asgi.errors import describe_error, is_refusal
from ultra_asgi.observe.hooks import on_fallback
from ultra_asgi.steps.contract import Action, Setup, Wrapper, policy, wrap
from ultra_asgi.steps.contract.nesting import enclosing_work
from ultra_asgi.steps.contract.policy import Apply, label

FALLBACK_LOG_SECONDS = 10.0
"""A step's fallback is logged at most this often, since an outage makes it stand in for every request."""


@policy("fallback", rank=90)
def fallback(value: Annotated[Any, Meta(description="A value that stands in for a failure.")], setup: Setup) -> Apply:
    standing_in = _Fallback([] if value is None else [value], setup)

    def apply(action: Action) -> Action:
        covered = wrap(action, lambda: standing_in, waits=action.mode == "thread", only_rescues=True)
        return replace(covered, covers=tuple(standing_in.outputs))

    return apply


class _Fallback(Wrapper):
    def __init__(self, outputs: list[Document], setup: Setup) -> None:
        self.outputs = outputs
        self._place = label(setup)
        self._secrets = setup.secrets
        self._next_log = -inf
        self._unlogged = 0

    def rescue(self, error: Exception) -> list[Document] | None:
        if is_refusal(error):
            return None
        if (observer := on_fallback.get()) is not None:
            observer(error)
        for work in enclosing_work.get():
            work.has_used_fallback = True
        self._log(error)
        return list(map(copy, self.outputs))

    def _log(self, error: Exception) -> None:
        if monotonic() < self._next_log:
            self._unlogged += 1
            return
        others = f" (and for {self._unlogged} more since the last such line)" if self._unlogged else ""
        self._next_log, self._unlogged = monotonic() + FALLBACK_LOG_SECONDS, 0
        self._secrets.log(logging.WARNING, f"{self._place}: its fallback stood in for {describe_error(error)}{others}")
