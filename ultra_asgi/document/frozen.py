"""Freeze what a step gives into bytes that thaw to the same value, in any process.

Only listed types of plain data pass in either direction, so a stored value can never call code.
"""

import collections
import datetime
import decimal
import fractions
import io
import pathlib
import pickle
import uuid
import zoneinfo
from typing import Any

from ultra_asgi.document import Binary
from ultra_asgi.document.streams import Failed, Rows
from ultra_asgi.errors import HTTPError, PipelineError, root_cause


class Unstorable(Exception):
    """A value holds an object of the type that the message names."""


class Packed:
    """A document that is still frozen. The step that gets it thaws it only if it must run, which saves much time."""

    def __init__(self, batch: bytes) -> None:
        self.batch = batch


def freeze(value: Any) -> bytes:
    return _Freezer().frozen(value)


def outline(value: Any) -> tuple[bytes, bool]:
    """Freeze `[value]` without the bodies of its binaries, which stay unread. Also say whether it has any."""
    if type(value) is Packed:
        return value.batch, False
    outliner = _Outliner()
    return outliner.frozen([value]), outliner.has_binary


def as_plain(value: Any) -> bytes | None:
    """Give bytes to search or to hash, if `value` has only Python's basic types. It is far quicker than a walk."""
    try:
        return _Plain().frozen(value)
    except Unstorable:
        return None


def may_hold_binary(data: bytes) -> bool:
    return Binary.__module__.encode() in data


def thaw(data: bytes) -> Any:
    return _Thawer(io.BytesIO(data)).load()


def thaw_first(batch: bytes) -> Any:
    return thaw(batch)[0]


def unpacked(document: Any) -> Any:
    return thaw_first(document.batch) if type(document) is Packed else document


def _revived(name: str, message: str, response: tuple[Any, ...] | None) -> Exception:
    """Make an error that reads, routes and answers as the one that was frozen."""
    kind = type(name, (HTTPError if response else Exception,), {"__str__": lambda self: message})
    return kind(*response or ())  # type: ignore[no-any-return]


def _revived_run(message: str, answer: Any, cause: Exception) -> Exception:
    error = PipelineError(message, answer=answer)
    error.__cause__ = cause
    return error


_TYPES = (
    *(complex, range, list, dict, set, int, float, str),
    *(collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone, zoneinfo.ZoneInfo),
    *(decimal.Decimal, fractions.Fraction, uuid.UUID, type(pathlib.Path()), pathlib.PurePosixPath),
    *(Binary, Failed, Rows),
)
_BY_NAME: dict[tuple[str, str], Any] = {
    (each.__module__, each.__qualname__): each for each in (*_TYPES, _revived, _revived_run)
}
_KNOWN = frozenset(map(id, _BY_NAME.values()))


class _Freezer(pickle.Pickler):
    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, protocol=5)
        self.fast = True  # Without the memo, equal values give equal bytes, whatever they share.

    def frozen(self, value: Any) -> bytes:
        try:
            self.dump(value)
        except (ValueError, RecursionError):
            raise Unstorable("value that is nested too deeply") from None
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, PipelineError) and value.__cause__ is not None:
            return _revived_run, (str(value), value.answer, root_cause(value))
        if isinstance(value, Exception):
            response = (value.status, value.detail, dict(value.headers)) if isinstance(value, HTTPError) else None
            return _revived, (type(value).__name__, str(value), response)
        if type(value) is zoneinfo.ZoneInfo and value.key:
            return zoneinfo.ZoneInfo, (value.key,)
        if isinstance(value, datetime.tzinfo) and type(value) is not datetime.timezone:
            if (offset := value.utcoffset(None)) is None:
                raise Unstorable(type(value).__name__)
            return datetime.timezone, (offset,)
        if id(value) in _KNOWN or id(type(value)) in _KNOWN:
            return NotImplemented
        raise Unstorable(type(value).__name__)


class _Outliner(_Freezer):
    has_binary = False

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Binary:
            self.has_binary = True
            return Binary, (value.header,)
        return super().reducer_override(value)


class _Plain(_Freezer):
    def reducer_override(self, value: Any) -> Any:
        raise Unstorable(type(value).__name__)


class _Thawer(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _BY_NAME:
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return _BY_NAME[module, name]
