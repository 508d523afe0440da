"""Have pamqp read every property that RabbitMQ accepts.

pamqp raises for a short string or a header's name that is not UTF-8, and for a timestamp past the year 9999. That ends
the connection, the message returns to the head of its queue, and nothing behind it is ever delivered. pamqp has no
option for this, so its tables of decoders are changed. Whatever it could read before is read as before.
The test is `test_odd_messages_run_and_keep_their_bytes`.
"""

from collections.abc import Callable
from typing import Any

from pamqp import decode

Decoder = Callable[[bytes], tuple[int, Any]]
"""Gives the number of bytes that it has used, and their value."""


def _short_string(data: bytes) -> tuple[int, str]:
    end = 1 + data[0]
    return end, data[1:end].decode(errors="backslashreplace")


def _number(data: bytes) -> tuple[int, int]:
    return 8, int.from_bytes(data[:8])


def _table(data: bytes) -> tuple[int, dict[str, Any]]:
    offset, end = 4, 4 + int.from_bytes(data[:4])
    table: dict[str, Any] = {}
    try:
        while offset < end:
            name_size, name = _short_string(data[offset:])
            value_size, table[name] = decode.embedded_value(data[offset + name_size :])
            offset += name_size + value_size
    except (ValueError, RecursionError):
        table["ultra-headers"] = data[offset:end]
    return end, table


def _or_else(strict: Decoder, lenient: Decoder) -> Decoder:
    def read(data: bytes) -> tuple[int, Any]:
        try:
            return strict(data)
        except (ValueError, OverflowError, OSError, RecursionError):
            return lenient(data)

    return read


def read_leniently() -> None:
    decode.METHODS["shortstr"] = _or_else(decode.short_str, _short_string)
    decode.METHODS["timestamp"] = decode.TABLE_MAPPING[b"T"] = _or_else(decode.timestamp, _number)
    decode.METHODS["table"] = _or_else(decode.field_table, _table)
