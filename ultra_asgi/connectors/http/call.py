"""A request in the author's terms, from which a redirect or a next page is derived."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ultra_asgi.connectors.http.address import Address
from ultra_asgi.connectors.http.connection import Upload
from ultra_asgi.connectors.http.pool import SAFE_METHODS
from ultra_asgi.connectors.http.urls import encode_form, encode_query
from ultra_asgi.document import Binary
from ultra_asgi.errors import CallError, HTTPError
from ultra_asgi.expressions import type_name
from ultra_asgi.http.content import FORM, charset, is_json, media_type
from ultra_asgi.http.headers import NEVER_SENT, OutputError, header_name, header_values
from ultra_asgi.http.query import parse_query
from ultra_asgi.redaction import to_json, without_credentials

Headers = dict[str, str]

_IDEMPOTENT_METHODS = SAFE_METHODS | {"PUT", "DELETE"}
_FRAMING = (NEVER_SENT - {"authorization", "cookie", "status"}) | {"accept-encoding"}


class Call(NamedTuple):
    method: str
    address: Address
    is_own: bool
    """Whether it goes to the account's host, and so takes the account's credentials."""
    headers: Headers
    body: bytes | Upload | None = None

    @property
    def may_repeat(self) -> bool:
        """Whether sending it twice does no more than sending it once. A body that streams is gone after the first."""
        if isinstance(self.body, Upload):
            return False
        return self.method in _IDEMPOTENT_METHODS or bool(self.headers.get("idempotency-key"))

    def with_query(self, values: Mapping[str, Any]) -> "Call":
        """Replace these query values, and leave the others spelled as they are."""
        path, _, query = self.address.target.partition("?")
        kept = [pair for pair in query.split("&") if pair and values.keys().isdisjoint(parse_query(pair))]
        query = "&".join(filter(None, [*kept, encode_query(values)]))
        return self._replace(address=self.address._replace(target=f"{path}?{query}" if query else path))

    def with_body(self, value: Any) -> "Call":
        body, content_type = _encoded(value, self.headers.get("content-type"))
        return Call(self.method, self.address, self.is_own, self.headers | {"content-type": content_type}, body)

    def with_upload(self, source: Binary, length: Any) -> "Call":
        """`length` is the author's `content-length`. The source's own may be out of date, so it is not used."""
        described = checked_headers({"content-type": source.header.get("content-type") or "application/octet-stream"})
        call = self._replace(headers=described | self.headers)
        if isinstance(source.body, bytes):
            return call._replace(body=source.body)
        if length is None:
            return call._replace(body=Upload(source, None))
        if not str(length).isdecimal():
            raise ValueError("the header content-length must be a number of bytes")
        return call._replace(body=Upload(source, int(length)))

    def failure(self, problem: str, status: int = 502, **facts: Any) -> CallError:
        """The message names neither the path nor the query, which may hold secrets."""
        return CallError(f"{self.method} {self.address.origin.authority} {problem}", status, **facts)


def checked_headers(fields: Mapping[str, Any]) -> Headers:
    headers = {}
    for field, value in fields.items():
        try:
            name = header_name(field)
            if name not in _FRAMING and (values := header_values(name, value)):
                headers[name] = ("; " if name == "cookie" else ", ").join(values)
        except OutputError as error:
            raise ValueError(str(error).partition("; ")[0]) from None  # Its advice is about responses.
    return headers


def _encoded(value: Any, content_type: str | None) -> tuple[bytes, str]:
    if isinstance(value, bytes | bytearray):
        return bytes(value), content_type or "application/octet-stream"
    if content_type is None:
        if isinstance(value, str):
            return value.encode(), "text/plain; charset=utf-8"
        return to_json(value), "application/json"
    try:
        return _in_charset(value, media_type(content_type), charset(content_type)), content_type
    except HTTPError as error:  # It is the author's header, so our own client is not at fault.
        raise ValueError(f"the header content-type has an {error}") from None
    except UnicodeEncodeError:
        raise ValueError(f"the body has a character that its charset, {charset(content_type)}, cannot hold") from None


def _in_charset(value: Any, media: str, codec: str) -> bytes:
    if isinstance(value, str):
        return value.encode(codec)
    if is_json(media):
        text = to_json(value)
        return text if codec == "utf_8" else text.decode().encode(codec)
    if media == FORM and isinstance(value, dict):
        return encode_form(without_credentials(value), codec).encode()
    raise TypeError(f"a body of type {media} must be text or bytes, not {type_name(value)}")
