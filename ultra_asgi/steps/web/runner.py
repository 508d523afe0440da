"""Send a step's requests, follow redirects and pages, and turn responses into outputs."""

import io
from collections.abc import AsyncIterator, Iterable, Mapping
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import httpx

from ultra_asgi._runtime.resources import Resource
from ultra_asgi.connectors.http.links import links_in
from ultra_asgi.connectors.http.pool import Pool, origin
from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import truthy, type_name
from ultra_asgi.http.body import MAX_DOCUMENT_BODY, MAX_STREAM_BODY, Inflater, Meter, take_gzip, too_large
from ultra_asgi.http.query import parse_query
from ultra_asgi.steps.views import parse_as
from ultra_asgi.steps.web.requests import Call, Requests, build_request, with_query
from ultra_asgi.steps.web.settings import HttpSettings, Paging

MAX_REDIRECTS = 5
_SPOOL_IN_MEMORY = 1 << 20
_SAFE_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


class UpstreamError(HTTPError):
    """The other server failed. It is never a refusal, and our own client does not learn which server it was."""

    def __init__(self, call: Call, problem: str, status: int = 502) -> None:
        super().__init__(status, "a service that this one depends on failed")
        self.message = f"{call.method} {call.url.netloc.decode()} {problem}"

    def __str__(self) -> str:
        return self.message


class _Reply(NamedTuple):
    call: Call
    response: httpx.Response
    body: IO[bytes]


