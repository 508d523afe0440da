"""The expression language: a subset of JavaScript, compiled to Python. The parser loads with the first expression."""

from ultra_asgi.expressions.expression import Expression
from ultra_asgi.expressions.limits import ExpressionError
from ultra_asgi.expressions.literals import quote
from ultra_asgi.expressions.operators import loose_equal
from ultra_asgi.expressions.paths import Path, path_text
from ultra_asgi.expressions.values import hash_key, sort_key, tidy, to_number, to_text, truthy, type_name

__all__ = [
    "Expression",
    "ExpressionError",
    "Path",
    "hash_key",
    "loose_equal",
    "path_text",
    "quote",
    "sort_key",
    "tidy",
    "to_number",
    "to_text",
    "truthy",
    "type_name",
]
