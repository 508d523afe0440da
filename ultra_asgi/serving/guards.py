"""All that may refuse a request by its head alone, before it takes a slot or its body is read.

The order is a promise: a preflight, the method, the credentials, the caller's rate, and then the arguments. So a
stranger learns nothing of a task's arguments and uses up nobody's rate, while a caller's bad requests do count.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import TYPE_CHECKING

from msgspec import UNSET

from ultra_asgi.errors import HTTPError
from ultra_asgi.http.arguments import Arguments
from ultra_asgi.http.tokens import ApiKeys, Tokens
from ultra_asgi.redaction import Secrets
from ultra_asgi.serving import cors
from ultra_asgi.serving.runner import Fields
from ultra_asgi.settings.task import AuthSettings, TaskSettings

if TYPE_CHECKING:
    from ultra_asgi.serving.jwts import Jwts
    from ultra_asgi.serving.rates import Rate

Guard = Callable[[Fields], Awaitable[None] | None]
"""Refuses a request with an `HTTPError`, or lets it in. It may change the request's fields.

One that must ask another server first gives something to await, which then does the same.
"""

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "QUERY"})


def with_head(methods: Collection[str]) -> list[str]:
    return [*methods, "HEAD"] if "GET" in methods and "HEAD" not in methods else list(methods)


def not_allowed(allowed: Collection[str]) -> HTTPError:
    listed = ", ".join(sorted(allowed))
    return HTTPError(405, f"this path takes only {listed}", {"allow": listed})


class Guards:
    """One task's guards. Those of `original` lend their counts and cached keys. `folder` is for `rate.store`."""

    def __init__(
        self,
        name: str,
        settings: TaskSettings,
        folder: str,
        secrets: Callable[[], Secrets],
        original: Guards | None,
        makes_args: bool = True,
    ) -> None:
        self.reads: frozenset[str] = frozenset()
        """The fields that they need. It is empty only where there is no guard."""
        self._guards: list[Guard] = []
        self._methods = with_head(settings.methods or ())
        self._jwts: Jwts | None = None
        self._rate: Rate | None = None
        self.cors = cors.Cors(settings.cors, self._methods) if settings.cors else None
        if self.cors:
            self._add(self.cors.admit, *cors.READS)
        if self._methods:
            self._add(self._check_method, "method")
        if settings.token is not UNSET:
            self._add(Tokens(settings.token).admit, "authorization")
        if settings.auth:
            self._add_auth(settings.auth, secrets, original)
        if settings.rate:
            from ultra_asgi.serving.rates import Rate

            self._rate = (original and original._rate) or Rate(name, settings.rate, folder, secrets)
            self._add(self._rate.admit, *(() if settings.auth else ("caller", "client_ip")))
        if makes_args and (settings.args or "{" in (settings.path or "")):
            self._add(Arguments(settings.args or {}).admit, "args", *(["query"] if settings.args else []))

    def admit(self, fields: Fields) -> Awaitable[None] | None:
        """Apply the guards, as one `Guard`."""
        guards = iter(self._guards)
        for guard in guards:
            if undecided := guard(fields):
                return _admit_later(undecided, guards, fields)
        return None

    async def aclose(self) -> None:
        if self._rate:
            await self._rate.aclose()

    def _add(self, guard: Guard, *reads: str) -> None:
        self._guards.append(guard)
        self.reads = self.reads.union(reads)

    def _check_method(self, fields: Fields) -> None:
        if fields["method"] not in self._methods:
            raise not_allowed(self._methods)

    def _add_auth(self, auth: AuthSettings, secrets: Callable[[], Secrets], original: Guards | None) -> None:
        keys = ApiKeys(auth.api_keys) if auth.api_keys else None
        if auth.jwt is None:
            assert keys
            return self._add(keys.admit, "x-api-key")
        from ultra_asgi.serving.jwts import Jwts  # It loads the cryptography.

        jwts = self._jwts = (original and original._jwts) or Jwts(
            auth.jwt, secrets, also=keys.CHALLENGE if keys else None
        )

        def either(fields: Fields) -> Awaitable[None] | None:
            if keys and "x-api-key" in fields:
                fields.pop("authorization", None)
                keys.admit(fields)
                return None
            return jwts.admit(fields)

        return self._add(either, "authorization", "x-api-key")


async def _admit_later(undecided: Awaitable[None], rest: Iterator[Guard], fields: Fields) -> None:
    await undecided
    for guard in rest:
        if another := guard(fields):
            await another
