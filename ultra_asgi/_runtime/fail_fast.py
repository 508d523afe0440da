"""Make pydantic stop at the first bad item of each collection, which only a model's own author can ask it to.

Gain: a list of three million wrong items is refused with one error, where all of them take gigabytes.
"""

from typing import Any

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
_NOT_SCHEMAS = ("default", "metadata", "serialization", "expected", "members", "custom_error_context")


def failing_fast(adapter: Any) -> Any:
    """Give a validator that accepts what the `TypeAdapter` does. With a pydantic too old for that, give the adapter."""
    from pydantic_core import SchemaError, SchemaValidator

    try:
        # Left to itself, it would use each model's own validator in place of the changed schema.
        return SchemaValidator(_marked(adapter.core_schema), _use_prebuilt=False)
    except (TypeError, SchemaError):
        return adapter


def _marked(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_marked, schema))
    if type(schema) is not dict:
        return schema
    is_schema = isinstance(schema.get("type"), str)  # Otherwise it holds fields, which may have any names.
    marked = {name: part if is_schema and name in _NOT_SCHEMAS else _marked(part) for name, part in schema.items()}
    if is_schema and schema["type"] in _COLLECTIONS:
        marked["fail_fast"] = True
    return marked
