"""Carry values to and from each type that PostgreSQL has.

A number, a boolean or a date has a type of its own, as a literal has. Text, lists and objects take the type that the
server expects in their place, and travel as text for the server to read. A column comes back as a plain value where
documents have one, and otherwise as the text that the server writes, which it also takes back.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from ultra_asgi.connectors.sql.values import Convert, json_text
from ultra_asgi.expressions import to_text
from ultra_asgi.jsonio import decimal_text

TEXT = {"text", "varchar", "bpchar", "name"}
BINARY = {"bool", "int4", "int8", "float8", "bytea"}
"""The types of values that asyncpg sends as they are."""

_OWN_TYPES: dict[type, str] = {
    bool: "bool",
    float: "float8",
    Decimal: "numeric",
    bytes: "bytea",
    bytearray: "bytea",
    UUID: "uuid",
    date: "date",
    timedelta: "interval",
}
_ONE_BYTE = 18
_NUMBERS = ["int4", "int8", "numeric", "float8"]


def _or_text(read: Convert) -> Convert:
    """Python has no `infinity`, no year before 1 and no `24:00`."""

    def decode(text: str) -> Any:
        try:
            return read(text)
        except ValueError:
            return text

    return decode


def _interval(parts: tuple[int, int, int]) -> str:
    """Write an interval as ISO 8601 does. A month is no number of days, so a `timedelta` cannot hold it."""
    months, days, microseconds = parts
    years, months = _divided(months, 12)
    hours, microseconds = _divided(microseconds, 3_600_000_000)
    minutes, microseconds = _divided(microseconds, 60_000_000)
    seconds = f"{microseconds / 1e6:f}".rstrip("0").rstrip(".") if microseconds else 0
    day = "".join(f"{amount}{unit}" for amount, unit in ((years, "Y"), (months, "M"), (days, "D")) if amount)
    clock = "".join(f"{amount}{unit}" for amount, unit in ((hours, "H"), (minutes, "M"), (seconds, "S")) if amount)
    return f"P{day}T{clock}" if clock else f"P{day or 'T0S'}"


def _divided(amount: int, unit: int) -> tuple[int, int]:
    """Divide toward zero, so that both parts keep the sign."""
    whole = abs(amount) // unit * (-1 if amount < 0 else 1)
    return whole, amount - whole * unit


_AS_WRITTEN = "inet cidr bit varbit point line lseg box path polygon circle tid pg_lsn txid_snapshot pg_snapshot"
DECODERS: dict[str, Convert] = {
    "json": msgspec.json.decode,
    "jsonb": msgspec.json.decode,
    "numeric": Decimal,
    "float4": float,  # In binary, 0.1 would arrive as 0.10000000149.
    "uuid": UUID,
    "date": _or_text(date.fromisoformat),
    "time": _or_text(time.fromisoformat),
    "timetz": _or_text(time.fromisoformat),
    "timestamp": _or_text(datetime.fromisoformat),
    "timestamptz": _or_text(datetime.fromisoformat),
    **dict.fromkeys([*_AS_WRITTEN.split(), "record"], str),
}
"""The types that travel as text in both directions."""


async def set_codecs(connection: Any) -> None:
    """Built-in types need no round trip for this."""
    for name, decode in DECODERS.items():
        await connection.set_type_codec(name, schema="pg_catalog", encoder=str, decoder=decode)
    await connection.set_type_codec("interval", schema="pg_catalog", encoder=tuple, decoder=_interval, format="tuple")
    connection.give_as_text(_ONE_BYTE, "char", "pg_catalog")  # By name, asyncpg would take it for `char(n)`.


def type_of(value: Any) -> str:
    """Give the type that a value has of its own, or "" for one that takes the type of its place."""
    kind = type(value)
    if kind is str or value is None:
        return ""
    if kind is int:
        if -(1 << 31) <= value < 1 << 31:
            return "int4"
        return "int8" if -(1 << 63) <= value < 1 << 63 else "numeric"
    if isinstance(value, datetime | time):
        name = "timestamp" if isinstance(value, datetime) else "time"
        return name if value.utcoffset() is None else f"{name}tz"
    if isinstance(value, list | tuple):
        members = {type_of(each).removesuffix("[]") for each in value if each is not None}
        if members and members.issubset(_NUMBERS):
            return f"{max(members, key=_NUMBERS.index)}[]"
        return f"{members.pop()}[]" if len(members) == 1 else "[]"
    return _OWN_TYPES.get(kind, "")


def encoder_for(name: str) -> Callable[[Any], str]:
    """Give the function that writes a value for the server to read as the type `name`."""
    if name in ("json", "jsonb"):
        return _as_json
    if name in ("json[]", "jsonb[]"):
        return lambda value: _array([json_text(each) for each in value]) if isinstance(value, list) else _as_text(value)
    if name.endswith("[]"):
        return lambda value: _array(value) if isinstance(value, list | tuple) else _as_text(value)
    return _as_text


def _as_json(value: Any) -> str:
    """Text is taken to be JSON already. `types: json` makes a JSON string of it."""
    return value if isinstance(value, str) else json_text(value)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict):
        return json_text(value)
    if isinstance(value, bytes | bytearray):
        return f"\\x{value.hex()}"
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    if isinstance(value, Decimal):
        return decimal_text(value)
    return to_text(value) if isinstance(value, bool | float) else str(value)


def _array(members: list[Any] | tuple[Any, ...]) -> str:
    return "{" + ",".join(map(_member, members)) + "}"


def _member(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list | tuple):
        return _array(value)
    return '"' + _as_text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
