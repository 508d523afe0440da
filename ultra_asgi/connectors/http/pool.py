"""Keep connections open between requests.

httpx's client is left out on purpose: its cookie jar would carry one user's cookies into the next user's request, and
its pool looks at every connection for every request, which is slow once many are in flight. So each connection here is
an httpx transport of its own, on a stack.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from functools import cache
from urllib.request import getproxies, proxy_bypass

import httpcore  # noqa: F401  # httpx would import it during the first request, and within its timeout.
import httpx

from ultra_asgi._runtime.threads import in_thread

Origin = tuple[str, str, int | None]

# Servers often close an idle connection after 5 s, and a request sent at that moment is lost.
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=4)

# At DEBUG, httpcore logs each response's headers, and a `Location` or a `Link` may repeat the account's query.
_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpcore.http11").addFilter(lambda record: not _is_sending.get())


def origin(url: httpx.URL) -> Origin:
    return url.scheme, url.host, url.port


@cache
def _tls(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()


class Pool:
    def __init__(self, size: int, tls: ssl.SSLContext) -> None:
        self._size = size
        self._tls = tls
        self._slots = asyncio.Semaphore(size)
        self._idle: dict[Origin, list[httpx.AsyncHTTPTransport]] = {}
        self._is_closed = False

    @asynccontextmanager
    async def send(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Give the response, whose body is still to be read."""
        async with self._slots:
            idle = self._idle.get(place := origin(request.url))
            connection = idle.pop() if idle else self._connect(request.url)
            _is_sending.set(True)
            try:
                async with aclosing(await connection.handle_async_request(request)) as response:
                    yield response
            except BaseException:
                await connection.aclose()
                raise
            finally:
                _is_sending.set(False)
            if self._is_closed or sum(map(len, self._idle.values())) >= self._size:
                await connection.aclose()
            else:
                self._idle.setdefault(place, []).append(connection)

    def _connect(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        proxies = getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if not proxy or proxy_bypass(url.netloc.decode()):
            return httpx.AsyncHTTPTransport(self._tls, limits=_ONE_CONNECTION)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        return httpx.AsyncHTTPTransport(self._tls, limits=_ONE_CONNECTION, proxy=proxy)

    async def aclose(self) -> None:
        self._is_closed = True
        for connections in list(self._idle.values()):
            while connections:
                await connections.pop().aclose()


@asynccontextmanager
async def open_pool(size: int, ca_file: str | None) -> AsyncIterator[Pool]:
    async with aclosing(Pool(size, await in_thread(_tls, ca_file))) as pool:
        yield pool
