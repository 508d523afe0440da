"""Turn a document into the request to send."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from ultra_asgi.connectors.http.pool import origin
from ultra_asgi.document import Document
from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import Expression, type_name
from ultra_asgi.http.content import FORM, is_json, media_type
from ultra_asgi.http.headers import NEVER_SENT, OutputError, header_name, header_values
from ultra_asgi.http.query import parse_query
from ultra_asgi.observe.hooks import trace_headers
from ultra_asgi.redaction import to_json
from ultra_asgi.steps.web.settings import HttpAccount, HttpSettings
from ultra_asgi.steps.web.urls import UrlTemplate, encode_query

Headers = dict[str, str]

_DEFAULT_HEADERS = {"accept": "application/json, */*;q=0.8", "user-agent": "ultra-asgi"}
_FRAMING = (NEVER_SENT - {"authorization", "cookie", "status"}) | {"accept-encoding"}
# The step's `timeout` and the task's are the real bounds. These only end a run that has neither.
_TIMEOUTS = {"timeout": {"connect": 30.0, "read": 300.0, "write": 300.0}}


class Call(NamedTuple):
    """A request in the author's terms, from which a redirect or a next page is derived."""

    method: str
    url: httpx.URL
    account_query: Mapping[str, Any]
    headers: Headers
    body: bytes | None


class Requests:
    def __init__(self, settings: HttpSettings, account: HttpAccount, template: UrlTemplate, method: str) -> None:
        self._settings = settings
        self._template = template
        self._method = method
        self._hosts = {host.lower() for host in settings.hosts}
        self._home = origin(_parsed(account.url)) if account.url else None
        self._account_query = account.query
        self._account_headers = _checked(account.headers) | _authorization(account)

    def first(self, document: Document, params: Mapping[str, Any]) -> Call:
        settings = self._settings
        text = self._template.render(document, params).partition("#")[0]
        if query := encode_query(_fields("query", settings.query, document, params)):
            text += ("&" if "?" in text else "?") + query
        url = self._allowed(text)
        headers = _checked(_fields("headers", settings.headers, document, params))
        body = None
        is_home = self._home in (None, origin(url))
        if is_home:
            headers = self._account_headers | headers
        if settings.body is not None:
            value = settings.body.evaluate(document, params)
            body, headers["content-type"] = _encoded(value, headers.get("content-type"))
        return Call(self._method, url, self._account_query if is_home else {}, headers, body)

    def _allowed(self, text: str) -> httpx.URL:
        if self._template.is_chosen_by_document:
            with suppress(ValueError):
                if self.lists(url := _parsed(text)) or origin(url) == self._home:
                    return url
            raise HTTPError(400, "the URL is not on a host that may be called")
        url = _parsed(text)
        if self._home and origin(url) != self._home and not self.lists(url):
            raise ValueError("the URL is not on the account's host; list its host in `hosts`")
        return url

    def lists(self, url: httpx.URL) -> bool:
        """Whether `hosts` has the URL's host. A port other than the scheme's own must be listed with it."""
        return url.scheme in ("http", "https") and url.netloc.decode().lower() in self._hosts


def build_request(call: Call) -> httpx.Request:
    """Make what goes on the wire. Every request's headers are put together here, and only here."""
    headers = _DEFAULT_HEADERS | {"accept-encoding": "gzip"} | trace_headers() | call.headers
    if call.url.userinfo:
        headers.setdefault("authorization", _basic(call.url.username, call.url.password))
    url = with_query(call.url, call.account_query)
    lines = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    return httpx.Request(call.method, url, headers=lines, content=call.body, extensions=_TIMEOUTS)


def with_query(url: httpx.URL, values: Mapping[str, Any]) -> httpx.URL:
    """Replace these query values, and leave the others spelled as they are."""
    if not values:
        return url
    kept = [pair for pair in url.query.decode().split("&") if values.keys().isdisjoint(parse_query(pair))]
    return url.copy_with(query="&".join(filter(None, [*kept, encode_query(values)])).encode())


def _parsed(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ValueError(f"the URL is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("a URL must begin with http:// or https:// and a host")
    return url


def _fields(name: str, setting: Expression | None, document: Document, params: Mapping[str, Any]) -> dict[str, Any]:
    fields = setting and setting.evaluate(document, params)
    if not isinstance(fields, dict | None):
        raise TypeError(f"`{name}` must give an object, not {type_name(fields)}")
    return fields or {}


def _checked(fields: Mapping[str, Any]) -> Headers:
    headers = {}
    for field, value in fields.items():
        try:
            if (name := header_name(field)) not in _FRAMING and (values := header_values(name, value)):
                headers[name] = ("; " if name == "cookie" else ", ").join(values)
        except OutputError as error:
            raise ValueError(str(error).partition("; ")[0]) from None  # Its advice is about responses.
    return headers


def _authorization(account: HttpAccount) -> Headers:
    if account.token is not None:
        return _checked({"authorization": f"Bearer {account.token.strip()}"})
    if account.username is None:
        return {}
    return {"authorization": _basic(account.username, account.password)}


def _basic(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()


def _encoded(value: Any, content_type: str | None) -> tuple[bytes, str]:
    if isinstance(value, bytes | bytearray):
        return bytes(value), content_type or "application/octet-stream"
    if isinstance(value, str):
        return value.encode(), content_type or "text/plain; charset=utf-8"
    if content_type is None or is_json(media_type(content_type)):
        return to_json(value), content_type or "application/json"
    if media_type(content_type) == FORM and isinstance(value, dict):
        return encode_query(value).encode(), content_type
    raise TypeError(f"a body of type {media_type(content_type)} must be text or bytes, not {type_name(value)}")
