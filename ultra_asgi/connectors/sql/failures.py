"""Turn a database's error into one that is the same on every database, and that quotes no row.

Servers quote values in their messages, so no driver's exception is ever raised or chained. A `Failure` takes its place.
"""

import re
from typing import NamedTuple

from ultra_asgi.errors import CallError

UNIQUE, FOREIGN_KEY, NOT_NULL, CHECK = "23505", "23503", "23502", "23514"
LOST, UNREACHABLE, DEADLOCK, LOCKED, READ_ONLY = "08006", "08001", "40P01", "55P03", "25006"
ROLLED_BACK, RAISED, UNKNOWN = "40000", "P0001", "HY000"

_VIOLATIONS = {UNIQUE: "unique", FOREIGN_KEY: "foreign key", NOT_NULL: "not-null", CHECK: "check"}
# Connections, rollbacks, lack of resources, locks, and an operator's or a timeout's doing.
_TRANSIENT = ("08", "40", "53", "55P03", "55006", "57")
# What keeps a connection from opening for a while: the network, no room, or a server that starts or stops.
_AWAY = ("08", "53", "57P")
# A value does not fit its place: too long, too large, no date, a NUL, or not of the type. `types` gives 422 too.
_BAD_VALUES = {"22001", "22003", "22007", "22008", "22021", "22P02", "22P05"}
_QUOTED = re.compile(r"""(?<!\w)(["'`])(?:(.*?)\1(?!\w))?""", re.DOTALL)
_PLAIN_WORDS = re.compile(r"[A-Za-z ,/_-]*")


class Failure(NamedTuple):
    message: str
    """Holds no value of any row."""
    state: str
    """The SQLSTATE, as PostgreSQL would give it."""
    constraint: str | None = None
    is_lost: bool = False
    """Whether the connection is of no more use."""
    reason: str | None = None
    """What a trigger or a function raised. It may hold values, so only an error route gets it."""
    is_connecting: bool = False
    """Whether it came before any statement was sent."""

    def as_error(self, is_committing: bool = False) -> CallError:
        message = self.message
        if self.state in _VIOLATIONS:
            named = f' "{self.constraint}"' if self.constraint else ""
            message = f"the {_VIOLATIONS[self.state]} constraint{named} is violated"
        is_in_doubt = is_committing and (self.is_lost or self.state == "40003")
        if is_in_doubt:
            message += "; it is not known whether the commit took effect"
        fields: dict[str, object] = {"sql": {"state": self.state, "constraint": self.constraint}}
        if self.reason is not None:
            fields["reason"] = self.reason
        status, detail = 500, "the task failed; its log has the cause"
        if self.state == UNIQUE:
            status, detail = 409, "this already exists"
        elif self.state in _BAD_VALUES:
            status, detail = 422, "a value is not one that the database can hold"
        return CallError(
            f"{message} (SQLSTATE {self.state})",
            status,
            detail,
            fields=fields,
            is_transient=self.is_lost or self.state.startswith(_TRANSIENT),
            is_away=self.state == UNREACHABLE or (self.is_connecting and self.state.startswith(_AWAY)),
            may_repeat=not is_in_doubt,
        )


def cannot_connect(message: str, state: str) -> Failure:
    return Failure(f"cannot connect to the database: {message}", state, is_connecting=True)


def up_to_values(message: str, sql: str) -> str:
    """Cut a message short at the first thing that it quotes which the author did not write in `sql`."""
    for quoted in _QUOTED.finditer(message):
        if not quoted[2] or quoted[2].lower() not in sql.lower():
            return f"{message[: quoted.start()]}..."
    return message


def opening_words(message: str) -> str:
    """Cut short a message that may hold a value without quotes."""
    words = _PLAIN_WORDS.match(message)
    return message if words is None or words[0] == message else f"{words[0].rstrip()} ..."
