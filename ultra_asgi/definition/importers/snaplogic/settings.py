"""Take a snap's settings one by one, so that whatever is left over is known to have been left out."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from ultra_asgi.definition.importers.snaplogic.export import Code, Export, Snap
from ultra_asgi.definition.importers.snaplogic.parts import Untranslatable
from ultra_asgi.definition.importers.snaplogic.properties import without_properties
from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions import Expression, Path, path_text, quote, to_text
from ultra_asgi.expressions.limits import ExpressionError

T = TypeVar("T")

# `language` is Script's. Real exports have it on other snaps too.
_ONLY_FOR_THE_DESIGNER = "execution_mode|executable_during_suggest|executeDuringPreview|language"
_JSON_PATH_CALL = re.compile(r"""jsonPath\(\s*\$\s*,\s*(["'])(.*)\1\s*\)""", re.DOTALL)


class Settings:
    """The settings of a snap, or of a group or a row among them. A name is a pattern, in any letter case."""

    def __init__(self, export: Export, snap: Snap, values: Mapping[str, Any] | None = None) -> None:
        self.export = export
        self.snap = snap
        self._left = dict(snap.settings if values is None else values)
        self._parts: list[Settings] = []
        self.expressions: list[Expression] = []
        """Those that have been checked so far, here and in its groups and rows."""
        self.ignore(_ONLY_FOR_THE_DESIGNER)

    def take(self, name: str) -> Any:
        key = next(self._keys(name), None)
        return None if key is None else self._left.pop(key)

    def ignore(self, names: str) -> None:
        """Pass over settings that cannot change the result."""
        for key in list(self._keys(names)):
            del self._left[key]

    def check_all_taken(self) -> None:
        if left := list(self._untaken()):
            raise Untranslatable(f"there is no equal of its setting{'s' * (len(left) > 1)} {', '.join(left)}")

    def constant(self, name: str) -> Any:
        """Take a value that must be known at load."""
        value = self.take(name)
        if not isinstance(value, Code):
            return value
        expression = Expression(self.checked(value.source))
        if not expression.is_constant:
            raise Untranslatable(f"`{value.source}` stands where a fixed value is needed")
        try:
            return expression.evaluate({}, {})
        except ExpressionError as error:
            raise Untranslatable(str(error)) from None

    def text(self, name: str, default: str = "") -> str:
        value = self.constant(name)
        return default if value is None else to_text(value)

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, {"true": True, "false": False}, default)

    def number(self, name: str, default: int = 0) -> int:
        text = self.text(name).strip() or str(default)
        return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else _unknown(name, text)

    def choice(self, name: str, choices: Mapping[str, T], default: T) -> T:
        """`choices` are spelled in lower case, with nothing between their words."""
        text = self.text(name)
        word = re.sub(r"[\W_]", "", text).lower()
        return choices[word] if word in choices else _unknown(name, text) if text else default

    def count(self, name: str, default: int) -> int | str:
        """Take a whole number, which may be an expression of params."""
        key = next(self._keys(name), "")
        if isinstance(value := self._left.get(key), Code) and not value.source.isdigit():
            return str(self.expression(name))
        return self.number(name, default)

    def expression(self, name: str) -> Any:
        """Take a value as our expressions write it: text gets quotes, unless it is an expression already."""
        value = self.take(name)
        return self.checked(value.source) if isinstance(value, Code) else literal(plain(value))

    def code(self, name: str) -> str:
        """Take an expression that is one whatever its switch says."""
        source = self.source(name)
        return source and self.checked(source)

    def source(self, name: str) -> str:
        value = self.take(name)
        return value.source if isinstance(value, Code) else "" if value is None else to_text(value).strip()

    def path(self, name: str) -> str:
        source = self.source(name)
        return source and as_path(source)

    def group(self, name: str) -> "Settings":
        return self._part(name, self.take(name) or {})

    def rows(self, name: str) -> list["Settings"]:
        """Take a table, less the blank rows that the designer leaves in it."""
        rows = self.take(name) or []
        return [self._part(name, row) for row in (rows if type(rows) is list else [None]) if not _is_blank_row(row)]

    def checked(self, source: str) -> str:
        """Replace the properties of `pipe` and `snap`, and make sure that the expression compiles."""
        source = without_properties(source, self.export, self.snap)
        try:
            self.expressions.append(Expression(source))
        except DefinitionError as error:
            raise Untranslatable(error.mistakes[0].message) from None
        return source

    def _keys(self, name: str) -> Iterator[str]:
        return (key for key in self._left if re.fullmatch(name, key, re.IGNORECASE))

    def _part(self, name: str, values: Any) -> "Settings":
        if not isinstance(values, dict):
            raise Untranslatable(f"its setting {_first(name)} has a shape that is not known")
        self._parts.append(part := Settings(self.export, self.snap, values))
        part.expressions = self.expressions
        return part

    def _untaken(self) -> Iterator[str]:
        yield from (key for key, value in self._left.items() if not is_unset(value))
        for part in self._parts:
            yield from part._untaken()


def _unknown(name: str, value: str) -> NoReturn:
    raise Untranslatable(f'there is no equal of "{value[:100]}" for its setting {_first(name)}')


def _first(name: str) -> str:
    return name.partition("|")[0]


def _is_blank_row(row: Any) -> bool:
    return isinstance(row, dict) and all(value is None or value == "" for value in row.values())


def is_unset(value: Any) -> bool:
    if type(value) in (dict, list):
        return all(map(is_unset, value.values() if isinstance(value, dict) else value))
    return not value


def plain(value: Any) -> Any:
    """Give settings as JSON data, with each expression as `{"expression": source}`."""
    if isinstance(value, Code):
        return {"expression": value.source}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def literal(value: Any) -> Any:
    """Write data as a setting that holds expressions."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(literal, value))
    return quote(value) if isinstance(value, str) else value


def as_path(source: str) -> str:
    """Write one of SnapLogic's paths so that it is both a path and an expression here."""
    if call := _JSON_PATH_CALL.fullmatch(source):
        source = call[2].replace(f"\\{call[1]}", call[1])
    try:
        return path_text(Path(source).keys)
    except DefinitionError:
        if re.search(r"[.\[\]]", source):
            raise Untranslatable(f"the path {source[:100]} has a filter, a slice or a computed part") from None
        return path_text([source.removeprefix("$")])
