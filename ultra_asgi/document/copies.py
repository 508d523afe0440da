"""Give a step a value of its own: a copy of a document, or a binary body that can be read again."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable, Collection
from copy import deepcopy
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from ultra_asgi._runtime.cancelling import cancel_from_anywhere
from ultra_asgi._runtime.spool import Spool
from ultra_asgi.document import Binary, copy_data

_IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes, date, datetime, Decimal, UUID})


def copy(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        result = value.copy()
        for key in value:
            if type(member := value[key]) not in _IMMUTABLE:
                result[key] = copy(member)
        return result
    if kind is list:
        for member in value:
            if type(member) not in _IMMUTABLE:
                return list(map(copy, value))
        return value.copy()
    if kind in _IMMUTABLE:
        return value
    if kind is Binary:
        return Binary(copy(value.header), spool(value).body)
    try:
        return deepcopy(value)
    except TypeError:  # A handle, such as a lock or a connection, can only be shared.
        return value


def copy_output(output: Any) -> Any:
    """Copy a document. A `Binary` has one reader, so it needs no spool."""
    return output if type(output) is Binary else copy(output)


def copier(fields: Collection[str] | None, objects: bool = True) -> Callable[[Any], Any]:
    """Give the function that copies for a step which sees only these root `fields`, where that is known.

    Without `objects`, it copies only plain data.
    """
    copy_value = copy if objects else copy_data
    if fields is None:
        return copy_value

    def copy_fields(value: Any) -> Any:
        if type(value) is not dict:
            return copy_value(value)
        result = {}
        for field in fields:
            if field in value:
                result[field] = member if type(member := value[field]) in _IMMUTABLE else copy_value(member)
        return result

    return copy_fields


def spool(binary: Binary) -> Binary:
    """Let any number of readers each read all of `binary`, which is still read from its source once."""
    if not isinstance(binary.body, bytes | str | list | tuple | _Replay):
        binary.body = _Replay(Binary({}, binary.body))
    return binary


class _Replay:
    def __init__(self, source: Binary) -> None:
        self._recording = _Recording(source)
        weakref.finalize(self, self._recording.stop)

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        position = 0
        while chunk := await self._recording.read(position):
            position += len(chunk)
            yield chunk


class _Recording:
    """Keeps what the fastest reader has asked for."""

    def __init__(self, source: Binary) -> None:
        self._chunks = aiter(source)
        self._spool = Spool()
        self._fetching: asyncio.Task[None] | None = None
        self._ended = False
        self._error: Exception | None = None

    async def read(self, position: int) -> bytes:
        while position >= self._spool.size and not self._ended:
            if self._fetching is None or self._fetching.done():
                # In a task of its own, so that one reader's timeout does not break the source for the others.
                self._fetching = asyncio.create_task(self._fetch())
            await asyncio.shield(self._fetching)
        if position >= self._spool.size and self._error is not None:
            raise self._error
        return self._spool.read(position)

    async def _fetch(self) -> None:
        try:
            self._spool.put(await anext(self._chunks))
        except StopAsyncIteration:
            self._ended = True
        except Exception as error:
            self._ended, self._error = True, error

    def stop(self) -> None:
        if self._fetching is not None:
            cancel_from_anywhere(self._fetching)
