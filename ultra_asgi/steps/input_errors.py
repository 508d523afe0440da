"""What the steps that check their input share: the 422 that names each problem, and the schema that they declare."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from ultra_asgi.errors import HTTPError
from ultra_asgi.expressions import Path, path_text

MAX_EXPLAINED = 10_000
"""A value with more members has only its first problem found, since each takes memory."""
MAX_PROBLEMS = 100
MAX_PROBLEM_LENGTH = 300

Problem = tuple[Sequence[Any], str]
_ABSENT = object()


def unprocessable(path: Path, problems: Iterable[Problem]) -> HTTPError:
    """Make the refusal. Each problem's keys start at `path`."""
    texts = [f"{path_text((*path.keys, *keys))}: {message}" for keys, message in islice(problems, MAX_PROBLEMS + 1)]
    texts[MAX_PROBLEMS:] = ["and more"] if len(texts) > MAX_PROBLEMS else []
    return HTTPError(422, "; ".join(text[:MAX_PROBLEM_LENGTH] for text in texts))


def required(path: Path) -> Callable[[Any], Any]:
    """Make the function that gives the value at `path`, and refuses a document that has none."""
    get = path.get

    def take(document: Any) -> Any:
        if (value := get(document, _ABSENT)) is _ABSENT:
            raise unprocessable(path, [((), "is missing")])
        return value

    return take


def schema_at(path: Path, schema: Mapping[str, Any]) -> dict[str, Any]:
    """Make the schema of a document that has `schema` at `path`."""
    shared = {name: schema[name] for name in ("$schema", "$defs", "definitions") if name in schema}
    outer = {name: value for name, value in schema.items() if name not in shared}
    for key in reversed(path.keys):
        if not isinstance(key, str):
            outer = {"type": "array", "contains" if isinstance(key, int) else "items": outer}
        else:
            outer = {"type": "object", "properties": {key: outer}, "required": [key]}
    return outer | shared
