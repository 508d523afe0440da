"""Read a param that comes as text, from a query or a command line."""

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
