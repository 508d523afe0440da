"""A plain callable, as something that a task can serve."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ultra_asgi._runtime.bytecode import fields_read
from ultra_asgi._runtime.threads import batches_in_thread
from ultra_asgi.document import Context, Document
from ultra_asgi.engine.servable import Handler, Interface, Servable
from ultra_asgi.redaction import Secrets
from ultra_asgi.settings.task import url_name
from ultra_asgi.steps.callables import describe

# What a call can give in place of an output, as a decorator or a lambda around another function does.
UNFINISHED = frozenset({CoroutineType, AsyncGeneratorType, GeneratorType})
_TURN = 256


class FunctionPipeline(Servable):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.secrets = Secrets()
        self._described = describe(function)
        self.name = url_name(self._described.name)

    def first_output(self, params: Mapping[str, Any], reply_early: bool, on_dropped: Callable[[int], None]) -> Handler:
        call, mode, takes_context, is_generator, _ = self._described
        first = first_of if mode == "async" else _first_of_generator
        answer = (lambda *arguments: first(call(*arguments))) if is_generator else call
        reads, lingers = fields_read(call), mode == "thread"
        return Handler(answer, mode, takes_context, lingers, reads, explains_by_rerun=False, handles_failures=False)

    def could_read(self, param: str) -> bool:
        return self._described.takes_context

    def interface(self) -> Interface:
        from ultra_asgi.steps.models import input_schema, output_schema

        given = input_schema(self.function)
        description = inspect.getdoc(self.function) if inspect.isroutine(self.function) else ""
        return Interface(description or "", [given] if given else [], output_schema(self.function))

    async def output_batches(self, inputs: Sequence[Document], context: Context) -> AsyncGenerator[list[Any], None]:
        # All of a sync function's calls share one trip to a thread.
        results = self._results(inputs, context)
        is_threaded = self._described.mode == "thread"
        async with aclosing(batches_in_thread(results, _TURN) if is_threaded else _singly(results)) as batches:
            async for batch in batches:
                if UNFINISHED.isdisjoint(map(type, batch)):
                    yield [output for output in batch if output is not None]
                    continue
                for result in batch:
                    async with aclosing(_outputs(result)) as outputs:
                        async for output in outputs:
                            yield [] if output is None else [output]

    def _results(self, inputs: Sequence[Document], context: Context) -> Iterator[Any]:
        call, mode, takes_context, *_ = self._described
        for document in inputs:
            result = call(document, context) if takes_context else call(document)
            yield from result if mode != "async" and isinstance(result, GeneratorType) else (result,)


async def _singly(results: Iterator[Any]) -> AsyncGenerator[list[Any], None]:
    for count, result in enumerate(results, 1):
        yield [result]
        if not count % _TURN:  # Calls that never wait must not hold the loop.
            await asyncio.sleep(0)


async def first_of(result: Any) -> Document:
    """Give the first output of whatever a call gave, and close the rest."""
    async with aclosing(_outputs(result)) as outputs:
        async for output in outputs:
            if output is not None:
                return output
    return None


def _first_of_generator(outputs: Generator[Document, None, None]) -> Document:
    with closing(outputs):
        return next((output for output in outputs if output is not None), None)


async def _outputs(result: Any) -> AsyncGenerator[Document, None]:
    while isinstance(result, CoroutineType):
        result = await result
    if isinstance(result, AsyncGeneratorType):
        async with aclosing(result):
            async for output in result:
                yield output
    elif isinstance(result, GeneratorType):
        async with aclosing(batches_in_thread(result)) as batches:
            async for batch in batches:
                for output in batch:
                    yield output
    else:
        yield result
