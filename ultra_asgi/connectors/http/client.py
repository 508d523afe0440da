"""Send requests, and follow redirects. A URL from a document or a server can lead only to a host that is listed."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from ultra_asgi._runtime.resources import Resource
from ultra_asgi._runtime.spool import Spool
from ultra_asgi.connectors.http.account import HttpAccount, basic_token
from ultra_asgi.connectors.http.pool import Pool, origin
from ultra_asgi.connectors.http.urls import encode_query
from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import type_name
from ultra_asgi.http.body import Inflater, Meter, take_gzip, too_large
from ultra_asgi.http.content import FORM, is_json, media_type
from ultra_asgi.http.headers import NEVER_SENT, OutputError, header_name, header_values
from ultra_asgi.http.query import parse_query
from ultra_asgi.observe.hooks import trace_headers
from ultra_asgi.redaction import to_json, without_credentials

Headers = dict[str, str]

MAX_REDIRECTS = 5
_SAFE_HEADERS = ("accept", "accept-language", "content-type", "user-agent")
_DEFAULT_HEADERS = {"accept": "application/json, */*;q=0.8", "user-agent": "ultra-asgi"}
_FRAMING = (NEVER_SENT - {"authorization", "cookie", "status"}) | {"accept-encoding"}
# The step's `timeout` and the task's are the real bounds. These only end a run that has neither.
_TIMEOUTS = {"timeout": {"connect": 30.0, "read": 300.0, "write": 300.0}}
_LINK = re.compile(r"""<([^<>]*+)>((?:"[^"]*+"|[^<"])*+)""")
_PARAMETER = re.compile(r""";\s*+([\w*-]++)\s*+=\s*+("[^"]*+"|[^\s;,]*+)""")


class Call(NamedTuple):
    """A request in the author's terms, from which a redirect or a next page is derived."""

    method: str
    url: httpx.URL
    account_query: Mapping[str, Any]
    headers: Headers
    body: bytes | None

    def with_query(self, values: Mapping[str, Any]) -> "Call":
        """Replace these query values, and leave the others spelled as they are."""
        if not values:
            return self
        kept = [pair for pair in self.url.query.decode().split("&") if values.keys().isdisjoint(parse_query(pair))]
        query = "&".join(filter(None, [*kept, encode_query(values)]))
        return self._replace(url=self.url.copy_with(query=query.encode()))

    def with_body(self, value: Any) -> "Call":
        body, content_type = _encoded(value, self.headers.get("content-type"))
        return self._replace(body=body, headers=self.headers | {"content-type": content_type})

    def failure(self, problem: str, status: int = 502) -> "UpstreamError":
        return UpstreamError(f"{self.method} {self.url.netloc.decode()} {problem}", status)


