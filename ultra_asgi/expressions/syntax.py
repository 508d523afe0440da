"""The tree of an expression.

Runs of operators and of members are flat, so that a long expression is not a deep one. A node's `at` is its offset in
the text, for messages.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

QUOTE_HINT = "; plain text needs quotes of its own, in YAML \"'like this'\""


class Term(Struct):
    """A part of an expression."""


class Literal(Term):
    value: Any


class Root(Term):
    """`$`."""


class Name(Term):
    """An arrow's parameter, a `_param` or a global."""

    name: str
    at: int = 0


class Index(Term):
    key: Term
    is_optional: bool = False
    at: int = 0


class Arguments(Term):
    """A call, as a link of a chain."""

    arguments: list[Term]


class Chain(Term):
    """A value and the fields, indexes and calls that follow it."""

    base: Term
    links: list[Index | Arguments]


class Prefix(Term):
    operator: str
    operand: Term


class Operation(Term):
    """Operators of one precedence, applied from the left."""

    operands: list[Term]
    operators: list[str]


class Logical(Term):
    operands: list[Term]
    operators: list[str]


class Choice(Term):
    """The result of the first test that holds."""

    tests: list[Term]
    results: list[Term]
    otherwise: Term


class Template(Term):
    parts: list[Term]


class Spread(Term):
    operand: Term
    convert: Any = None
    """In an object, what gives the fields of an operand that is no dict, where JavaScript's rule will not do."""


class Array(Term):
    items: list[Term]


class Pair(Term):
    key: Term
    value: Term


class Object(Term):
    entries: list[Pair | Spread]


class Arrow(Term):
    names: list[str]
    body: Term
    at: int = 0


class Let(Term):
    """`body`, with a name for each of `values`."""

    names: list[str]
    values: list[Term]
    body: Term


class Written(Term):
    """One expression as its author wrote it, and its place in a setting, for messages."""

    text: str
    where: str
    body: Term


class Edit(Term):
    """`base`, passed through each of `functions` in turn, which also gets the matching one of `values`."""

    base: Term
    functions: list[Any]
    values: list[Term]


def levels(node: Term) -> Iterator[list[Term]]:
    """Give the nodes at each depth, from the top."""
    level = [node]
    while level:
        yield level
        level = [
            child
            for parent in level
            for field in astuple(parent)
            for child in (field if type(field) is list else (field,))
            if isinstance(child, Term)
        ]


def index(base: Term, key: Any, is_optional: bool = False) -> Chain:
    return Chain(base, [Index(Literal(key), is_optional)])


class Unreadable(Exception):
    """A mistake at the offset `at` of an expression's text."""

    def __init__(self, message: str, at: int = 0) -> None:
        super().__init__(message)
        self.at = at


def excerpt(text: str, at: int = 0) -> str:
    """Quote an expression on one line; of a long one, the part around `at`."""
    start = max(0, at - 150)
    before, after = "..." * (start > 0), "..." * (len(text) > start + 300)
    return f"`{before}{' '.join(text[start : start + 300].split())}{after}`"
