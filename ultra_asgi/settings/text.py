"""Read a value that comes as text: from the environment, a query or a command line."""

from typing import Any

import msgspec

from ultra_asgi import jsonio
from ultra_asgi.errors import HTTPError

_WANTED = {bool: "true or false", int: "an integer", float: "a number", list: "a JSON list", dict: "a JSON object"}


def from_text(text: str, kind: Any) -> Any:
    """Give `text` as a `kind`, or raise a `ValueError` that names what was wanted."""
    if kind in (str, type(None)):
        return text
    try:
        # JSON reads the text, so "nan" and "1_0" are not numbers.
        value = jsonio.decode((text.lower() if kind is bool else text).encode(errors="surrogateescape"))
        return msgspec.convert(value, kind, strict=kind is not bool)
    except (HTTPError, msgspec.ValidationError):
        raise ValueError(_WANTED.get(kind, "a number" if kind == int | float else "JSON")) from None


def like_default(text: str, default: Any) -> Any:
    """Give `text` as the type of a param's `default`. A whole number there does not rule out a fraction."""
    if isinstance(default, str):
        return text
    return from_text(text, int | float if type(default) is int else type(default))


def spelled_value(text: str) -> Any:
    """Give the value that `text` spells in JSON, or else the text."""
    try:
        return from_text(text, Any)
    except ValueError:
        return text
