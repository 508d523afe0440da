"""Read a response within its limit, and say of a failure whether it may pass and whether to repeat the call."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from time import time
from typing import Any, NamedTuple

from ultra_asgi.connectors.http.call import Call
from ultra_asgi.connectors.http.connection import Response, TransportError, Upload
from ultra_asgi.errors import CallError, HTTPError
from ultra_asgi.formats.reading import parse_as
from ultra_asgi.http.body import Inflater, Meter, inflater_for, too_large
from ultra_asgi.redaction import Secrets

MAX_ERROR_CONTENT = 64 << 10
_ERROR_CONTENT_SECONDS = 1.0
_NOT_ACTED_ON = (408, 429)
_LINK = re.compile(r"""<([^<>]*+)>((?:"[^"]*+"|[^<"])*+)""")
_PARAMETER = re.compile(r""";\s*+([\w*-]++)\s*+=\s*+("[^"]*+"|[^\s;,]*+)""")

Redirect = tuple[int, str]
"""A status and a `Location`."""


class Reply(NamedTuple):
    """A response whose body is still to be read. `call` is the one before any `redirects`."""

    call: Call
    redirects: tuple[Redirect, ...]
    response: Response
    limit: int

    def fields(self, names: Iterable[str]) -> dict[str, Any]:
        """Give the status, and the headers of these names."""
        response = self.response
        fields: dict[str, Any] = {"status": response.status}
        for name in names:
            fields[name] = list(response.cookies) if name == "set-cookie" else response.headers.get(name)
        return fields

    async def content(self, format_: str) -> Any:
        """Read the whole body, and parse it. An empty one is `None`."""
        response = self.response
        body = b"".join(response.chunks)
        is_whole = response.connection is None and response.error is None
        if not is_whole or len(body) > self.limit or "content-encoding" in response.headers:
            body = b"".join([chunk async for chunk in self.chunks()])
        try:
            return parse_as(format_, body, response.headers.get("content-type", "")) if body else None
        except HTTPError as error:
            raise self.call.failure(f"answered with {error}") from None

    def stream(self) -> "Body":
        self._check_length()
        return Body(self)

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Give the body as it comes, inflated. The response is closed however this ends."""
        response = self.response
        meter = Meter(self.limit)
        inflater: Inflater | None = None
        try:
            self._check_length()
            while chunk := await response.read():
                try:
                    inflater = inflater or inflater_for(dict(response.headers), self.limit)
                    meter.count(chunk)
                    for piece in inflater.inflate(chunk) if inflater else (chunk,):
                        yield piece
                except HTTPError as error:
                    raise self._unusable(error) from None
            try:
                if inflater:
                    inflater.end()
            except HTTPError as error:
                raise self._unusable(error) from None
        except TransportError as error:
            raise broken(self.call, error) from error
        finally:
            response.close()

    async def refusal(self, secrets: Secrets) -> CallError:
        """Make the error for a status that is a failure."""
        status = self.response.status
        # Behind a redirect, the status is about another request than the one that would be repeated.
        had_no_effect = status in _NOT_ACTED_ON and not self.redirects and not isinstance(self.call.body, Upload)
        return self.call.failure(
            f"answered {status}",
            fields={"upstream": {"status": status, "content": secrets.hide_in(await self._error_content())}},
            is_transient=status in _NOT_ACTED_ON or status >= 500,
            may_repeat=self.call.may_repeat or had_no_effect,
            upstream_status=status,
            retry_after=_seconds_until(self.response.headers.get("retry-after", "")),
        )

    async def _error_content(self) -> Any:
        """Give the body parsed, or else its beginning as text. No fault of the body may hide the status."""
        body = b""
        with suppress(CallError, TimeoutError):
            async with asyncio.timeout(_ERROR_CONTENT_SECONDS), aclosing(self.chunks()) as chunks:
                async for chunk in chunks:
                    body += chunk
                    if len(body) > MAX_ERROR_CONTENT:
                        break
        if not body:
            return None
        if len(body) <= MAX_ERROR_CONTENT:
            with suppress(HTTPError):
                content = parse_as("auto", body, self.response.headers.get("content-type", ""))
                if not isinstance(content, bytes):
                    return content
        return body[:MAX_ERROR_CONTENT].decode(errors="replace")

    def _check_length(self) -> None:
        """Refuse a body that says it is too large, without waiting for it."""
        response = self.response
        declared = response.headers.get("content-length", "")
        has_body = response.connection is not None or response.chunks
        if has_body and declared.isdecimal() and int(declared[-20:]) > self.limit:
            response.close()
            raise self._unusable(too_large(self.limit))

    def _unusable(self, error: HTTPError) -> CallError:
        advice = "; raise `max_response`" if error.status == 413 else ""
        return self.call.failure(f"answered, but {error}{advice}")


class Body:
    """A response's body as a stream. Its connection closes once it is closed or dropped, even if it was never read."""

    def __init__(self, reply: Reply) -> None:
        self._response = reply.response
        self._chunks = reply.chunks()

    def __aiter__(self) -> "Body":
        return self

    async def __anext__(self) -> bytes:
        return await anext(self._chunks)

    async def aclose(self) -> None:
        self._response.close()
        if not self._chunks.ag_running:  # type: ignore[attr-defined]
            await self._chunks.aclose()

    def __del__(self) -> None:
        connection = self._response.connection
        if connection is not None and not connection.loop.is_closed():
            connection.loop.call_soon_threadsafe(self._response.close)  # The collector runs in any thread.


def broken(call: Call, error: TransportError, is_redirected: bool = False) -> CallError:
    had_no_effect = not error.was_sent and not is_redirected
    return call.failure(
        f"failed: {error}",
        504 if error.is_timeout else 502,
        is_transient=error.is_transient,
        is_away=had_no_effect and error.is_transient,
        may_repeat=call.may_repeat or had_no_effect,
    )


def parse_links(header: str) -> dict[str, str]:
    """Read a `Link` header (RFC 8288) into a URL for each relation."""
    return {
        relation: url.strip()
        for url, parameters in _LINK.findall(header)
        for name, value in _PARAMETER.findall(parameters)
        if name.lower() == "rel"
        for relation in value.strip("\"'").lower().split()
    }


def _seconds_until(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time())