class UpstreamError(HTTPError):
    """The other server failed. It is never a refusal, and our own client does not learn which server it was."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(status, "a service that this one depends on failed")
        self.message = message

    def __str__(self) -> str:
        return self.message


class Reply(NamedTuple):
    call: Call
    response: httpx.Response
    body: bytes | Spool

    def fields(self, headers: Iterable[str]) -> dict[str, Any]:
        """Give the status, and the headers of these names."""
        given = self.response.headers
        values = {name: given.get_list(name) if name == "set-cookie" else given.get(name) for name in headers}
        return {"status": self.response.status_code, **values}

    def links(self) -> dict[str, str]:
        """Read the `Link` header (RFC 8288). httpx loses links that hold `;` or `=`, or have several relations."""
        return {
            relation: url.strip()
            for url, parameters in _LINK.findall(self.response.headers.get("link", ""))
            for name, value in _PARAMETER.findall(parameters)
            if name.lower() == "rel"
            for relation in value.strip("\"'").lower().split()
        }


class Client:
    """`hosts` may be called besides the account's. `allow_status` are not failures, and `limit` bounds a body."""

    def __init__(
        self,
        account: HttpAccount,
        pool: Resource[Pool],
        hosts: Iterable[str],
        allow_status: Iterable[int | str],
        limit: int,
    ) -> None:
        self._pool = pool
        self._hosts = {host.lower() for host in hosts}
        self._allow_status = set(allow_status)
        self._limit = limit
        self._home = origin(_parsed(account.url)) if account.url else None
        self._account_query = account.query
        self._account_headers = _checked(account.all_headers())

    def call(self, method: str, text: str, headers: Mapping[str, Any], is_from_document: bool) -> Call:
        """Make a request for the URL `text`. The account's credentials go only to its own host."""
        url = self._chosen(text) if is_from_document else _parsed(text)
        if self._home in (None, origin(url)):
            return Call(method, url, self._account_query, self._account_headers | _checked(headers), None)
        if not self._lists(url):
            raise ValueError("the URL is not on the account's host; list its host in `hosts`")
        return Call(method, url, {}, _checked(headers), None)

    def _chosen(self, text: str) -> httpx.URL:
        with suppress(ValueError):
            url = _parsed(text)
            if self._lists(url) or origin(url) == self._home:
                return url
        raise HTTPError(400, "the URL is not on a host that may be called")

    def _lists(self, url: httpx.URL) -> bool:
        """Whether `hosts` has the URL's host. A port other than the scheme's own must be listed with it."""
        return url.scheme in ("http", "https") and url.netloc.decode().lower() in self._hosts

    async def fetch(self, call: Call, set_aside: bool = False) -> Reply:
        """With `set_aside` the body is spooled, so that a slow reader holds no connection and a retry covers it all."""
        pool = await self._pool.get()
        for _ in range(MAX_REDIRECTS + 1):
            spool, pieces = Spool(), list[bytes]()
            response = await self._exchange(pool, call, spool.put if set_aside else pieces.append)
            status = response.status_code
            if 200 <= status < 300 or not self._allow_status.isdisjoint((status, f"{status // 100}xx")):
                return Reply(call, response, spool if set_aside else b"".join(pieces))
            if not response.has_redirect_location:
                raise call.failure(f"answered {status}")
            call = self.moved(call, response.headers["location"], "redirected")
            if call.method != "HEAD" and (status == 303 or (status in (301, 302) and call.method == "POST")):
                headers = {name: value for name, value in call.headers.items() if name != "content-type"}
                call = call._replace(method="GET", headers=headers, body=None)
        raise call.failure(f"redirected more than {MAX_REDIRECTS} times")

    async def _exchange(self, pool: Pool, call: Call, write: Callable[[bytes], None]) -> httpx.Response:
        try:
            async with pool.send(_request(call)) as response:
                await _read_body(response, write, self._limit, is_head=call.method == "HEAD")
        except HTTPError as error:
            advice = "; raise `max_response`" if error.status == 413 else ""
            raise call.failure(f"answered, but {error}{advice}") from None
        except httpx.TransportError as error:
            status = 504 if isinstance(error, httpx.TimeoutException) else 502
            raise call.failure(f"failed: {str(error) or type(error).__name__}", status) from error
        return response

    def moved(self, call: Call, target: str, how: str) -> Call:
        """Follow a URL that the server gave. It too is a value, and cannot choose the host."""
        try:
            url = call.url.join(target)
        except (httpx.InvalidURL, ValueError):
            raise call.failure(f"{how} with a URL that is not valid") from None
        is_upgrade = origin(call.url) == ("http", url.host, None) and origin(url) == ("https", url.host, None)
        if origin(url) == origin(call.url) or is_upgrade:
            return call._replace(url=url.copy_with(userinfo=call.url.userinfo))
        if not self._lists(url):
            raise call.failure(f"{how} on another host, {url.netloc.decode()[:100]}; list it in `hosts`")
        headers = {name: value for name, value in call.headers.items() if name in _SAFE_HEADERS}
        return call._replace(url=url, account_query={}, headers=headers)


def _request(call: Call) -> httpx.Request:
    """Make what goes on the wire. Every request's headers are put together here, and only here."""
    headers = _DEFAULT_HEADERS | {"accept-encoding": "gzip"} | trace_headers() | call.headers
    if call.url.userinfo:
        headers.setdefault("authorization", f"Basic {basic_token(call.url.username, call.url.password)}")
    url = call.with_query(call.account_query).url
    lines = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    return httpx.Request(call.method, url, headers=lines, content=call.body, extensions=_TIMEOUTS)


def _parsed(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ValueError(f"the URL is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("a URL must begin with http:// or https:// and a host")
    return url


def _checked(fields: Mapping[str, Any]) -> Headers:
    headers = {}
    for field, value in fields.items():
        try:
            if (name := header_name(field)) not in _FRAMING and (values := header_values(name, value)):
                headers[name] = ("; " if name == "cookie" else ", ").join(values)
        except OutputError as error:
            raise ValueError(str(error).partition("; ")[0]) from None  # Its advice is about responses.
    return headers


def _encoded(value: Any, content_type: str | None) -> tuple[bytes, str]:
    if isinstance(value, bytes | bytearray):
        return bytes(value), content_type or "application/octet-stream"
    if isinstance(value, str):
        return value.encode(), content_type or "text/plain; charset=utf-8"
    if content_type is None or is_json(media_type(content_type)):
        return to_json(value), content_type or "application/json"
    if media_type(content_type) == FORM and isinstance(value, dict):
        return encode_query(without_credentials(value)).encode(), content_type
    raise TypeError(f"a body of type {media_type(content_type)} must be text or bytes, not {type_name(value)}")


async def _read_body(response: httpx.Response, write: Callable[[bytes], None], limit: int, is_head: bool) -> None:
    """httpx would inflate a chunk whole, however large it becomes."""
    headers = response.headers
    if not is_head and response.status_code != 304 and int(headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    inflater = Inflater(limit) if take_gzip({"content-encoding": headers.get("content-encoding", "")}) else None
    meter = Meter(limit)
    async for chunk in response.aiter_raw():
        meter.count(chunk)
        for piece in inflater.inflate(chunk) if inflater else (chunk,):
            write(piece)
    if inflater:
        inflater.end()
