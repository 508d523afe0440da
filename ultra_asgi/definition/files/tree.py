"""What the readers of JSON and YAML share: each value's line, and the limits on a file's size and depth."""

from collections.abc import Callable
from typing import Any, TypeVar

from ultra_asgi.definition.model import Place
from ultra_asgi.errors import DefinitionError, Mistake

T = TypeVar("T")

MAX_DEPTH = 64
MAX_CHARACTERS = 8 << 20


def refusal(message: str, line: int | None = None) -> DefinitionError:
    return DefinitionError(Mistake(message, line=line))


def too_deep(line: int | None = None) -> DefinitionError:
    return refusal(f"the file is nested more than {MAX_DEPTH} levels deep; move a part into a child pipeline", line)


class Tree:
    """A file's data, with the line of each place in it. A mapping's member has the line of its key."""

    def __init__(self, max_values: int) -> None:
        self.data: Any = None
        self.lines: dict[Place, int] = {}
        self.mistakes: list[tuple[str, Place, int]] = []
        self._max_values = max_values
        self._values = 0
        self._characters = 0

    def add(self, value: T, place: Place, line: int) -> T:
        """Count a key, a scalar, or a list or mapping that is yet to be filled."""
        self.lines.setdefault(place, line)
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if isinstance(value, list | dict) and len(place) >= MAX_DEPTH:
            raise too_deep(line)
        if self._values > self._max_values or self._characters > MAX_CHARACTERS:
            limits = f"{self._max_values:,} keys and values or {MAX_CHARACTERS >> 20} MiB of text"
            raise refusal(f"the file holds more than {limits}, counting each use of an alias", line)
        return value

    def add_scalar(self, value: Any, place: Place, line: int) -> Any:
        if isinstance(value, str) and not value.isascii():
            try:  # JSON and YAML may write a character as two escapes.
                value = value.encode("utf-16-le", "surrogatepass").decode("utf-16-le")
            except UnicodeDecodeError:
                raise refusal("a \\u escape is half of a character; write the character itself", line) from None
        return self.add(value, place, line)

    def add_member(self, mapping: dict[str, Any], place: Place, line: int, read: Callable[[Place], Any]) -> None:
        """Give `mapping` the member at `place`, whose value `read` gives. Of two with one key, the first counts."""
        key = place[-1]
        if not isinstance(key, str):
            raise refusal("a key must be text; put it in quotes", line)
        first_line = self.lines.setdefault(place, line)
        value = read(place)
        if key in mapping:
            message = f'duplicate key "{key}", first on line {first_line}; rename or remove one'
            self.mistakes.append((message, place, line))
        mapping.setdefault(key, value)

    def add_copy(self, value: Any, origin: Place, place: Place, line: int) -> Any:
        """Repeat the value at `origin`, as an alias on `line` does. Its parts keep their own lines."""

        def member(key: str | int) -> Any:
            self.lines.setdefault((*place, key), self.lines.get((*origin, key), line))
            return self.add_copy(value[key], (*origin, key), (*place, key), line)

        self.add(value, place, line)
        if isinstance(value, dict):
            return {self.add(key, place, line): member(key) for key in value}
        return list(map(member, range(len(value)))) if isinstance(value, list) else value
