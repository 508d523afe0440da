"""Fill a Hybrik job's `{{placeholders}}` and `$inherits` from its definitions."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ultra_asgi.definition.files.tree import MAX_CHARACTERS, MAX_DEPTH
from ultra_asgi.definition.model import Definition, Place
from ultra_asgi.errors import DefinitionError, suggest

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}")
_NAME = re.compile(r"[\w. -]+")
_INHERITS = "$inherits"
_COST_OF_A_VALUE = 8
_ABSENT: Any = object()


class Placeholders:
    """A definition is filled in anew for each use, so that steps share nothing and the limit counts every copy."""

    def __init__(self, job: Definition, definitions: Mapping[str, Any]) -> None:
        self._job = job
        self._definitions = definitions
        self._open: list[str] = []
        self._depth = 0
        self._size = 0
        self._is_strict = True

    def fill(self, value: Any, *place: str | int) -> Any:
        """Give `value`, which is at `place` in the job, with its placeholders filled, and report those that are not."""
        self._is_strict = True
        return self._filled(value, place)

    def fill_what_is_known(self, value: Any, *place: str | int) -> Any:
        """The same, for a part that cannot change the result."""
        self._is_strict = False
        return self._filled(value, place)

    def _filled(self, value: Any, place: Place) -> Any:
        self._size += _COST_OF_A_VALUE + (len(value) if isinstance(value, str) else 0)
        if self._size > MAX_CHARACTERS or self._depth >= MAX_DEPTH:
            limits = f"{MAX_CHARACTERS >> 20} MiB or {MAX_DEPTH} levels"
            raise DefinitionError(self._job.mistake(f"with its placeholders filled, the job passes {limits}", *place))
        self._depth += 1
        if isinstance(value, str):
            value = self._text(value, place)
        elif isinstance(value, list):
            value = [self._filled(each, (*place, at)) for at, each in enumerate(value)]
        elif isinstance(value, dict):
            value = self._object(value, place)
        self._depth -= 1
        return value

    def _text(self, text: str, place: Place) -> Any:
        if whole := _PLACEHOLDER.fullmatch(text):
            return self._value(whole[1], text, place)
        return _PLACEHOLDER.sub(lambda found: _as_text(self._value(found[1], found[0], place)), text)

    def _object(self, members: dict[str, Any], place: Place) -> dict[str, Any]:
        filled: dict[str, Any] = {}
        parents = self._filled(members[_INHERITS], (*place, _INHERITS)) if _INHERITS in members else []
        for parent in parents if isinstance(parents, list) else [parents]:
            if isinstance(parent, str) and not _PLACEHOLDER.search(parent):
                parent = self._value(parent, {}, (*place, _INHERITS))
            if isinstance(parent, dict):
                filled = _merged(filled, parent)
            else:
                self._report("expected the name of a definition that is an object", (*place, _INHERITS))
        own = {
            _as_text(self._filled(key, (*place, key))): self._filled(value, (*place, key))
            for key, value in members.items()
            if key != _INHERITS
        }
        return _merged(filled, own)

    def _value(self, name: str, unknown: Any, place: Place) -> Any:
        name = name.strip()
        first, *inner = [name] if name in self._definitions else name.split(".")
        if first in self._open:
            path = " -> ".join([*self._open[self._open.index(first) :], first])
            self._report(f"these definitions refer to each other without end: {path}", place)
            return unknown
        value = _ABSENT
        if first in self._definitions:
            self._open.append(first)
            value = self._filled(self._definitions[first], ("definitions", first))
            self._open.pop()
        for key in inner:
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        if value is _ABSENT and _NAME.fullmatch(name):  # Other text in two braces may be a script's.
            self._report(f'no definition "{name}"', place, name)
        return unknown if value is _ABSENT else value

    def _report(self, message: str, place: Place, unknown: str = "") -> None:
        if self._is_strict:
            is_early = unknown and len(self._job.mistakes) < 20  # A suggestion takes time.
            advice = (suggest(unknown, self._definitions) or "; add it to `definitions`") if is_early else ""
            self._job.report(message + advice, *place)


def _merged(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Objects merge at every depth: a target takes most of `video` from its base, and sets only the size."""
    both = [key for key, value in own.items() if isinstance(value, dict) and isinstance(inherited.get(key), dict)]
    return inherited | own | {key: _merged(inherited[key], own[key]) for key in both}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
