"""Limit each caller's requests. A caller's period begins with its first request, and the next after that has ended."""

import asyncio
import logging
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv6Address
from itertools import count
from math import ceil
from time import monotonic

from ultra_asgi.errors import HTTPError, UltraError
from ultra_asgi.redaction import Secrets
from ultra_asgi.serving.runner import Fields
from ultra_asgi.settings.task import RateSettings

MAX_CALLERS = 100_000
STORE_SECONDS = 1.0
"""How long a request waits for the store."""
REST_SECONDS = 5.0
"""How long a store that failed is left alone."""

Caller = str | int | tuple[str]
"""An id, or else an address. That is in a tuple, so that no id can be taken for it."""


class Rate:
    """A process always counts for itself too. So no flood reaches the store, and a limit holds while it is away."""

    def __init__(self, task: str, settings: RateSettings, folder: str, secrets: Callable[[], Secrets]) -> None:
        self._task = task
        self._count, self._per = settings.count, settings.per
        self._secrets = secrets
        self._periods: OrderedDict[Caller, tuple[float, Iterator[int]]] = OrderedDict()
        """When each caller's period ends, soonest first, and its counter. Threads share a counter without a lock."""
        self._lock = threading.Lock()
        self._rests_until = 0.0
        self._store = None
        if settings.store:
            from ultra_asgi.serving.stores import store_for

            self._store = store_for("rate", settings.store, folder, settings.per, settings.per)

    def admit(self, fields: Fields) -> Awaitable[None] | None:
        caller = fields["caller"]["id"] if "caller" in fields else _network(fields.get("client_ip") or "")
        now = monotonic()
        period = self._periods.get(caller)
        if period is None or period[0] <= now:
            period = self._begin_period(caller, now)
        if next(period[1]) > self._count:
            raise self._refusal(period[0] - now)
        if self._store and now >= self._rests_until:
            return self._admit_shared(caller, period[0])
        return None

    async def aclose(self) -> None:
        if self._store:
            await self._store.aclose()

    def _begin_period(self, caller: Caller, now: float) -> tuple[float, Iterator[int]]:
        periods = self._periods
        with self._lock:
            while periods and next(iter(periods.values()))[0] <= now:
                periods.popitem(last=False)
            if caller not in periods or periods[caller][0] <= now:
                if len(periods) >= MAX_CALLERS:
                    periods.popitem(last=False)
                periods[caller] = (now + self._per, count(1))
            return periods[caller]

    async def _admit_shared(self, caller: Caller, ends: float) -> None:
        from ultra_asgi.serving.stores import key_of

        assert self._store
        try:
            async with asyncio.timeout(STORE_SECONDS):
                used = await (await self._store.get()).count(key_of(self._task, caller))
        except (UltraError, TimeoutError) as error:
            if monotonic() >= self._rests_until:
                self._rests_until = monotonic() + REST_SECONDS
                reason = str(error) or "it does not answer"
                self._secrets().log(logging.ERROR, f"task {self._task} counts rates alone, without its store: {reason}")
            return
        if used > self._count:  # The shared period began no later than this process's own.
            raise self._refusal(ends - monotonic())

    def _refusal(self, seconds: float) -> HTTPError:
        detail = f"the limit is {self._count} requests in {self._per:g} s"
        return HTTPError(429, detail, {"retry-after": str(max(1, ceil(seconds)))})


@lru_cache(maxsize=1024)
def _network(address: str) -> tuple[str]:
    """One IPv6 client has a whole /64 to send from."""
    with suppress(ValueError):
        if ":" in address:
            parsed = IPv6Address(address)
            return (str(parsed.ipv4_mapped or parsed.packed[:8].hex()),)
    return (address,)
