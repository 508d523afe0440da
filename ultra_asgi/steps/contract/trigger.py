"""What starts the runs of a headless pipeline, such as a queue's messages or a clock.

A kind whose action has a `Trigger` is the first step of such a pipeline. Each time that the pipeline is set running,
the trigger is given a `Runner`, and makes a `Listener`, which calls that runner for each document.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from ultra_asgi.document import Document
from ultra_asgi.redaction import Secrets

IsFinal = Callable[[BaseException], Awaitable[bool]]
"""Is given a run's failure, and says whether no other attempt will follow it."""


class Runner(Protocol):
    """Runs the pipeline for one trigger, and looks after contexts, metrics, spans and credentials."""

    step: str
    params: Mapping[str, Any]
    secrets: Secrets
    is_pure: bool
    """Whether the pipeline calls no user's code, so that its runs may share a task."""
    drain: bool
    """Whether the trigger should end once nothing is left to do."""
    now: bool
    """Whether a trigger that `can_fire_now` should make one run at once, and then end."""
    stopping: asyncio.Event
    """Once it is set, the trigger should start no more runs, and end when those that have begun have ended."""
    span_name: str
    """That of each run's span. It is the pipeline's until the trigger sets another."""
    span_kind: str
    """In OpenTelemetry's terms. It is `CONSUMER` until the trigger sets another."""
    span_attributes: dict[str, str | int]
    """What is added here appears on the span of each run."""

    async def run(
        self, document: Document, *, id: str | None = None, headers: Mapping[str, Any] | None = None
    ) -> BaseException | None:
        """Run once, in a task of its own. A failure is logged and returned, not raised.

        `headers`, with lowercase names, give the trace to continue and the credentials to hide.
        """

    async def attempt(
        self,
        document: Document,
        id: str | None = None,
        headers: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        number: int = 1,
        is_last: bool | IsFinal = True,
        batch: Sequence[Mapping[str, Any]] | None = None,
    ) -> BaseException | None:
        """Like `run`, for a trigger that retries, logs, and calls this from a new task each time.

        Error routes fire only where the attempt `is_last`, or where a step refuses the document. A function in place
        of that flag decides alone. Where the document holds several messages, `batch` has the headers of each.
        """

    async def is_cut_off(self) -> bool:
        """Ask each database and broker that the steps use, and say whether one of them does not answer."""

    async def sleep(self, seconds: float) -> bool:
        """Wait for more to do, and say whether to go on. A stop cuts the wait short, and a drain does not wait."""

    def count(self, metric: str, *labels: str, count: int = 1) -> None:
        """Add to the pipeline's `retries` or `dead_letters`, whose label is the queue."""


class Listener(ABC):
    """A trigger at work. Cancelling `listen` must cancel its runs."""

    can_fire_now: ClassVar[bool] = False
    """Whether it heeds the runner's `now`."""

    @property
    def queued(self) -> int:
        """How many documents wait for their run."""
        return 0

    async def open(self) -> None:  # noqa: B027
        """Connect. An error here fails the pipeline's start."""

    @abstractmethod
    async def listen(self) -> None:
        """Start runs until the runner is `stopping` or, in a drain, until nothing is left."""

    async def ping(self) -> None:  # noqa: B027
        """Raise if the server that it depends on is away. `/readyz` may ask before `open`."""

    async def aclose(self) -> None:  # noqa: B027
        """Undo `open`, even where that failed."""


Trigger = Callable[[Runner], Listener]
