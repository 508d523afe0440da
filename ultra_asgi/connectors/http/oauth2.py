"""Get an account's OAuth2 access token, and renew it (RFC 6749, sections 4.4 and 6).

One renewal runs at a time for an account, on whichever event loop first needs it, since a refresh token may be good for
only one use. It runs in a task of its own: a caller that is cancelled neither fails the others nor loses the new token.
"""

import asyncio
import os
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from contextvars import Context
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakSet

from ultra_asgi._runtime.resources import SharedClient
from ultra_asgi.connectors.accounts import Account
from ultra_asgi.connectors.http.account import OAuth2
from ultra_asgi.connectors.http.client import TokenSource, fetch_json
from ultra_asgi.connectors.http.tls import Contexts
from ultra_asgi.errors import CallError
from ultra_asgi.redaction import Secrets

RENEWAL_SECONDS = 30.0
_PAUSE_SECONDS = 2.0
_HIDDEN_RENEWALS = 8
_TOKEN = re.compile(r"[!-~]+")
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")


class _Token(NamedTuple):
    text: str
    renew_at: float
    """From then on it is renewed in the background, while calls still use it."""
    expires_at: float
    """From then on calls wait for the next one."""


class _Renewal(NamedTuple):
    outcome: Future[str | Exception | None]
    """The token, or why there is none, or `None` where its event loop ended first."""
    task: asyncio.Task[None]
    process: int

    @property
    def is_running(self) -> bool:
        return not self.outcome.done() and self.process == os.getpid() and not self.task.get_loop().is_closed()


_NO_TOKEN = _Token("", -inf, -inf)


class Tokens:
    """The tokens of one account, which all its steps share."""

    def __init__(self, settings: OAuth2, tls: Contexts) -> None:
        self._settings = settings
        self._tls = tls
        self._secrets: WeakSet[Secrets] = WeakSet()
        self._refresh_token = settings.refresh_token
        self._token = _NO_TOKEN
        self._renewal: _Renewal | None = None
        self._lock = threading.Lock()
        self._hidden: deque[set[str]] = deque()

    def add_to(self, secrets: Secrets) -> None:
        """Keep a pipeline's secrets up to date with these tokens."""
        with self._lock:
            self._secrets.add(secrets)
            secrets.texts = secrets.texts.union(*self._hidden)

    async def get(self) -> str:
        while True:
            with self._lock:
                token, now = self._token, monotonic()
                if now < token.renew_at:
                    return token.text
                renewal = self._renewal
                if renewal is None or not renewal.is_running:
                    renewal = self._renewal = self._begin_renewal()
            if now < token.expires_at:
                return token.text
            outcome = await asyncio.wrap_future(renewal.outcome)
            if isinstance(outcome, Exception):
                raise outcome
            if outcome is not None:
                return outcome

    def reject(self, token: str) -> None:
        with self._lock:
            if self._token.text == token:  # Otherwise it has been replaced already.
                self._token = _NO_TOKEN

    def _begin_renewal(self) -> _Renewal:
        outcome: Future[str | Exception | None] = Future()
        outcome.set_running_or_notify_cancel()  # Now no waiter's cancellation can reach it.

        def release_waiters(task: asyncio.Task[None]) -> None:
            if not outcome.done():
                outcome.set_result(None)

        # An empty context keeps it apart from the request that happened to start it.
        task = asyncio.create_task(self._renew(outcome), context=Context())
        task.add_done_callback(release_waiters)
        return _Renewal(outcome, task, os.getpid())

    async def _renew(self, outcome: Future[str | Exception | None]) -> None:
        asked_at = monotonic()
        try:
            token = self._accept(await self._ask(), asked_at)
        except Exception as error:
            with self._lock:
                pause_ends = min(monotonic() + _PAUSE_SECONDS, self._token.expires_at)
                self._token = self._token._replace(renew_at=pause_ends)
            outcome.set_result(error)
        else:
            with self._lock:
                self._token = token
            outcome.set_result(token.text)

    async def _ask(self) -> Any:
        settings = self._settings
        scope = settings.scope if isinstance(settings.scope, str) else " ".join(settings.scope)
        form = {
            "grant_type": "refresh_token" if self._refresh_token else "client_credentials",
            "refresh_token": self._refresh_token or None,
            "scope": scope or None,
            **settings.params,
        }
        headers = {"accept": "application/json"}
        if settings.client_secret and settings.client_auth == "basic":
            headers["authorization"] = f"Basic {settings.basic_token()}"
        else:
            form |= {"client_id": settings.client_id, "client_secret": settings.client_secret or None}
        try:
            return await fetch_json(settings.token_url, RENEWAL_SECONDS, form=form, headers=headers, tls=self._tls)
        except CallError as error:
            content = error.fields.get("upstream", {}).get("content")
            code = content.get("error") if isinstance(content, dict) else None
            if isinstance(code, str) and _ERROR_CODE.fullmatch(code):  # Such as `invalid_client`.
                error.message += f" ({code})"
            raise

    def _accept(self, answer: Any, asked_at: float) -> _Token:
        fields = answer if isinstance(answer, dict) else {}
        text, rotated = fields.get("access_token"), fields.get("refresh_token")
        if self._refresh_token and rotated and isinstance(rotated, str):
            self._refresh_token = rotated
        self._hide(text, self._refresh_token)
        if not isinstance(text, str) or not _TOKEN.fullmatch(text):
            raise CallError("the answer of its `token_url` has no usable `access_token`")
        lifetime = inf  # Without one, it serves until it is refused.
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            lifetime = float(fields["expires_in"])
        ends_at = asked_at + lifetime
        return _Token(text, ends_at - min(60, lifetime / 4), ends_at - min(5, lifetime / 10))

    def _hide(self, *tokens: Any) -> None:
        """Add new tokens to the secrets, and take out those of long ago, so that they stay few."""
        new = Secrets()
        for token in tokens:
            if isinstance(token, str) and token != self._settings.refresh_token:
                new.add(token)
        if not new.texts:
            return
        with self._lock:
            self._hidden.append(new.texts)
            outdated = self._hidden.popleft() if len(self._hidden) > _HIDDEN_RENEWALS else set()
            for secrets in self._secrets:
                # Another thread may be reading the set, so it is replaced and not changed.
                secrets.texts = (secrets.texts - outdated).union(*self._hidden)


class TokenAccount(Account):
    """Lets the pipelines that are loaded together share an account's tokens, as they share a database's pool."""

    tokens: Tokens
    client: Hashable
    """Equal for accounts that are the same client to the same issuer."""

    def identity(self, folder: Path) -> Hashable:
        return self.client

    def open(self, folder: Path) -> AbstractAsyncContextManager[Tokens]:
        return nullcontext(self.tokens)


@asynccontextmanager
async def borrow_tokens(lender: SharedClient[Tokens], secrets: Secrets) -> AsyncIterator[TokenSource]:
    async with lender.borrow() as tokens:
        tokens.add_to(secrets)
        yield tokens