class Runner:
    def __init__(self, settings: HttpSettings, requests: Requests, pool: Resource[Pool]) -> None:
        self._settings = settings
        self._requests = requests
        self._pool = pool
        default_limit = MAX_STREAM_BODY if settings.binary else MAX_DOCUMENT_BODY
        self._limit = default_limit if settings.max_response is None else settings.max_response

    async def one(self, document: Document, params: Mapping[str, Any]) -> Document:
        return self._placed(document, self._output(await self._fetch(self._requests.first(document, params))))

    async def binary(self, document: Document, params: Mapping[str, Any]) -> Binary:
        reply = await self._fetch(self._requests.first(document, params))
        return Binary(self._fields(reply.response, ["content-type", *self._settings.response_headers]), reply.body)

    async def pages(self, paging: Paging, document: Document, params: Mapping[str, Any]) -> AsyncIterator[list[Any]]:
        call: Call | None = self._requests.first(document, params)
        number = 0
        while call is not None:
            if (number := number + 1) > paging.max_pages:
                raise UpstreamError(call, f"has more than {paging.max_pages} pages; raise `paging.max_pages`")
            reply = await self._fetch(call)
            output = self._output(reply)
            page = output | {
                "headers": dict(reply.response.headers),
                "links": links_in(reply.response.headers.get("link", "")),
                "query": parse_query(reply.call.url.query.decode()),
                "page": number,
            }
            items = [output] if paging.items is None else paging.items.evaluate(page, params)
            if not isinstance(items, list):
                raise TypeError(f"`paging.items` must give a list, not {type_name(items)}")
            following = paging.next.evaluate(page, params)  # Before later steps can change the page.
            yield [self._placed(document, item) for item in items if item is not None]
            call = self._next_page(reply.call, following)

    def _next_page(self, call: Call, following: Any) -> Call | None:
        if not truthy(following):
            return None
        if isinstance(following, str):
            return self._moved(call, following, "gave a next page")
        if not isinstance(following, dict):
            raise TypeError(f"`paging.next` must give a URL, query values or null, not {type_name(following)}")
        if all(value is None or value == "" for value in following.values()):
            return None
        return call._replace(url=with_query(call.url, following))

    async def _fetch(self, call: Call) -> _Reply:
        pool = await self._pool.get()
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._exchange(pool, call)
            status = reply.response.status_code
            if 200 <= status < 300 or not {status, f"{status // 100}xx"}.isdisjoint(self._settings.allow_status):
                return reply
            reply.body.close()
            if not reply.response.has_redirect_location:
                raise UpstreamError(call, f"answered {status}")
            call = self._moved(call, reply.response.headers["location"], "redirected")
            if call.method != "HEAD" and (status == 303 or (status in (301, 302) and call.method == "POST")):
                headers = {name: value for name, value in call.headers.items() if name != "content-type"}
                call = call._replace(method="GET", headers=headers, body=None)
        raise UpstreamError(call, f"redirected more than {MAX_REDIRECTS} times")

    async def _exchange(self, pool: Pool, call: Call) -> _Reply:
        # A binary body is set aside whole, so that a slow reader holds no connection and a retry covers all of it.
        body: Any = SpooledTemporaryFile(_SPOOL_IN_MEMORY) if self._settings.binary else io.BytesIO()  # noqa: SIM115
        try:
            async with pool.send(build_request(call)) as response:
                await _read_body(response, body, self._limit, is_head=call.method == "HEAD")
        except BaseException as error:
            body.close()
            if isinstance(error, HTTPError):
                advice = "; raise `max_response`" if error.status == 413 else ""
                raise UpstreamError(call, f"answered, but {error}{advice}") from None
            if isinstance(error, httpx.TransportError):
                status = 504 if isinstance(error, httpx.TimeoutException) else 502
                raise UpstreamError(call, f"failed: {str(error) or type(error).__name__}", status) from error
            raise
        body.seek(0)
        return _Reply(call, response, body)

    def _moved(self, call: Call, target: str, how: str) -> Call:
        """Follow a URL that the server gave. It too is a value, and cannot choose the host."""
        try:
            url = call.url.join(target)
        except (httpx.InvalidURL, ValueError):
            raise UpstreamError(call, f"{how} with a URL that is not valid") from None
        is_upgrade = origin(call.url) == ("http", url.host, None) and origin(url) == ("https", url.host, None)
        if origin(url) == origin(call.url) or is_upgrade:
            return call._replace(url=url.copy_with(userinfo=call.url.userinfo))
        if not self._requests.lists(url):
            raise UpstreamError(call, f"{how} on another host, {url.netloc.decode()[:100]}; list it in `hosts`")
        headers = {name: value for name, value in call.headers.items() if name in _SAFE_HEADERS}
        return call._replace(url=url, account_query={}, headers=headers)

    def _output(self, reply: _Reply) -> dict[str, Any]:
        data, response = reply.body.read(), reply.response
        try:
            content = parse_as(self._settings.format, data, response.headers.get("content-type", "")) if data else None
        except HTTPError as error:
            raise UpstreamError(reply.call, f"answered with {error}") from None
        output = self._fields(response, self._settings.response_headers) | {"content": content}
        if self._settings.details:
            headers = dict(response.headers)
            output |= {"headers": headers, "reason": response.reason_phrase, "version": response.http_version}
        return output

    def _fields(self, response: httpx.Response, names: Iterable[str]) -> dict[str, Any]:
        fields: dict[str, Any] = {"status": response.status_code}
        for name in map(str.lower, names):
            fields[name] = response.headers.get_list(name) if name == "set-cookie" else response.headers.get(name)
        return fields

    def _placed(self, document: Document, output: Document) -> Document:
        return self._settings.into.set(document, output) if self._settings.into else output


async def _read_body(response: httpx.Response, into: IO[bytes], limit: int, is_head: bool) -> None:
    """httpx would inflate a chunk whole, however large it becomes."""
    headers = response.headers
    if not is_head and response.status_code != 304 and int(headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    inflater = Inflater(limit) if take_gzip({"content-encoding": headers.get("content-encoding", "")}) else None
    meter = Meter(limit)
    async for chunk in response.aiter_raw():
        meter.count(chunk)
        for piece in inflater.inflate(chunk) if inflater else (chunk,):
            into.write(piece)
    if inflater:
        inflater.end()
