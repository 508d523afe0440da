"""Change single members of a YAML or JSON file, and leave every other byte of it as it is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import events

from ultra_asgi.definition.files import read_text
from ultra_asgi.definition.files.json_text import TOKEN
from ultra_asgi.definition.files.quoting import quoted
from ultra_asgi.definition.files.yaml_text import yaml_events
from ultra_asgi.definition.model import Place
from ultra_asgi.errors import DefinitionError

_ANCHOR = re.compile(r"&\S+\s*")
_LINE_END = re.compile(r"\r\n?|\n")
_COMMA = re.compile(r"(?:\s|#.*)*+,")


@dataclass(slots=True)
class TextSpan:
    """A value's characters, without its anchor. A block collection ends with its last member."""

    start: int
    end: int
    text: str = ""
    style: str = ""
    """A scalar's quote or block indicator, or `{` for a collection in brackets."""
    key: "TextSpan | None" = None
    members: "dict[str | int, TextSpan]" = field(default_factory=dict)
    in_brackets: bool = False


Token = tuple[str, TextSpan]
"""A span, after what it is: `{` or `[` opens a collection, `}` closes either, and an empty text is a scalar."""


def find_spans(text: str, is_json: bool) -> TextSpan:
    """`text` has `\\n` for its line ends."""
    tokens = _json_tokens(text) if is_json else _yaml_tokens(text)
    return _value(next(token for token in tokens if token[0] == "{"), tokens, in_brackets=False)


def _value(token: Token, tokens: Iterator[Token], in_brackets: bool) -> TextSpan:
    opens, span = token
    span.in_brackets = in_brackets
    if not opens:
        return span
    while (token := next(tokens))[0] != "}":
        key = _value(token, tokens, span.style == "{") if opens == "{" else None
        member = _value(next(tokens) if key else token, tokens, span.style == "{")
        member.key = key
        span.members[key.text if key else len(span.members)] = member
        span.end = member.end
    if span.style == "{":
        span.end = token[1].end
    return span


def _json_tokens(text: str) -> Iterator[Token]:
    for found in TOKEN.finditer(text):
        if found[0] in "[{":
            yield found[0], TextSpan(*found.span(), style="{")
        elif found[0] in "]}":
            yield "}", TextSpan(*found.span())
        elif found[0] != "\n":
            yield "", TextSpan(*found.span(), str(json.loads(found[0], strict=False)), '"')


def _yaml_tokens(text: str) -> Iterator[Token]:
    last = 0
    for event in yaml_events(text):
        span = TextSpan(event.start_mark.index, event.end_mark.index)
        if getattr(event, "anchor", None) and (anchor := _ANCHOR.match(text, span.start, span.end)):
            span.start = anchor.end()
        if isinstance(event, events.CollectionStartEvent):
            span.style = "{" if event.flow_style else ""
            yield "{" if isinstance(event, events.MappingStartEvent) else "[", span
        elif isinstance(event, events.CollectionEndEvent):
            yield "}", span
        elif isinstance(event, events.AliasEvent):
            yield "", span
        elif isinstance(event, events.ScalarEvent):
            span.text, span.style = event.value, event.style or ""
            if span.style in ("|", ">"):
                span.end = span.start + len(text[span.start : span.end].rstrip())
            elif span.start == span.end and not event.anchor and text.startswith(":", last):
                span.start = span.end = last + 1  # The parser puts a value that is left out at whatever comes next.
            last = span.end
            yield "", span


