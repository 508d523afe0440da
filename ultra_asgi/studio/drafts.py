"""A mapper's `map` as the rows of a table, and the changes to them that an author has not saved yet.

A change names what its row held. It applies to whatever the file holds now, provided that the row is still the same.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any, Literal, NamedTuple

import msgspec

from ultra_asgi.definition.files import read_text
from ultra_asgi.definition.files.reader import is_json
from ultra_asgi.definition.model import Place
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.expressions import Path, path_text
from ultra_asgi.studio.rewriting import Rewriter


class Row(msgspec.Struct):
    """One expression. `place` is where it lies under `map`; `path` is `target` in its usual spelling."""

    place: Place
    target: str
    path: str
    expression: str


class Change(msgspec.Struct, forbid_unknown_fields=True):
    """With no `place` it adds a row, and with no `expression` it removes one."""

    step: str
    target: str
    expression: str | None = None
    place: tuple[str | int, ...] = ()
    was: str | None = None


class _Edit(NamedTuple):
    method: Literal["set", "remove", "rename", "add"]
    place: Place
    arguments: tuple[Any, ...] = ()


def rows_of(mapping: Mapping[str, Any]) -> list[Row]:
    return [row for target, value in mapping.items() for row in _rows((target,), value)]


def _rows(place: Place, value: Any) -> Iterator[Row]:
    if value and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _rows((*place, key), member)
    else:
        path = path_text((*Path(str(place[0])).keys, *place[1:]))
        expression = value.strip() if isinstance(value, str) else json.dumps(value, default=str)
        yield Row(place, path if place[1:] else str(place[0]), path, expression)


def setting_of(expression: str) -> Any:
    """Give what the file should hold: a number, true, false or null as itself, and any other expression as text."""
    text = expression.strip()
    try:
        value = msgspec.json.decode(text, type=int | float | bool | None)
    except (msgspec.DecodeError, UnicodeError):
        return text
    return value if json.dumps(value) == text else text


def drafted(data: Mapping[str, Any], changes: Sequence[Change]) -> Mapping[str, Any]:
    """Copy a pipeline's data, with the changes made."""
    return _planned(data, changes)[0]


def rewritten(content: bytes, name: str, changes: Sequence[Change]) -> bytes:
    """Make the changes in a file's bytes, and check by reading them again that nothing else has changed."""
    rewriter = Rewriter(content, is_json(name))
    before = read_text(rewriter.text, name)
    if before.mistakes:
        raise DefinitionError(*before.mistakes)
    expected, edits = _planned(before.data, changes)
    try:
        for edit in edits:
            getattr(rewriter, edit.method)(edit.place, *edit.arguments)
        after = read_text(rewriter.text, name)
        if not after.mistakes and _comparable(after.data) == _comparable(expected):
            return rewriter.data()
    except (KeyError, DefinitionError):
        pass
    cause = "this cannot be saved without changing other parts of the file, as happens with YAML anchors and aliases"
    raise HTTPError(422, f"{cause}; make the change in your editor")


def _planned(data: Mapping[str, Any], changes: Sequence[Change]) -> tuple[Mapping[str, Any], list[_Edit]]:
    data = deepcopy(data)
    edits = []
    for step in dict.fromkeys(change.step for change in changes):
        for edit in _edits(data, step, [change for change in changes if change.step == step]):
            _apply(data, edit)
            edits.append(edit)
    return data, edits


def _edits(data: Mapping[str, Any], step: str, changes: Sequence[Change]) -> Iterator[_Edit]:
    """Each edit must be applied to `data` before the next is asked for. Names are freed before they are taken."""
    steps = data.get("steps") if isinstance(data, Mapping) else None
    given = steps.get(step) if isinstance(steps, Mapping) else None
    if not isinstance(given, Mapping) or given.get("kind") != "mapper":
        raise HTTPError(409, f'the file no longer has a mapper "{step}"')
    base = ("steps", step, *(["settings"] if isinstance(given.get("settings"), dict) else []), "map")
    if "map" not in _at(data, base[:-1]):
        yield _Edit("add", base[:-1], ("map", {}))
    if not isinstance(_at(data, base), dict):
        raise HTTPError(409, f"the `map` of {step} is no longer an object")
    rows = {row.place: row for row in rows_of(_at(data, base))}
    renames: list[tuple[Place, str]] = []
    additions: list[tuple[str, Any]] = []
    for change in changes:
        row = rows.pop(change.place, None)
        if change.place and (row is None or row.expression != change.was):
            raise HTTPError(409, f"{change.target} of {step} was changed in the file meanwhile")
        target, value = change.target.strip(), setting_of(change.expression or "")
        name = None if row is None else _new_name(row, target)
        if row and (change.expression is None or name is None):
            if isinstance(row.place[-1], int):
                raise HTTPError(422, f"{row.target} is an item of a list; move or remove it in your editor")
            yield _Edit("remove", (*base, *row.place))
        if change.expression is None:
            continue
        if row is None or name is None:
            additions.append((target, value))
            continue
        if change.expression.strip() != row.expression:
            yield _Edit("set", (*base, *row.place), (value,))
        if name != row.place[-1]:
            renames.append(((*base, *row.place), str(name)))
    for place, new in renames:
        _check_free(data, place[:-1], new)
        yield _Edit("rename", place, (new,))
    for new, value in additions:
        _check_free(data, base, new)
        yield _Edit("add", base, (new, value))


def _new_name(row: Row, target: str) -> str | int | None:
    """Give the row's key for `target`, or `None` if that lies outside the object that holds the row."""
    if target == row.target:
        return row.place[-1]
    if not row.place[1:]:
        return target
    old, new = Path(row.path).keys, Path(target).keys
    return new[-1] if new and old[:-1] == new[:-1] and isinstance(new[-1], str) and isinstance(old[-1], str) else None


def _check_free(data: Mapping[str, Any], mapping: Place, name: str) -> None:
    if name in _at(data, mapping):
        raise HTTPError(409, f"{name} of {mapping[1]} is mapped already")


def _apply(data: Mapping[str, Any], edit: _Edit) -> None:
    parent, key = _at(data, edit.place[:-1]), edit.place[-1]
    match edit.method:
        case "set":
            parent[key] = edit.arguments[0]
        case "remove":
            del parent[key]
        case "add":
            parent[key].update([deepcopy(edit.arguments)])
        case "rename":
            members = [(edit.arguments[0] if name == key else name, value) for name, value in parent.items()]
            parent.clear()
            parent.update(members)


def _at(data: Any, place: Place) -> Any:
    return reduce(getitem, place, data)


def _comparable(value: Any) -> Any:
    """Tell 1 from true, and heed the order of keys. A block scalar may gain or lose its last line end."""
    if isinstance(value, dict):
        return [(name, _comparable(member)) for name, member in value.items()]
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return repr(value.rstrip("\n") if isinstance(value, str) else value)
