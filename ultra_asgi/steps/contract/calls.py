"""Give the calls of every mode one form, for generated code and for whatever wraps a step."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing
from inspect import isawaitable
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from ultra_asgi._runtime.threads import MAX_READ_AHEAD, batches_in_thread, in_thread
from ultra_asgi.document import Binary
from ultra_asgi.document.copies import copy_output
from ultra_asgi.steps.contract.action import Action


def as_async(action: Action) -> Callable[..., Awaitable[Any]]:
    """Give the call of a `one` or `route` action as an async function."""
    call, is_inline = action.call, action.mode == "inline"

    async def called(*arguments: Any) -> Any:
        result = call(*arguments) if is_inline else await in_thread(call, *arguments)
        return await result if not is_inline and is_unfinished(result) else result

    return call if action.mode == "async" else called


def is_unfinished(result: Any) -> bool:
    """Whether a sync function gave something to await, as a lambda or a decorator around an async one does."""
    if type(result) is dict:
        return False
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise TypeError("the function returned a generator; to give a stream it must `yield` itself")
    return isawaitable(result)


def as_batches(action: Action) -> Callable[..., AsyncGenerator[Any, None]]:
    """Give the call of a `many` or `batches` action as an async generator of lists, and of `Failed` in their place."""
    call, is_batched = action.call, action.shape == "batches"
    # A user's generator may change and yield one object again and again, while earlier outputs are still in use.
    is_copied = action.changes_input and not is_batched

    def outputs(*arguments: Any) -> Generator[Any, None, None]:
        given = call(*arguments)
        try:
            yield from (copy_output(each) for each in given if each is not None) if is_copied else given
        finally:
            if isinstance(given, GeneratorType):
                given.close()

    async def from_async(*arguments: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(call(*arguments)) as given:
            async for output in given:
                if output is not None:
                    yield [copy_output(output) if is_copied else output]

    async def from_thread(*arguments: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(batches_in_thread(outputs(*arguments))) as ready:
            async for some in ready:
                for batch in some if is_batched else (some,):
                    yield batch

    async def from_inline(*arguments: Any) -> AsyncGenerator[Any, None]:
        given = outputs(*arguments) if is_copied else call(*arguments)
        try:
            for batch in given if is_batched else (given,) if isinstance(given, list | tuple) else _in_lists(given):
                yield batch
        finally:
            if isinstance(given, GeneratorType):
                given.close()

    if action.mode == "async":
        return call if is_batched else from_async
    return from_thread if action.mode == "thread" else from_inline


def _in_lists(outputs: Iterable[Any]) -> Iterator[list[Any]]:
    """Read ahead only as far as the reader has earned, so that a short read makes little more than it takes."""
    batch: list[Any] = []
    try:
        for taken, output in enumerate(outputs):
            batch.append(output)
            if len(batch) > min(taken // 32, MAX_READ_AHEAD):
                yield batch
                batch = []
    except Exception:
        yield batch
        raise
    yield batch


def as_binary(value: Any) -> Binary:
    """Check the input of a step that takes binary data."""
    if isinstance(value, Binary):
        return value
    if isinstance(value, bytes | bytearray):
        return Binary({}, bytes(value))
    raise TypeError("the step takes binary data, but got a document; put to_binary or a formatter before it")
