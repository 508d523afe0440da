"""Work out how to send a statement to PostgreSQL, for values of certain types, by asking the server to describe it."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from asyncpg import IndeterminateDatatypeError, PostgresError  # type: ignore[import-untyped]
from asyncpg.types import Type  # type: ignore[import-untyped]

from ultra_asgi.connectors.sql.driver import Statement, Values
from ultra_asgi.connectors.sql.postgres_types import BINARY, DECODERS, TEXT, encoder_for
from ultra_asgi.connectors.sql.values import Convert

Describe = Callable[[str], Awaitable[Sequence[Type]]]
"""Gives the types that the server expects for the parameters of some SQL."""

TYPES_SECONDS = 1.0
"""How long the server's word on a type holds. It would not tell us that an integer column has become one of text."""

# No such function or operator, more than one, and a type that does not fit or cannot be cast.
_WRONG_TYPES = {"42883", "42725", "42804", "42846", "42P08", "42P18"}


class Plan(NamedTuple):
    sql: str
    encoders: list[tuple[str, Convert | None]]
    """For each of `$1`, `$2` and so on: the parameter's name, and what turns its value into the argument."""
    expires: float

    def arguments(self, values: Values) -> list[Any]:
        return [
            value if (value := values[name]) is None or encode is None else encode(value)
            for name, encode in self.encoders
        ]


class _Slot(NamedTuple):
    """One of `$1`, `$2` and so on. A name keeps one, since GROUP BY must repeat an expression exactly."""

    name: str
    is_members: bool
    is_null_test: bool
    place: int = 0
    """Tells the uses of a name apart, where they need different types."""


async def make_plan(statement: Statement, own_types: Mapping[str, str], frame: str, describe: Describe) -> Plan:
    """`own_types` has the `type_of` each value, and `frame` is SQL with `{}` where the statement goes."""
    uses = [_Slot(each.name, bool(each.members), each.is_null_test) for each in statement.parameters]
    try:
        return await _plan(statement, uses, own_types, frame, describe)
    except PostgresError as error:
        if error.sqlstate not in _WRONG_TYPES or len(set(uses)) == len(uses):
            raise
    apart = [slot._replace(place=place) for place, slot in enumerate(uses)]
    return await _plan(statement, apart, own_types, frame, describe)


async def _plan(
    statement: Statement, uses: list[_Slot], own_types: Mapping[str, str], frame: str, describe: Describe
) -> Plan:
    slots = list(dict.fromkeys(uses))

    def written(casts: Sequence[str]) -> str:
        markers = []
        for parameter, slot in zip(statement.parameters, uses, strict=True):
            number = slots.index(slot)
            marker = f"(${number + 1}::{casts[number]})" if casts[number] else f"${number + 1}"
            markers.append(
                {"": f" {marker} ", "IN": f" = ANY({marker})", "NOT IN": f" <> ALL({marker})"}[parameter.members]
            )
        return frame.format(statement.written(markers))

    casts, expected = await _accepted(_choices(slots, own_types), written, describe)
    encoders: list[tuple[str, Convert | None]] = []
    expires = inf
    for number, (slot, kind) in enumerate(zip(slots, expected, strict=True)):
        encode: Convert | None = encoder_for(kind.name)
        if slot.is_null_test:
            encode = _present
        elif casts[number] in BINARY:
            encode = None
        elif kind.schema == "pg_catalog" and kind.name in TEXT:
            casts[number] = _quoted(kind)  # So the server says it, if the column is no longer one of text.
        else:
            if not casts[number]:
                expires = monotonic() + TYPES_SECONDS
            is_read_from_text = kind.schema == "pg_catalog" and kind.name in DECODERS
            casts[number] = _quoted(kind) if is_read_from_text else f"text::{_quoted(kind)}"
        encoders.append((slot.name, encode))
    return Plan(written(casts), encoders, expires)


def _choices(slots: Sequence[_Slot], own_types: Mapping[str, str]) -> list[list[str]]:
    """List the casts to try: each value's own type; that of lists too, as `unnest` needs; and none, as JSON needs."""
    usual, with_lists, none = [], [], []
    for slot in slots:
        own = "bool" if slot.is_null_test else own_types[slot.name]
        is_open_list = own == "[]" or (own.endswith("[]") and not slot.is_members)
        usual.append("" if is_open_list else own)
        with_lists.append("text[]" if own == "[]" else own)
        none.append("bool" if slot.is_null_test else "")
    choices = [usual, with_lists, none]
    return [casts for number, casts in enumerate(choices) if casts not in choices[:number]]


async def _accepted(
    choices: list[list[str]], written: Callable[[Sequence[str]], str], describe: Describe
) -> tuple[list[str], Sequence[Type]]:
    """Give the first choice that the server accepts, and the types that it then expects."""
    errors = []
    for casts in choices:
        while True:
            try:
                return casts, await describe(written(casts)) if casts else ()
            except PostgresError as error:
                if error.sqlstate not in _WRONG_TYPES:
                    raise
                errors.append(error)
                # Where any type would do, as in `concat(:a)`, the server names the parameter.
                named = re.search(r"\$(\d+)", str(error)) if isinstance(error, IndeterminateDatatypeError) else None
                if named is None or int(named[1]) > len(casts) or casts[int(named[1]) - 1]:
                    break
                errors.pop()
                casts[int(named[1]) - 1] = "text"
    raise errors[0]


def _present(value: Any) -> bool:
    return True


def _quoted(kind: Type) -> str:
    """In quotes, `bit` and `char` do not mean a length of one."""
    schema, name = (part.replace('"', '""') for part in (kind.schema, kind.name.removesuffix("[]")))
    return f'"{schema}"."{name}"[]' if kind.name.endswith("[]") else f'"{schema}"."{name}"'
