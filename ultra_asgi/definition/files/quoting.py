"""Find the value that YAML misread for want of quotes, and write it as it should be.

Expressions are full of YAML's punctuation: `! $ok`, `a ? b : c`, `'a' + $b`, `f(a, b)` inside braces.
"""

import json
import re
from collections.abc import Iterator

_VALUE_START = re.compile(r"(?:^ *(?:- +)+|: +|\[ *|, *)(?=\S)")
_PIECE = re.compile(
    r"""(?<!\w) (?: '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | `[^`]*+` | (?P<unclosed>['"`].*) )
    | (?P<comment>\ ++\#) | \ ++ | \w++ | .""",
    re.VERBOSE,
)
_DOUBLE_QUOTED = re.compile(r'"([^"]*)"')


def value_at(line: str, start: int, in_brackets: bool) -> str:
    """Give the value that begins at `start`, as its author meant it: with its own strings and brackets whole."""
    depth = 0
    for piece in _PIECE.finditer(line, start):
        if piece["comment"] or (in_brackets and depth == 0 and piece[0] in ",]}"):
            return line[start : piece.start()].rstrip()
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
    return line[start:].rstrip()


def suspects(line: str, column: int) -> Iterator[tuple[int, str]]:
    """Give each value that could hold an error at `column`, with its start, from the innermost out."""
    for found in reversed(list(_VALUE_START.finditer(line, 0, column + 1))):
        pieces = [piece[0] for piece in _PIECE.finditer(line, 0, found.end())]
        depth = sum((piece in "[{") - (piece in "]}") for piece in pieces)
        if depth > 0 or found[0][0] not in "[,":
            value = value_at(line, found.end(), in_brackets=depth > 0)
            if value and found.end() + len(value) >= column and not (value[0] in "[{'\"" and _is_open(value)):
                yield found.end(), value


def quoted(value: str) -> str:
    if (inside := _DOUBLE_QUOTED.fullmatch(value)) and "\\" in value:
        value = inside[1]  # Already quoted, but between double quotes a backslash is YAML's own.
    if '"' in value or "\\" in value:
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value, ensure_ascii=False)


def is_unfinished(value: str) -> bool:
    """Whether `value` is an expression that ends inside one of its strings or parentheses."""
    return ("$" in value or "(" in value) and _is_open(value)


def _is_open(value: str) -> bool:
    pieces = list(_PIECE.finditer(value))
    return bool(pieces[-1]["unclosed"]) or sum((piece[0] in "([{") - (piece[0] in ")]}") for piece in pieces) > 0
