"""Build plain data from a parser's events, with each value's line, and within the limits."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from ultra_asgi.definition.model import Place
from ultra_asgi.errors import DefinitionError, Mistake

MAX_DEPTH = 64
MAX_CHARACTERS = 8 << 20


@dataclass(slots=True, eq=False)
class Located(Mapping[Place, int]):
    """A value, which maps each place in it to a line. A mapping's member has the line of its key.

    The sizes are those of the value with all that it holds.
    """

    value: Any
    line: int
    members: dict[str | int, "Located"] = field(default_factory=dict)
    height: int = 0
    count: int = 1
    characters: int = 0
    key: "Located | None" = None
    """In a mapping that is being read, the key whose value comes next."""

    def __getitem__(self, place: Place) -> int:
        return self.members[place[0]][place[1:]] if place else self.line

    def __iter__(self) -> Iterator[Place]:
        yield ()
        for key, member in self.members.items():
            yield from ((key, *rest) for rest in member)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def refusal(message: str, line: int | None = None) -> DefinitionError:
    return DefinitionError(Mistake(message, line=line))


def too_deep(line: int | None = None) -> DefinitionError:
    return refusal(f"the file is nested more than {MAX_DEPTH} levels deep; move a part into a child pipeline", line)


class Tree:
    """Builds the data from its keys and values, which a reader gives in the order written."""

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self.root = Located(None, 1)
        self.mistakes: list[tuple[str, Place, int]] = []
        self._open: list[Located] = []
        self._values = 0
        self._characters = 0

    @property
    def wants_key(self) -> bool:
        return bool(self._open) and self._open[-1].key is None and isinstance(self._open[-1].value, dict)

    def scalar(self, value: Any, line: int) -> Located:
        if isinstance(value, str) and not value.isascii():
            try:  # JSON and YAML may write a character as two escapes.
                value = value.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
            except UnicodeDecodeError:
                raise refusal("a \\u escape is half of a character; write the character itself", line) from None
        node = Located(value, line, characters=len(value) if isinstance(value, str) else 0)
        self._count(node)
        self._place(node)
        return node

    def start(self, empty: dict[str, Any] | list[Any], line: int) -> None:
        node = Located(empty, line, height=1)
        self._count(node)
        self._open.append(node)

    def end(self) -> Located:
        node = self._open.pop()
        self._place(node)
        return node

    def repeat(self, original: Located, line: int) -> None:
        """Add a copy of `original`, once it is known to fit."""
        node = replace(original, line=line)
        self._count(node)
        node.value = deepcopy(original.value)
        self._place(node)

    def report(self, message: str, line: int) -> None:
        """Note a mistake at the value that is being read."""
        path: list[str | int] = []
        for each in self._open:
            if isinstance(each.value, list):
                path.append(len(each.value))
            elif each.key is not None:
                path.append(each.key.value)
        self.mistakes.append((message, tuple(path), line))

    def _count(self, node: Located) -> None:
        self._values += node.count
        self._characters += node.characters
        if len(self._open) + node.height > MAX_DEPTH:
            raise too_deep(node.line)
        if self._values > self._max_values or self._characters > MAX_CHARACTERS:
            limits = f"{self._max_values:,} keys and values or {MAX_CHARACTERS >> 20} MiB of text"
            raise refusal(f"the file holds more than {limits}, counting each use of an alias", node.line)

    def _place(self, node: Located) -> None:
        if not self._open:
            self.root = node
            return
        parent = self._open[-1]
        parent.count += node.count
        parent.characters += node.characters
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, list):
            parent.members[len(parent.value)] = node
            parent.value.append(node.value)
        elif parent.key is None:
            if not isinstance(node.value, str):
                raise refusal("a key must be text; put it in quotes", node.line)
            parent.key = node
        else:
            name, node.line = parent.key.value, parent.key.line
            if name in parent.members:
                first = parent.members[name]
                self.report(f'duplicate key "{name}", first on line {first.line}; rename or remove one', node.line)
            else:
                parent.members[name] = node
                parent.value[name] = node.value
            parent.key = None

    def merge(self, key: str) -> None:
        """Replace `key` in the open mapping by the members of the mappings that it holds. Earlier ones win."""
        parent = self._open[-1]
        given = parent.members[key]
        sources = list(given.members.values()) if isinstance(given.value, list) else [given]
        if not all(isinstance(source.value, dict) for source in sources):
            raise refusal('"<<" takes a mapping, such as *name, or a list of them', given.line)
        members: dict[str | int, Located] = {}
        for name, member in parent.members.items():
            if name != key:
                members[name] = member
                continue
            for source in sources:
                for inner, node in source.members.items():
                    if inner not in parent.members and inner not in members:
                        members[inner] = replace(node, value=deepcopy(node.value))
        parent.members, parent.value = members, {name: member.value for name, member in members.items()}
