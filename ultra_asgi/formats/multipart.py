"""Read a multipart body as it arrives."""

from collections.abc import Iterator
from typing import NamedTuple

from ultra_asgi.errors import HTTPError, needs_extra
from ultra_asgi.formats.reading import too_large

with needs_extra("multipart"):
    from python_multipart.exceptions import FormParserError
    from python_multipart.multipart import MultipartParser, parse_options_header


class Part(NamedTuple):
    name: str | None
    filename: str | None
    content_type: str | None


Event = Part | bytes | None
"""A part begins, gives some of its bytes, or ends."""


class MultipartReader:
    def __init__(self, content_type: str, max_parts: int) -> None:
        self._max_parts = max_parts
        self._events: list[Event] = []
        self._name, self._value = bytearray(), bytearray()
        self._headers: dict[bytes, bytes] = {}
        self._count = 0
        self._is_whole = False
        options = {name.strip().lower(): value for name, value in parse_options_header(content_type)[1].items()}
        if not (boundary := options.get(b"boundary")):
            raise HTTPError(400, "malformed multipart: the content-type names no boundary")
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_part,
                    "on_part_data": lambda data, start, end: self._events.append(bytes(data[start:end])),
                    "on_part_end": lambda: self._events.append(None),
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _malformed(error) from None

    def feed(self, data: bytes, ended: bool = False) -> Iterator[Event]:
        try:
            self._parser.write(data)
            failure = None
        except FormParserError as error:
            failure = _malformed(error)
        except HTTPError as error:
            failure = error
        events, self._events = self._events, []
        yield from events
        if failure:
            raise failure
        if ended and not self._is_whole:
            raise HTTPError(400, "malformed multipart: the body ends before its closing boundary")

    def _end_header(self) -> None:
        self._headers[bytes(self._name).lower()] = bytes(self._value).strip()
        self._name, self._value = bytearray(), bytearray()

    def _begin_part(self) -> None:
        self._count += 1
        if self._count > self._max_parts:
            raise too_large("the number of parts", self._max_parts, "max_parts")
        headers, self._headers = self._headers, {}
        if (coding := headers.get(b"content-transfer-encoding", b"").lower()) not in (b"", b"binary", b"7bit", b"8bit"):
            raise HTTPError(415, f'unknown content-transfer-encoding "{_text(coding[:40])}" in part {self._count}')
        options = parse_options_header(headers.get(b"content-disposition"))[1]
        fields = options.get(b"name"), options.get(b"filename"), headers.get(b"content-type")
        self._events.append(Part(*map(_text, fields)))

    def _end(self) -> None:
        self._is_whole = True


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="replace")


def _malformed(error: Exception) -> HTTPError:
    # The library's offsets count from the start of a chunk, so they would mislead.
    return HTTPError(400, f"malformed multipart: {str(error).partition(' at ')[0]}")
