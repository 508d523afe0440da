"""Read XML as it arrives, into documents shaped as xmltodict shapes them.

xmltodict pulls its input, and so cannot wait for an upload. The expat parser under it can be fed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn
from xml.parsers import expat

from ultra_asgi.document import Document
from ultra_asgi.document.streams import Rows
from ultra_asgi.errors import HTTPError, suggest
from ultra_asgi.formats.reading import Batch, too_large, worth_retrying

MAX_DEPTH = 100  # Each level can become a list and an object, and must still fit in JSON's limit.
MAX_NAMES = 10_000  # expat keeps every name that it has met.
MAX_DECLARED_ATTRIBUTES = 500  # expat goes through them at every element.

_START_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+""")
_CROWDED_TAG = re.compile(rb"""<(?![!?])(?:[^>"']*+(?:"[^"]*+"|'[^']*+')){%d}+""" % (MAX_NAMES + 1))
_ENTITY = re.compile(rb"&(?!#|(?:amp|lt|gt|quot|apos);)([^;]*)")


def _too_many_names() -> HTTPError:
    return HTTPError(413, f"the XML has more than {MAX_NAMES:,} different names")


class XmlReader:
    """Gives each element named `element`, or else the whole file as one document."""

    def __init__(self, element: str | None, lists: frozenset[str], charset: str | None, max_document: int) -> None:
        self._element = element
        self._lists = lists
        self._limit = max_document
        self._names: dict[str, str] = {}
        self._parser = parser = expat.ParserCreate(charset, None, self._names)
        parser.buffer_text = parser.specified_attributes = True
        if defer := getattr(parser, "SetReparseDeferralEnabled", None):
            defer(False)  # `feed` defers by itself, and must know how far expat has read.
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.AttlistDeclHandler = self._count_declared_attribute
        parser.NotStandaloneHandler = self._note_external_dtd
        self._has_external_dtd = False
        self._declared_attributes = 0
        self._open: list[tuple[dict[str, Any], list[str]]] = []
        self._ready: list[Document] = []
        self._held = bytearray()
        self._unfinished = b""
        self._depth = 0
        self._fed = 0
        self._began = 0
        self._count = 0
        self._passed: Counter[str] = Counter()

    def feed(self, data: bytes, ended: bool = False) -> Iterator[Batch]:
        self._held += data if self._fed or self._held else data.lstrip(b" \t\r\n")
        if not (worth_retrying(len(self._unfinished), len(self._held)) or (ended and (self._fed or self._held))):
            return
        try:
            self._parse(ended)
        except HTTPError:
            yield from self._take()
            raise
        yield from self._take()

    def _take(self) -> Iterator[Batch]:
        ready, self._ready = self._ready, []
        if ready:
            yield Rows(ready, range(self._count - len(ready) + 1, self._count + 1)) if self._element else ready

    def _parse(self, ended: bool) -> None:
        parser, data = self._parser, bytes(self._held)
        self._held.clear()
        self._fed += len(data)
        pending = self._unfinished + data
        if _CROWDED_TAG.match(pending):  # expat would build all its attributes before any handler could object.
            raise _too_many_names()
        try:
            parser.Parse(data, ended)
        except expat.ExpatError as error:
            cause = expat.ErrorString(error.code)
            if error.code == expat.errors.codes[expat.errors.XML_ERROR_INVALID_TOKEN]:
                cause += ", such as a bare & or <, or text that is not in the declared encoding"
            if self._depth and error.code == expat.errors.codes[expat.errors.XML_ERROR_NO_ELEMENTS]:
                cause = "the text is cut short"
            raise HTTPError(400, f"malformed XML at line {error.lineno}: {cause}") from None
        except (LookupError, ValueError):
            raise HTTPError(415, "the XML's encoding is not supported; save it as UTF-8") from None
        self._unfinished = pending[len(pending) - self._fed + max(0, parser.CurrentByteIndex) :]
        is_between = not self._open and (self._depth or self._count)
        self._check_size(self._fed, parser.CurrentByteIndex if is_between else self._began)
        if ended and not self._count:
            self._check_name()

    def _check_name(self) -> None:
        """XML without the element may be an empty list, but a list of something else shows a wrong name."""
        wanted = str(self._element)
        if likely := [name for name, count in self._passed.items() if count > 1 or name.lower() == wanted.lower()]:
            raise HTTPError(400, f'the XML has no element "{wanted}"{suggest(wanted, likely)}')

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise HTTPError(400, f"XML is nested more than {MAX_DEPTH} levels deep")
        if len(self._names) > MAX_NAMES:
            raise _too_many_names()
        if attributes and self._has_external_dtd:
            self._check_attributes()
        if not self._open:
            if self._element is not None and self._element not in (name, name.rpartition(":")[2]):
                self._passed[name] += 1
                return
            self._began = self._parser.CurrentByteIndex
        self._open.append(({f"@{key}": value for key, value in attributes.items()} if attributes else {}, []))

    def _text(self, text: str) -> None:
        if self._open:
            self._open[-1][1].append(text)

    def _end(self, name: str) -> None:
        self._depth -= 1
        if not self._open:
            return
        fields, texts = self._open.pop()
        text = "".join(texts).strip(" \t\r\n")
        if fields and text:
            fields["#text"] = text
        value = fields or text or None
        if not self._open:
            self._check_size(self._parser.CurrentByteIndex, self._began)
            self._ready.append(fields if fields and self._element else {name: value})
            self._count += 1
            return
        siblings = self._open[-1][0]
        if name not in siblings:
            siblings[name] = [value] if name in self._lists else value
        elif isinstance(siblings[name], list):
            siblings[name].append(value)
        else:
            siblings[name] = [siblings[name], value]

    def _check_size(self, place: int, start: int) -> None:
        if place - start > self._limit:
            if self._element is None:
                raise too_large("the size of the XML", self._limit, "max_document", "; set `element` to stream it")
            raise too_large("the size of an XML element", self._limit, "max_document")

    def _count_declared_attribute(self, *_: object) -> None:
        self._declared_attributes += 1
        if self._declared_attributes > MAX_DECLARED_ATTRIBUTES:
            raise HTTPError(413, f"the XML's DTD declares more than {MAX_DECLARED_ATTRIBUTES} attributes")

    def _note_external_dtd(self) -> int:
        self._has_external_dtd = True
        return 1

    def _check_attributes(self) -> None:
        """Under a DTD that it has not read, expat leaves an unknown entity out of an attribute without a word."""
        tag = _START_TAG.match(self._parser.GetInputContext() or b"")
        if tag and (entity := _ENTITY.search(tag[0])):
            self._refuse_entity(entity[1].decode(errors="replace"))

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        line = self._parser.CurrentLineNumber
        raise HTTPError(400, f'XML line {line} has the entity "{name[:100]}"; entities are never expanded')