class Rewriter:
    """Each method raises `KeyError` for a place that the text does not spell out, such as one behind an alias."""

    def __init__(self, data: bytes, is_json: bool) -> None:
        # Name the byte order, so that a byte order mark stays in the text and is written back.
        order = "-le" if data.startswith(b"\xff") else "-be"
        found = json.detect_encoding(data)
        self._codec = {"utf-8-sig": "utf-8", "utf-16": found + order, "utf-32": found + order}.get(found, found)
        text = data.decode(self._codec)
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._line_ends = _LINE_END.findall(text)
        self._is_json = is_json
        self.text = _LINE_END.sub("\n", text.removeprefix(self._mark))

    def data(self) -> bytes:
        lines = zip(self.text.split("\n"), [*self._line_ends, ""], strict=True)
        return (self._mark + "".join(line + end for line, end in lines)).encode(self._codec)

    def set(self, place: Place, value: Any) -> None:
        span = self._find(place)[-1]
        if span.style in ("|", ">"):
            self._set_block(span, value)
        else:
            gap = "" if span.start < span.end or self.text[span.start - 1] == " " else " "
            self._splice(span.start, span.end, gap + self._written(value, span.in_brackets, span.style))

    def rename(self, place: Place, name: str) -> None:
        key = _key(self._find(place)[-1])
        self._splice(key.start, key.end, self._written(name, key.in_brackets, key.style))

    def add(self, place: Place, name: str, value: Any) -> None:
        """Add a last member to the mapping at `place`, laid out as those before it are."""
        *outer, mapping = self._find(place)
        last = next(reversed(mapping.members.values()), None)
        keeps_braces = last is not None or "\n" in self.text[mapping.start : mapping.end]
        in_brackets = mapping.in_brackets or (mapping.style == "{" and keeps_braces)
        key = self._written(name, in_brackets, _key(last).style if last else "")
        member = f"{key}: {self._written(value, in_brackets)}"
        if last is None:
            self._fill(mapping, outer[-1], member, in_brackets)
            return
        start, end = _key(last).start, self._line_end(last.end)
        if not in_brackets:
            self._splice(end, end, f"\n{' ' * self._column(start)}{member}")
        elif (indent := self._before(start)).strip():
            self._splice(last.end, last.end, f", {member}")
        elif mapping.end <= end:
            self._splice(last.end, last.end, f",\n{indent}{member}")
        elif comma := _COMMA.match(self.text, last.end, end):
            self._splice(end, end, f"\n{indent}{member}{comma[0][-1]}")
        else:
            self._splice(last.end, end, f",{self.text[last.end : end]}\n{indent}{member}")

    def remove(self, place: Place) -> None:
        """The comments on the member's lines stay."""
        *_, mapping, member = self._find(place)
        start, end = _key(member).start, member.end
        inner_end = self._line_end(member.start) if member.style in ("|", ">") else member.start
        if comments := re.findall("#.*", self.text[_key(member).end : inner_end]):
            kept = "".join(f"{each}\n{' ' * self._column(start)}" for each in comments)
            self._splice(start, max(end, inner_end), f"{kept}{self.text[start : _key(member).end]}: null")
            return self.remove(place)
        members = list(mapping.members.values())
        if mapping.style != "{":
            self._cut(start, end)
            if len(members) == 1:
                colon = self.text.index(":", _key(mapping).end) + 1
                self._splice(colon, colon, " {}")
        elif comma := _COMMA.match(self.text, end):
            self._splice(comma.end() - 1, comma.end(), "")
            self._cut(start, end)
        else:
            self._cut(start, end)
            if len(members) > 1 and (comma := _COMMA.match(self.text, members[-2].end)):
                closes = re.compile(r" *(?=})").match(self.text, comma.end())
                self._splice(comma.end() - 1, (closes or comma).end(), "")

    def _find(self, place: Place) -> list[TextSpan]:
        spans = [find_spans(self.text, self._is_json)]
        for key in place:
            spans.append(spans[-1].members[key])
        return spans

    def _fill(self, empty: TextSpan, parent: TextSpan, member: str, in_brackets: bool) -> None:
        if in_brackets:
            inside = empty.start + 1
            self._splice(inside, inside, f"{member} " if self.text[inside] == "#" else member)
            return
        key, end = _key(empty), self._line_end(empty.end)
        own, outer = self._column(key.start), self._column(_key(parent).start)
        self._splice(end, end, f"\n{' ' * (2 * own - outer)}{member}")
        self._splice(len(self.text[: empty.start].rstrip(" ")), empty.end, "")

    def _set_block(self, span: TextSpan, value: Any) -> None:
        body = min(self._line_end(span.start) + 1, span.end)
        if isinstance(value, str) and body < span.end and value.replace("\n", "").isprintable():
            indent = self._before(span.end - len(self.text[body : span.end].lstrip()))
            self._splice(body, span.end, "\n".join(line and indent + line for line in value.split("\n")))
            if "\n" in value:
                self._splice(span.start, span.start + 1, "|")  # `>` would fold the lines.
        else:
            indicator, *comment = self.text[span.start : self._line_end(span.start)].partition(" ")
            end = max(span.end, self._line_end(span.start))
            self._splice(span.start + len(indicator), end, "".join(comment))
            self._splice(span.start, span.start + len(indicator), self._written(value, False))

    def _written(self, value: Any, in_brackets: bool, style: str = "") -> str:
        """Write a value in `style` where that is read back right, and else with as few quotes as it needs."""
        as_json = json.dumps(value, ensure_ascii=False)
        if self._is_json or not isinstance(value, str):
            return as_json
        own = {'"': as_json, "'": "'" + value.replace("'", "''") + "'"}.get(style, value)
        choices = [own, quoted(value), as_json] if value.isprintable() else [as_json] * as_json.isprintable()
        return next((each for each in choices if _reads_as(each, value, in_brackets)), json.dumps(value))

    def _cut(self, start: int, end: int) -> None:
        """Take out a member and the blanks after it, and its line too if nothing else is on that."""
        end = self._line_end(end) - len(self.text[end : self._line_end(end)].lstrip())
        if end == self._line_end(end) and not self._before(start).strip():
            start -= self._column(start)
            start, end = (start, end + 1) if end < len(self.text) else (start - 1, end)
        self._splice(start, end, "")

    def _splice(self, start: int, end: int, new: str) -> None:
        first, removed = self.text.count("\n", 0, start), self.text.count("\n", start, end)
        ends = self._line_ends
        ends[first : first + removed] = (ends[first : first + 1] or ends[-1:] or ["\n"]) * new.count("\n")
        self.text = self.text[:start] + new + self.text[end:]

    def _before(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : at]

    def _column(self, at: int) -> int:
        return len(self._before(at))

    def _line_end(self, at: int) -> int:
        return end if (end := self.text.find("\n", at)) >= 0 else len(self.text)


def _key(member: TextSpan) -> TextSpan:
    assert member.key is not None
    return member.key


def _reads_as(written: str, value: str, in_brackets: bool) -> bool:
    """In brackets, a space may follow it or not."""
    members = f"{{a: {written} , b: {written}}}" if in_brackets else f"\n  a: {written}\n  b: {written}"
    try:
        read = read_text(f"key: {members}")
    except DefinitionError:
        return False
    return not read.mistakes and read.data == {"key": {"a": value, "b": value}}
