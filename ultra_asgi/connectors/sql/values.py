"""Carry values between documents and a database without changing them."""

from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import msgspec

from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import to_text
from ultra_asgi.redaction import to_json

TypeName = Literal["text", "integer", "number", "decimal", "boolean", "uuid", "date", "datetime", "time", "json"]
Convert = Callable[[Any], Any]

_PYTHON_TYPES: dict[TypeName, Any] = {
    "text": Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")],
    "integer": Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)],
    "number": float,
    "decimal": Decimal,
    "boolean": bool,
    "uuid": UUID,
    "date": date,
    "datetime": datetime,
    "time": time,
    "json": Any,
}


def json_schema(kind: TypeName | None) -> dict[str, Any]:
    return {} if kind is None else msgspec.json.schema(str if kind == "text" else _PYTHON_TYPES[kind])


def _convert(kind: TypeName, value: Any) -> Any:
    if kind == "text" and not isinstance(value, str | dict | list):
        value = to_text(value) if isinstance(value, bool | float | bytes) else str(value)
    converted = msgspec.convert(value, _PYTHON_TYPES[kind], strict=False)
    if isinstance(converted, Decimal | float) and not Decimal(converted).is_finite():
        raise ValueError("not a finite number")
    return converted


def _json_text(value: Any) -> str:
    return to_json(value).decode()


def parameter_converter(name: str, kind: TypeName | None, is_list: bool, is_sqlite: bool) -> Convert:
    """Make the function that turns a document's value into one that the driver takes."""

    def convert(value: Any) -> Any:
        if value is None:
            return None
        if kind == "json":
            return _json_text(value)
        if kind is not None:
            try:
                value = _convert(kind, value)
            except (msgspec.ValidationError, ValueError):
                raise HTTPError(422, f'"{name}" is not a valid {kind}') from None
        if type(value) is str or type(value) is int:
            return value
        if isinstance(value, dict):
            return _json_text(value)
        return _for_sqlite(value) if is_sqlite else value

    def convert_members(value: Any) -> list[Any]:
        return [convert(member) for member in (value if isinstance(value, list | tuple) else [value])]

    return convert_members if is_list else convert


def _for_sqlite(value: Any) -> Any:
    if isinstance(value, Decimal | UUID | date | time):
        return str(value)  # For a datetime, the form that SQLite's own functions give and compare.
    return _json_text(value) if isinstance(value, list | tuple) else value


def column_converter(name: str, kind: TypeName, is_sqlite: bool) -> Convert:
    """Make the function that gives a column's value its declared type."""

    def convert(value: Any) -> Any:
        try:
            if kind == "json":
                return msgspec.json.decode(value) if is_sqlite and isinstance(value, str) else value
            return None if value is None else _convert(kind, value)
        except (msgspec.MsgspecError, ValueError):
            raise ValueError(f'the column "{name}" holds a value that is not a valid {kind}') from None

    return convert
