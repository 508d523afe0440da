"""The actions that take the place of a step that is skipped, or whose `sample` stands in for it."""

from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace
from typing import Any

from ultra_asgi.document import Binary, Document
from ultra_asgi.document.copies import copy
from ultra_asgi.jsonio import encode
from ultra_asgi.steps.contract import Action, Gatherer
from ultra_asgi.steps.contract.action import OTHERWISE


def silent(action: Action) -> Action:
    """Make an action of the same shape that gives nothing. Its stream does not even begin."""
    if action.shape == "gather":
        return replace(action, call=lambda *_: _Giving([]), stops=False)
    if action.shape in ("many", "batches"):
        return replace(action, call=lambda *_: None, shape="batches", mode="async")
    return replace(action, call=lambda *_: None, mode="inline")


def giving(action: Action, sample: Any) -> Action:
    """Make an action of the same shape that gives `sample`. For a stream, a list is its documents."""
    is_stream = action.shape in ("many", "batches") or (action.shape == "gather" and action.gathers != "one")
    values = sample if is_stream and action.gives != "binary" and isinstance(sample, list) else [sample]

    def outputs() -> list[Any]:
        return [_as_binary(value) if action.gives == "binary" else copy(value) for value in values]

    async def stream(*_: Any) -> AsyncGenerator[list[Any], None]:
        yield outputs()

    if action.shape == "gather":
        chunks = action.gives == "binary"
        return replace(action, call=lambda *_: _Giving([_as_binary(sample).body] if chunks else outputs()), stops=False)
    if action.shape == "route":
        names = sample if isinstance(sample, list) else [sample]
        return replace(action, call=lambda *_: [name for name in names if name != OTHERWISE], mode="inline")
    if is_stream:
        return replace(action, call=stream, shape="batches", mode="async")
    return replace(action, call=lambda *_: outputs()[0], mode="inline")


def _as_binary(value: Any) -> Binary:
    if isinstance(value, Binary):
        return copy(value)  # type: ignore[no-any-return]
    if isinstance(value, str | bytes):
        return Binary({}, value.encode() if isinstance(value, str) else value)
    return Binary({"content-type": "application/json"}, encode(value))


class _Giving(Gatherer):
    def __init__(self, outputs: list[Any]) -> None:
        self._outputs = outputs

    def add(self, documents: list[Document], source: str) -> Iterable[Any]:
        return ()

    def finish(self) -> Iterable[Any]:
        return self._outputs
