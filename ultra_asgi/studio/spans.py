"""Find where each key and value lies in the text of a YAML or JSON file that is known to be readable."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ruamel.yaml import events

from ultra_asgi.definition.files.json_text import TOKEN
from ultra_asgi.definition.files.yaml_text import yaml_events

_ANCHOR = re.compile(r"&\S+\s*")


@dataclass(slots=True)
class Span:
    """A value's characters, without its anchor. A block collection ends with its last member."""

    start: int
    end: int
    text: str = ""
    style: str = ""
    """A scalar's quote or block indicator, or `{` for a collection in brackets."""
    key: "Span | None" = None
    members: "dict[str | int, Span]" = field(default_factory=dict)
    in_brackets: bool = False


Token = tuple[str, Span]
"""A span, after what it is: `{` or `[` opens a collection, `}` closes either, and an empty text is a scalar."""


def find_spans(text: str, is_json: bool) -> Span:
    """`text` has `\\n` for its line ends."""
    tokens = _json_tokens(text) if is_json else _yaml_tokens(text)
    return _value(next(token for token in tokens if token[0] == "{"), tokens, in_brackets=False)


def _value(token: Token, tokens: Iterator[Token], in_brackets: bool) -> Span:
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
            yield found[0], Span(*found.span(), style="{")
        elif found[0] in "]}":
            yield "}", Span(*found.span())
        elif found[0] != "\n":
            yield "", Span(*found.span(), str(json.loads(found[0], strict=False)), '"')


def _yaml_tokens(text: str) -> Iterator[Token]:
    last = 0
    for event in yaml_events(text):
        span = Span(event.start_mark.index, event.end_mark.index)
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
