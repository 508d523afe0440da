"""Read `connections`, in the short form and in Hybrik's long one."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from typing import Any

from ultra_asgi.definition.model import CONNECTION_KEYS, SUCCESS, Connection, Definition, Place
from ultra_asgi.errors import suggest


class ConnectionReader:
    """Reads the connections of one pipeline, and reports each mistake to its definition."""

    def __init__(self, definition: Definition, place: Place, steps: Collection[str]) -> None:
        self._report = partial(definition.report_under, (*place, "connections"))
        self._steps = steps
        self.meant: set[str] = set()
        """Steps that a faulty connection probably leads to, which are not to be reported as open inputs too."""

    def read(self, given: Any) -> list[Connection]:
        if given is None:
            pairs = enumerate(pairwise(self._steps))
            return [Connection(at, (one,), {SUCCESS: (following,)}) for at, (one, following) in pairs]
        if not isinstance(given, list | tuple):
            self._report("expected a list, such as [{from: first, to: second}]")
            self.meant.update(self._steps)
            return []
        return [found for position, item in enumerate(given) if (found := self._connection(position, item))]

    def _connection(self, position: int, item: Any) -> Connection | None:
        if not isinstance(item, Mapping):
            self._report("expected a connection, such as {from: first, to: second}", position)
            self.meant.update(self._steps)
            return None
        unknown = [key for key in item if key not in CONNECTION_KEYS]
        for key in unknown:
            self.meant.update(self._steps)
            hint = "; it belongs under `to`" if key in ("success", "error") else suggest(str(key), CONNECTION_KEYS)
            self._report(f'a connection has no "{key}"{hint}', position, str(key))
        for key in ("from", "to"):
            if key not in item and not unknown and not (key == "to" and item.get("continue")):
                self._report(f"a connection needs `{key}`", position)
        if "from" in item and not item["from"]:
            self._report("name at least one step", position, "from")
        sources = self._names(item.get("from"), position, "from")
        to = item.get("to")
        if isinstance(to, Mapping) and not isinstance(to.get("element"), str):
            routes = {str(route): self._names(names, position, "to", str(route)) for route, names in to.items()}
        else:
            routes = {SUCCESS: self._names(to, position, "to")}
        keep_original, continues = (self._flag(item, position, key) for key in ("keep_original", "continue"))
        if not sources:
            self.meant.update(*routes.values())
            return None
        return Connection(position, sources, routes, keep_original, continues)

    def _flag(self, item: Mapping[str, Any], position: int, key: str) -> bool:
        value = item.get(key, False)
        if not isinstance(value, bool):
            self._report("expected true or false", position, key)
        return value is True

    def _names(self, given: Any, *place: str | int) -> tuple[str, ...]:
        if isinstance(given, list | tuple):
            found = [self._name(each, *place, at) for at, each in enumerate(given)]
        else:
            found = [] if given is None else [self._name(given, *place)]
        return tuple(dict.fromkeys(name for name in found if name is not None))

    def _name(self, given: Any, *place: str | int) -> str | None:
        if isinstance(given, Mapping) and set(given) == {"element"}:
            given = given["element"]
        name = str(given) if type(given) is int else given
        if not isinstance(name, str):
            self._report("expected a step's name, or {element: name}", *place)
            self.meant.update(self._steps)
        elif name not in self._steps:
            self._report(f'no step "{name}"{suggest(name, self._steps)}', *place)
            if "to" in place:
                self.meant.update(get_close_matches(name[:100], self._steps, n=1) or self._steps)
        else:
            return name
        return None
