"""Build a URL from an author's text and a document's values, so that a value stays a value."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from ultra_asgi.document import Document
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.expressions import Expression, to_text, type_name
from ultra_asgi.expressions.text import Url

_BARE_PLACEHOLDER = re.compile(r"(?<!\$)\{+\s*(\w+)\s*\}|[/=]\$([A-Za-z_]\w*)")
_EMBEDDED = re.compile(r"\$\{[^}]*\}")
_PAST_HOST = re.compile(r"[^/]*//[^/?#]+[/?#]")
_ABSOLUTE = re.compile(r"https?://", re.IGNORECASE)
_SEGMENT_END = re.compile(r"[/?#]")
_VALUE_IN_HOST = (
    "a value from the document cannot choose the host; end the host with / before the first value, "
    "or, to call a URL that the document holds, give that alone and list its `hosts`"
)


def url_expression(source: str | Url) -> Url:
    """Compile a `url` setting, and refuse plain text that cannot be what its author meant."""
    url = source if isinstance(source, Url) else Url(source)
    if url.is_plain and not Url.always_plain.match(url.source):
        raise DefinitionError("a URL begins with http:// or https://, and a path under an account's `url` with /")
    if url.is_plain and (found := _BARE_PLACEHOLDER.search(_EMBEDDED.sub("_", url.source))):
        name = found[1] or found[2]
        raise DefinitionError(f"to place a value in a URL write ${{${name}}}; for the sign itself, %24 or %7B")
    return url


class UrlTemplate:
    """Params are the operator's, and may give the host. A document's values may not."""

    def __init__(self, parts: Sequence[str | Expression], base: str, has_hosts: bool = False) -> None:
        self._base = base
        self._parts = parts
        self.expressions = [part for part in parts if not isinstance(part, str)]
        self.is_chosen_by_document = len(self._parts) == 1 and has_hosts and _reads_document(self._parts[0])
        start = parts[0] if parts else ""
        self._is_host_fixed = isinstance(start, str) and bool(_PAST_HOST.match(self._absolute(start, is_whole=False)))

    def check(self) -> None:
        """Raise what would go wrong with any document. A param may still be given later, so it counts as a host."""
        text = ""
        for part in self._parts:
            if isinstance(part, str):
                text += part
            elif not _reads_document(part):
                text += "x/" if text else "http://x/"
            elif self.is_chosen_by_document:
                return
            elif not _PAST_HOST.match(self._absolute(text, is_whole=False)):
                raise DefinitionError(_VALUE_IN_HOST)
        if not _ABSOLUTE.match(self._absolute(text)):
            raise DefinitionError("a URL must begin with http:// or https://, unless the step's account has a `url`")

    def host_params(self, params: Mapping[str, Any]) -> frozenset[str]:
        """Name the params that stand before the host's end, going by their values at load."""
        text = ""
        names: set[str] = set()
        for part in () if self._base or self.is_chosen_by_document else self._parts:
            if _PAST_HOST.match(text):
                break
            if isinstance(part, str):
                text += part
            else:
                names |= part.params
                value = params.get(str(min(part.params, default="")))
                stand_in = "x" if text else "http://x"
                text += value if isinstance(value, str) and value else stand_in
        return frozenset(names)

    def render(self, document: Document, params: Mapping[str, Any]) -> str:
        text = ""
        dots: list[int] = []
        for part in self._parts:
            if isinstance(part, str):
                text += part
                continue
            value = part.evaluate(document, params)
            if self._is_host_fixed and _needs_no_escape(value):
                text += str(value)
            elif self.is_chosen_by_document or (not text and not _reads_document(part)):
                text = scalar_text(value, part.source)
            elif _PAST_HOST.match(self._absolute(text, is_whole=False)):
                pieces = _escaped(part, value, text)
                if "?" not in text:
                    dots += [len(text)] if not pieces[0].strip(".") else []
                    _refuse_dot_segments(pieces[1:])
                text += "/".join(pieces)
            elif _reads_document(part):
                raise ValueError(_VALUE_IN_HOST)
            else:
                given = scalar_text(value, part.source)
                text += quote(given, safe="/" if given.startswith("/") else ":[]")
        if dots:
            _refuse_dot_segments([_segment_at(text, position) for position in dots])
        return self._absolute(text)

    def _absolute(self, text: str, is_whole: bool = True) -> str:
        if not self._base or _ABSOLUTE.match(text):
            return text
        if is_whole and text[:1] in ("", "?"):
            return self._base + text
        return f"{self._base.rstrip('/')}/{text.removeprefix('/')}"


def _reads_document(part: str | Expression) -> bool:
    return not isinstance(part, str) and part.reads != frozenset()


def _needs_no_escape(value: Any) -> bool:
    """Most values are plain ids, and `quote` takes ten times as long to find that out."""
    return type(value) is int or (type(value) is str and value.isascii() and value.isalnum())


def scalar_text(value: Any, name: str) -> str:
    if type(value) is str:
        return value
    if value is None or isinstance(value, dict | list | tuple):
        raise ValueError(f"a value in {name} is {type_name(value)}, which has no place in a URL")
    return to_text(value)


def _escaped(part: Expression, value: Any, before: str) -> list[str]:
    """Give the path segments that a value takes: one, or one for each element of a list."""
    if part.is_escaped:
        return [value]
    if isinstance(value, list) and value:
        pieces = [quote(scalar_text(each, part.source), safe="") for each in value]
        return [",".join(pieces)] if "?" in before else pieces
    text = scalar_text(value, part.source)
    is_path = text.startswith("/") and not _reads_document(part) and not before.endswith("/") and "?" not in before
    return [quote(text) if is_path else _escape(text)]


def _segment_at(text: str, position: int) -> str:
    return text[:position].rpartition("/")[2] + _SEGMENT_END.split(text[position:], 1)[0]


def _refuse_dot_segments(segments: Sequence[str]) -> None:
    """Escaping cannot save these, as servers read %2E%2E as `..` too."""
    if any(segment in ("", ".", "..") for segment in segments):
        raise HTTPError(400, 'a value that goes into a path cannot be empty, "." or ".."')


def encode_query(values: Mapping[str, Any], codec: str = "utf_8") -> str:
    """A list repeats its name, and null leaves it out."""
    return "&".join(
        f"{_escape(str(name), codec)}={_escape(scalar_text(each, name), codec)}"
        for name, value in values.items()
        for each in (value if isinstance(value, list | tuple) else [value])
        if each is not None
    )


def encode_form(values: Mapping[str, Any], codec: str = "utf_8") -> str:
    """Like a query, but what is nested goes as `a[b]=1` and `a[0][b]=1`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, list | tuple) and not any(isinstance(each, dict | list | tuple) for each in value):
            flat[name] = value
        else:
            flat.update(_flattened(name, value))
    return encode_query(flat, codec)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, member in value.items():
            if "[" in str(key) or "]" in str(key):  # Servers read brackets as structure, escaped or not.
                raise ValueError("a name inside a form's object cannot hold [ or ]")
            yield from _flattened(f"{name}[{key}]", member)
    elif isinstance(value, list | tuple):
        for index, member in enumerate(value):
            yield from _flattened(f"{name}[{index}]", member)
    else:
        yield name, value


def _escape(text: str, codec: str = "utf_8") -> str:
    return text if _needs_no_escape(text) else quote(text, safe="", encoding=codec)
