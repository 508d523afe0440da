"""The tree of an expression.

Runs of operators and of members are flat, so that a long expression is not a deep one. A node's `at` is its offset in
the text, for messages.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

QUOTE_HINT = "; plain text needs quotes of its own, in YAML \"'like this'\""


class Node(Struct):
    """A part of an expression."""


class Literal(Node):
    value: Any


class Root(Node):
    """`$`."""


class Name(Node):
    """An arrow's parameter, a `_param` or a global."""

    name: str
    at: int = 0


class Index(Node):
    key: Node
    is_optional: bool = False
    at: int = 0


class Call(Node):
    arguments: list[Node]


class Chain(Node):
    """A value and the fields, indexes and calls that follow it."""

    base: Node
    links: list[Index | Call]


class Prefix(Node):
    operator: str
    operand: Node


class Binary(Node):
    """Operators of one precedence, applied from the left."""

    operands: list[Node]
    operators: list[str]


class Logical(Node):
    operands: list[Node]
    operators: list[str]


class Choice(Node):
    """The result of the first test that holds."""

    tests: list[Node]
    results: list[Node]
    otherwise: Node


class Template(Node):
    parts: list[Node]


class Spread(Node):
    operand: Node
    convert: Any = None
    """In an object, what gives the fields of an operand that is no dict, where JavaScript's rule will not do."""


class Array(Node):
    items: list[Node]


class Pair(Node):
    key: Node
    value: Node


class Object(Node):
    entries: list[Pair | Spread]


class Arrow(Node):
    names: list[str]
    body: Node
    at: int = 0


class Let(Node):
    """`body`, with a name for each of `values`."""

    names: list[str]
    values: list[Node]
    body: Node


class Written(Node):
    """One expression as its author wrote it, and its place in a setting, for messages."""

    text: str
    where: str
    body: Node


class Edit(Node):
    """`base`, passed through each of `functions` in turn, which also gets the matching one of `values`."""

    base: Node
    functions: list[Any]
    values: list[Node]


def levels(node: Node) -> Iterator[list[Node]]:
    """Give the nodes at each depth, from the top."""
    level = [node]
    while level:
        yield level
        level = [
            child
            for parent in level
            for field in astuple(parent)
            for child in (field if type(field) is list else (field,))
            if isinstance(child, Node)
        ]


def index(base: Node, key: Any, is_optional: bool = False) -> Chain:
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
