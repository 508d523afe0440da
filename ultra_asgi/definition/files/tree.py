"""Build plain data from a parser's events, with each value's line, and within the limits."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from ultra_asgi.definition.model import Place
from ultra_asgi.errors import DefinitionError, Mistake

MAX_DEPTH = 64
MAX_CHARACTERS = 8 << 20


@dataclass(slots=True)
class Node:
    """A value. A mapping's member has the line of its key. The sizes are those of the whole subtree."""

    value: Any
    line: int
    members: dict[str | int, "Node"] | None = None
    height: int = 0
    values: int = 1
    characters: int = 0


class Lines(Mapping[Place, int]):
    """The line of every place under a node."""

    def __init__(self, root: Node) -> None:
        self._root = root

    def __getitem__(self, place: Place) -> int:
        node = self._root
        for key in place:
            node = (node.members or {})[key]
        return node.line

    def __iter__(self) -> Iterator[Place]:
        yield ()
        for key, member in (self._root.members or {}).items():
            yield from ((key, *rest) for rest in Lines(member))

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(slots=True)
class _Open:
    node: Node
    key: Node | None = None


def refusal(message: str, line: int | None = None) -> DefinitionError:
    return DefinitionError(Mistake(message, line=line))


def too_deep(line: int | None = None) -> DefinitionError:
    return refusal(f"the file is nested more than {MAX_DEPTH} levels deep; move a part into a child pipeline", line)


class Tree:
    """Takes keys and values in the order written."""

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self.root = Node(None, 1)
        self.mistakes: list[tuple[str, Place, int]] = []
        self._open: list[_Open] = []
        self._values = 0
        self._characters = 0

    @property
    def wants_key(self) -> bool:
        return bool(self._open) and self._open[-1].key is None and isinstance(self._open[-1].node.value, dict)

    def scalar(self, value: Any, line: int) -> Node:
        if isinstance(value, str) and not value.isascii():
            value = _with_surrogates_joined(value, line)
        node = Node(value, line, characters=len(value) if isinstance(value, str) else 0)
        self._count(node)
        self._place(node)
        return node

    def start(self, empty: dict[str, Any] | list[Any], line: int) -> None:
        node = Node(empty, line, {}, height=1)
        self._count(node)
        self._open.append(_Open(node))

    def end(self) -> Node:
        node = self._open.pop().node
        self._place(node)
        return node

    def repeat(self, original: Node, line: int) -> None:
        """Add a copy of `original`, once it is known to fit."""
        node = Node(None, line, original.members, original.height, original.values, original.characters)
        self._count(node)
        node.value = deepcopy(original.value)
        self._place(node)

    def report(self, message: str, line: int) -> None:
        """Note a mistake at the value that is being read."""
        self.mistakes.append((message, tuple(self._path()), line))

    def _path(self) -> Iterator[str | int]:
        for each in self._open:
            if isinstance(each.node.value, list):
                yield len(each.node.value)
            elif each.key is not None:
                yield each.key.value

    def _count(self, node: Node) -> None:
        self._values += node.values
        self._characters += node.characters
        if len(self._open) + node.height > MAX_DEPTH:
            raise too_deep(node.line)
        if self._values > self._max_values or self._characters > MAX_CHARACTERS:
            limits = f"{self._max_values:,} keys and values or {MAX_CHARACTERS >> 20} MiB of text"
            raise refusal(f"the file holds more than {limits}, counting each use of an alias", node.line)

    def _place(self, node: Node) -> None:
        if not self._open:
            self.root = node
            return
        top = self._open[-1]
        parent = top.node
        assert parent.members is not None
        parent.values += node.values
        parent.characters += node.characters
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, list):
            parent.members[len(parent.value)] = node
            parent.value.append(node.value)
        elif top.key is None:
            if not isinstance(node.value, str):
                raise refusal("a key must be text; put it in quotes", node.line)
            top.key = node
        else:
            name, node.line = top.key.value, top.key.line
            if first := parent.members.get(name):
                self.report(f'duplicate key "{name}", first on line {first.line}; rename or remove one', node.line)
            else:
                parent.members[name] = node
                parent.value[name] = node.value
            top.key = None

    def merge(self, key: str) -> None:
        """Replace `key` in the open mapping by the members of the mappings that it holds. Earlier ones win."""
        parent = self._open[-1].node
        assert parent.members is not None
        members: dict[str | int, Node] = {}
        values = {}
        for name, member in parent.members.items():
            if name != key:
                members[name], values[name] = member, member.value
                continue
            for source in _merged(member):
                for inner, node in (source.members or {}).items():
                    if inner not in parent.members and inner not in members:
                        members[inner], values[inner] = node, deepcopy(node.value)
        parent.members, parent.value = members, values


def _merged(node: Node) -> list[Node]:
    sources = list((node.members or {}).values()) if isinstance(node.value, list) else [node]
    if not all(isinstance(source.value, dict) for source in sources):
        raise refusal('"<<" takes a mapping, such as *name, or a list of them', node.line)
    return sources


def _with_surrogates_joined(text: str, line: int) -> str:
    try:
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
    except UnicodeDecodeError:
        raise refusal("a \\u escape is half of a character; write the character itself", line) from None
