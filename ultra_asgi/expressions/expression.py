"""A setting's value, compiled."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ultra_asgi.errors import DefinitionError, Mistake
from ultra_asgi.expressions import syntax as s
from ultra_asgi.expressions.compiler.program import Evaluate, Program, mistake
from ultra_asgi.expressions.limits import MAX_NESTING
from ultra_asgi.settings.conversion import Compiled


class Expression(Compiled):
    """Text is an expression; objects and lists hold expressions; any other value is itself.

    A result may share members with the document and the params, which are never changed.
    """

    def __init__(self, source: Any, *, null_safe: bool = False) -> None:
        mistakes: list[Mistake] = []
        self.source = source
        self.null_safe = null_safe
        self.tree = source if isinstance(source, s.Node) else _read(source, "", 0, mistakes)
        try:
            self._program = program = Program(self.tree, null_safe)
        except DefinitionError as error:
            mistakes += error.mistakes
        if mistakes:
            raise DefinitionError(*mistakes)
        self.reads = program.reads
        """The root fields that it reads, or `None` if it uses the whole document."""
        self.params = program.params
        self.is_deterministic = not program.varies
        self.is_constant = self.is_deterministic and self.reads == frozenset() and not self.params

    def __repr__(self) -> str:
        return f"Expression({self.source!r})"

    @property
    def python(self) -> str:
        """The generated code."""
        return self._program.python

    @cached_property
    def evaluate(self) -> Evaluate:
        """The function from `(document, params)` to the value."""
        return self._program.evaluate

    @cached_property
    def holds(self) -> Evaluate:
        """The function from `(document, params)` to whether the value is true."""
        return Program(self.tree, self.null_safe, as_test=True).evaluate

    @property
    def is_escaped(self) -> bool:
        """Whether the whole of it is a call of `encodeURIComponent`."""
        match self.tree:
            case s.Written(body=s.Chain(s.Name("encodeURIComponent"), [s.Call()])):
                return True
        return False

    def parts(self) -> "list[str | Expression]":
        """Split a template or a run of `+` into the author's own text and the values between."""
        if not isinstance(written := self.tree, s.Written):
            return [self]
        parts: list[str | Expression] = []
        for node in _pieces(written.body):
            if not isinstance(node, s.Literal) or not isinstance(node.value, str):
                parts.append(Expression(s.Written(written.text, written.where, node), null_safe=self.null_safe))
            elif parts and isinstance(parts[-1], str):
                parts[-1] += node.value
            else:
                parts.append(node.value)
        for part in parts:
            if isinstance(part, Expression):
                part.source = self.source
        return parts


def _is_text(node: s.Node) -> bool:
    if isinstance(node, s.Binary):
        return set(node.operators) == {"+"} and any(map(_is_text, node.operands))
    return isinstance(node, s.Template) or (isinstance(node, s.Literal) and isinstance(node.value, str))


def _pieces(node: s.Node) -> list[s.Node]:
    if isinstance(node, s.Template):
        return [piece for part in node.parts for piece in _pieces(part)]
    if isinstance(node, s.Binary) and set(node.operators) == {"+"}:
        # What comes before the first text may be a sum, unless it starts with a param such as a base URL.
        first = next((at for at, operand in enumerate(node.operands) if _is_text(operand)), len(node.operands))
        if first < 2 or isinstance(node.operands[0], s.Name):
            return [piece for operand in node.operands for piece in _pieces(operand)]
        head = s.Binary(node.operands[:first], node.operators[: first - 1])
        return [head, *(piece for operand in node.operands[first:] for piece in _pieces(operand))]
    return [node]


def _read(source: Any, where: str, depth: int, mistakes: list[Mistake]) -> s.Node:
    if isinstance(source, Expression):
        return source.tree
    if isinstance(source, str):
        from ultra_asgi.expressions.parser import parse  # Its grammar is built on first use.

        try:
            return s.Written(source, where, parse(str(source)))
        except s.Unreadable as error:
            mistakes.append(mistake(source, where, error))
    elif depth > MAX_NESTING:
        raise DefinitionError(f"the value is nested more than {MAX_NESTING} levels deep")
    elif isinstance(source, Mapping):
        members = {
            str(name): _read(each, f"{where}.{name}".removeprefix("."), depth + 1, mistakes)
            for name, each in source.items()
        }
        return s.Object([s.Pair(s.Literal(name), member) for name, member in members.items()])
    elif isinstance(source, list | tuple):
        return s.Array([_read(each, f"{where}[{at}]", depth + 1, mistakes) for at, each in enumerate(source)])
    elif source is None or isinstance(source, int | float):
        return s.Literal(source)
    else:
        mistakes.append(Mistake(f"expected an expression, not a Python {type(source).__name__}", where))
    return s.Literal(None)
