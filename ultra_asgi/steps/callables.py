"""How a user's callable is called, as its signature says. A task and a step call it in the same way."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from ultra_asgi.document import Context
from ultra_asgi.errors import DefinitionError

Mode = Literal["inline", "thread", "async"]
"""`inline` is called where the caller is, `thread` may block, and `async` is awaited."""


class Function(NamedTuple):
    """A user's callable, and what its signature says."""

    call: Callable[..., Any]
    """Takes `(document, context)` where `takes_context`, and `(document)` otherwise."""
    mode: Mode
    takes_context: bool
    is_generator: bool
    name: str


def describe(function: Callable[..., Any]) -> Function:
    if not callable(function):
        raise DefinitionError(f"expected a callable that takes one document, not {type(function).__name__}")
    layers = _layers(function)
    is_generator = any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers)
    mode: Mode = "thread"
    if any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in layers):
        mode = "async"
    elif any(getattr(each, "__ultra_inline__", False) for each in layers):
        mode = "inline"
    name = next((each.__name__ for each in layers[:-1] if hasattr(each, "__name__")), type(layers[-2]).__name__)
    call, takes_context = _positional(function, name)
    return Function(call, mode, takes_context, is_generator, name)


def _layers(function: Any) -> list[Any]:
    """List `function`, what it is a partial of, and last the `__call__` of that."""
    layers = [function]
    while isinstance(layers[-1], partial):
        layers.append(layers[-1].func)
    return [*layers, type(layers[-1]).__call__]


def _positional(function: Callable[..., Any], name: str) -> tuple[Callable[..., Any], bool]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some builtins have none.
        return function, False
    parameters = list(signature.parameters.values())
    wanted = next((each for each in parameters if is_context(each)), None)
    rest = [each for each in parameters if each is not wanted]
    try:
        signature.replace(parameters=rest).bind(None)
    except TypeError as error:
        raise DefinitionError(f"{name}() must take one document, and may take a `context`: {error}") from None
    if wanted is None:
        return function, False
    keyword, position = wanted.name, parameters.index(wanted)
    if wanted.kind is wanted.KEYWORD_ONLY or position > 1:
        return lambda document, context: function(document, **{keyword: context}), True
    return (function if position == 1 else lambda document, context: function(context, document)), True


def is_context(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotated = annotation.strip("'\"").removesuffix(" | None").rpartition(".")[2] == "Context"
    else:
        annotated = annotation is Context or annotation == Context | None
    return annotated or parameter.name == "context"
