"""Methods of objects, and the functions that look into any document."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from ultra_asgi.errors import DefinitionError, needs_extra
from ultra_asgi.expressions.library.table import Callback, define
from ultra_asgi.expressions.limits import MAX_PATTERN, ExpressionError, check_length
from ultra_asgi.expressions.operators import ABSENT, find, spread_fields, spread_items
from ultra_asgi.expressions.paths import Path
from ultra_asgi.expressions.values import to_text, truthy, type_name

method = partial(define, "Object")
Fields = dict[str, Any]
_FILTER_VALUE = re.compile(r"""('[^']*'|"[^"]*")|(?<![\w.@$])value\b""")


@method("get", "({a: 1}).get('b', 0)", 0, fast={1: "{0}.get({1})", 2: "{0}.get({1}, {2})"})
def get(fields: Fields, name: str, default: Any = None) -> Any:
    return fields.get(name, default)


@method("getFirst", "({a: [1, 2]}).getFirst('a')", 1)
def get_first(fields: Fields, name: str, default: Any = None) -> Any:
    """Gives the field, or its first item if it is an array."""
    value = fields.get(name, default)
    return find(value, 0, default) if isinstance(value, list) else value


@method("hasOwnProperty", "({a: null}).hasOwnProperty('a')", True, fast={1: "{1} in {0}"})
def has_field(fields: Fields, name: str) -> bool:
    return name in fields


@method("hasPath", "({a: {b: 1}}).hasPath('a.b')", True)
def has_path(fields: Fields, path: str) -> bool:
    """Whether the field or path has a value other than null."""
    if path in fields:
        return fields[path] is not None
    return (found := _simple_path(path)) is not None and found.get(fields, None) is not None


@method("keys", "({a: 1}).keys()", ["a"])
@define("Global", "Object.keys", "Object.keys({a: 1})", ["a"])
def keys(fields: Any) -> list[Any]:
    return list(spread_fields(fields))


@method("values", "({a: 1}).values()", [1])
@define("Global", "Object.values", "Object.values({a: 1})", [1])
def values(fields: Any) -> list[Any]:
    return list(spread_fields(fields).values())


@method("entries", "({a: 1}).entries()", [["a", 1]])
@define("Global", "Object.entries", "Object.entries({a: 1})", [["a", 1]])
def entries(fields: Any) -> list[Any]:
    return [[name, value] for name, value in spread_fields(fields).items()]


@define("Global", "Object.fromEntries", "Object.fromEntries([['a', 1]])", {"a": 1})
def from_entries(pairs: Any) -> Fields:
    return {to_text(find(pair, 0)): find(pair, 1) for pair in spread_items(pairs)}


@define("Global", "Object.hasOwn", "Object.hasOwn({a: 1}, 'b')", False)
def has_own(fields: Any, name: str) -> bool:
    return find(fields, name, ABSENT) is not ABSENT


@define("Global", "Object.groupBy", "Object.groupBy([1, 2, 3], n => n % 2)", {"1": [1, 3], "0": [2]})
def group_by(items: Any, key: Callback) -> Fields:
    groups: Fields = {}
    for index, item in enumerate(spread_items(items)):
        groups.setdefault(to_text(key(item, index)), []).append(item)
    return groups


@method("extend", "({a: 1}).extend({b: 2}, [['c', 3]])", {"a": 1, "b": 2, "c": 3})
@define("Global", "Object.assign", "Object.assign({a: 1}, {b: 2})", {"a": 1, "b": 2})
def extend(fields: Any, *others: Any) -> Fields:
    """Gives a copy with the fields of `others`: objects, or arrays of objects or of pairs."""
    extended = {**spread_fields(fields)}
    for other in others:
        for each in other if isinstance(other, list) else [other]:
            if each is not None and not isinstance(each, Mapping | list):
                raise ExpressionError(f"an object cannot be extended with {type_name(each)}")
            extended.update(from_entries([each]) if isinstance(each, list) else each or {})
    return extended


@method("merge", "({a: {x: 1}}).merge({a: {y: 2}})", {"a": {"x": 1, "y": 2}})
def merge(fields: Fields, *others: Any) -> Fields:
    """Like `extend`, but merges nested objects and arrays too."""
    for other in others:
        fields = _merged(fields, spread_fields(other))
    return fields


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, Mapping):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return [_merged(find(old, index), value) for index, value in enumerate(new)] + old[len(new) :]
    return new


@method("filter", "({a: 1, b: null}).filter((value, key) => value != null)", {"a": 1})
def filter_fields(fields: Fields, test: Callback) -> Fields:
    return {name: value for name, value in fields.items() if truthy(test(value, name, fields))}


@method("mapKeys", "({a: 1}).mapKeys((value, key) => key.toUpperCase())", {"A": 1})
def map_keys(fields: Fields, callback: Callback) -> Fields:
    return {to_text(callback(value, name, fields)): value for name, value in fields.items()}


@method("mapValues", "({a: 1}).mapValues((value, key) => key + value)", {"a": "a1"})
def map_values(fields: Fields, callback: Callback) -> Fields:
    return {name: callback(value, name, fields) for name, value in fields.items()}


@define("Global", "jsonPath", "jsonPath({a: [{b: 1}, {b: 2}]}, '$.a[*].b')", [1, 2])
def json_path(value: Any, path: str) -> Any:
    """Gives one value for a plain path, and otherwise an array. Filters, slices and `..` need the `jsonpath` extra."""
    if (simple := _simple_path(path)) is not None:
        return simple.get(value, None)
    return compile_query(path).find(value).values()


def check_path(path: str) -> None:
    """Raise now what `jsonPath` would raise for this path."""
    if _simple_path(path) is None:
        compile_query(path)


def _simple_path(path: str) -> Path | None:
    check_length(len(path), MAX_PATTERN)
    return _cached_path(path)


@lru_cache(256)
def _cached_path(path: str) -> Path | None:
    try:
        return Path(path)
    except DefinitionError:
        return None


@lru_cache(256)
def compile_query(path: str) -> Any:
    with needs_extra("jsonpath"):
        from ultra_asgi.expressions.library.queries import compiled_query

    rest = _FILTER_VALUE.sub(lambda found: found[1] or "@", "." + path.strip().removeprefix("$"))
    return compiled_query("$" + (rest[1:] if rest[1:2] in (".", "[") else rest))
