"""What asyncpg offers only under private names. tests/connectors/sql/test_postgres.py covers it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import asyncpg  # type: ignore[import-untyped]

_WITHOUT_A_PLAIN_VALUE = (b"r", b"m", b"c")  # Ranges, multiranges and composites, in `pg_type.typtype`.


class TextualConnection(asyncpg.Connection):  # type: ignore[misc]
    """Gives ranges and composites as the server writes them, which `set_type_codec` refuses to do.

    asyncpg's own objects for them are no documents, and it cannot read one at all whose parts have a codec for text.
    """

    _textual: frozenset[int] = frozenset()

    def give_as_text(self, oid: int, name: str, schema: str) -> None:
        self._textual |= {oid}
        self._protocol.get_settings().add_python_codec(oid, name, schema, [], "scalar", str, str, "text")

    async def _introspect_types(self, typeoids: Any, timeout: float | None) -> Any:
        types, statement = await super()._introspect_types(typeoids, timeout)
        for each in types:
            if each["kind"] in _WITHOUT_A_PLAIN_VALUE and each["oid"] not in self._textual:
                self.give_as_text(each["oid"], each["name"], each["ns"])
        return types, statement


def execute(prepared: Any, arguments: Sequence[Any], limit: int) -> Awaitable[tuple[list[Any], bytes | None, bool]]:
    """Run a prepared statement, and give at most `limit` records, its status, and whether it ran to the end.

    The public methods take all rows or one. This also saves three coroutines for each call.
    """
    result: Awaitable[Any] = prepared._connection._protocol.bind_execute(
        prepared._state, arguments, "", limit, True, None
    )
    return result


async def fetch_in_pieces(
    prepared: Any, arguments: Sequence[Any], wanted: Callable[[], int]
) -> AsyncIterator[list[Any]]:
    """Give all the records, `wanted()` at a time. The public cursor knows only transactions that asyncpg has begun."""
    protocol, state = prepared._connection._protocol, prepared._state
    records, _, is_complete = await protocol.bind_execute(state, arguments, "", wanted(), True, None)
    while records:
        yield records
        if is_complete:
            return
        records, _, is_complete = await protocol.execute(state, "", wanted(), True, None)
