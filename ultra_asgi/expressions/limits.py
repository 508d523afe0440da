"""How large an expression and its results may be, and the error of one that fails as it runs."""

from typing import Any

from ultra_asgi.errors import UltraError

MAX_SOURCE = 1 << 16
MAX_NESTING = 64
MAX_LENGTH = 1 << 25  # Twice the largest request body, so that one can be encoded or doubled.
MAX_MADE_BY_ARROWS = 1 << 27
UNCOUNTED_LENGTH = 256
MAX_RANGE = 1_000_000
MAX_WIDTH = 10_000
MAX_INTEGER_BITS = 14_000  # Just under the 4,300 digits that Python converts to text.
MAX_DECIMAL_DIGITS = 1000
MAX_DECIMAL_EXPONENT = 9999
DECIMAL_DIGITS = 28  # For a result that has no end, such as a third.
MAX_PATTERN = 4096
MAX_REPEATS = 10_000


class ExpressionError(UltraError):
    """An expression failed on a document. The message shows paths and field names, never values.

    Where the `document` itself lacks a field, rather than a value inside it, `missing_field` names that. It is no
    subclass that says so, since error routes test the name of the class, as `$type`.
    """

    def __init__(self, message: str, missing_field: str | None = None, document: Any = None) -> None:
        super().__init__(message)
        self.missing_field = missing_field
        self.document = document


def check_length(length: float, limit: int = MAX_LENGTH) -> None:
    if length > limit:
        raise ExpressionError(f"the result would be longer than the limit of {limit:,}")


def count_size(total: list[int], made: Any) -> Any:
    """Add what an arrow `made` to the evaluation's `total`, since many items could each reach the limit of one."""
    if type(made) in (str, list) and len(made) > UNCOUNTED_LENGTH:
        total[0] += len(made)
        if total[0] > MAX_MADE_BY_ARROWS:
            raise ExpressionError(f"the arrows have made more than the limit of {MAX_MADE_BY_ARROWS:,} characters")
    return made


def check_bits(bits: float) -> None:
    if bits > MAX_INTEGER_BITS:
        raise ExpressionError(f"the result would be an integer larger than the limit of {MAX_INTEGER_BITS:,} bits")


def regex_seconds(text: str) -> float:
    """Give the time that one search or replacement in `text` may take."""
    return 0.1 + 5e-7 * len(text)
