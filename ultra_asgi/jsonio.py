"""JSON as every part of the package reads and writes it."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from ultra_asgi._runtime.collector import is_deeper_than, without_collecting
from ultra_asgi.errors import HTTPError

MAX_DEPTH = 256
MAX_ZEROS = 400  # Enough for every float. Without a limit, the text 1e999999999 would take a gigabyte.
_PAUSE_COLLECTOR_ABOVE = 1 << 16
_HALF_A_PAIR = re.compile(rb'\\u[dD][89abAB][0-9a-fA-F]{2}[^\\]{0,4}"[^"]{0,4}\Z')
TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} levels deep"


def decimal_text(number: Decimal) -> str:
    """Write a decimal in plain digits, with its trailing zeros. One that needs too many zeros keeps its exponent."""
    if not number:
        number = number.copy_abs()  # There is no negative zero.
    if not -MAX_ZEROS <= number.adjusted() <= MAX_ZEROS:
        return Decimal.__str__(number).upper()
    return Decimal.__format__(number, "f")


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Decimal):
        return decimal_text(value)
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


_encoder = msgspec.json.Encoder(enc_hook=_to_builtin, decimal_format=decimal_text)
_decode = msgspec.json.Decoder().decode
encode = _encoder.encode
encode_lines = _encoder.encode_lines


def decode(data: bytes) -> Any:
    """Parse JSON that came from outside. What is wrong with it is a 400 that names the cause."""
    try:
        return _decode(data) if len(data) <= 2 * MAX_DEPTH else _decode_long(data)
    except RecursionError:
        raise HTTPError(400, TOO_DEEP) from None
    except UnicodeDecodeError:
        raise HTTPError(400, "malformed JSON: the text is not UTF-8") from None
    except (msgspec.DecodeError, ValueError) as error:
        if data.startswith(BOM_UTF8) and not data.startswith(BOM_UTF8, 3):
            return decode(data[3:])
        if "truncated" in str(error) and _HALF_A_PAIR.search(data):  # msgspec looks for the other half past the end.
            raise HTTPError(400, "malformed JSON: an escape is a lone surrogate") from None
        raise HTTPError(400, f"malformed JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def parsed_size(data: bytes) -> int:
    """Estimate from above the bytes that `decode(data)` takes at its peak, by counting punctuation.

    Punctuation inside text counts too, and so does each use of a name that the parser shares. So the estimate is two to
    four times too high for ordinary records.
    """
    objects = data.count(b"{")
    size = 72 * objects + (120 * (objects - data.count(b"{}")) if objects else 0)
    size += 128 * data.count(b"[") + 56 * data.count(b",") + 64 * data.count(b":") + 40 * data.count(b'"')
    # One wide character makes all of its text take four bytes for each, and escapes are undone in a buffer.
    width = 2 if data.isascii() and b"\\" not in data else 8
    return 2048 + min(size + width * len(data), 64 * len(data))


def _decode_long(data: bytes) -> Any:
    value = without_collecting(_decode, data) if len(data) > _PAUSE_COLLECTOR_ABOVE else _decode(data)
    if is_deeper_than(value, MAX_DEPTH):
        raise HTTPError(400, TOO_DEEP)
    return value
