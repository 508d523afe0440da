"""The kinds that steer a run: `fail`, `discard` and `collect`."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NoReturn

from msgspec import Meta

from ultra_asgi.document import Binary, Document
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.expressions import Expression, Path, quote, to_text
from ultra_asgi.settings.conversion import unknown_params
from ultra_asgi.steps.contract import Action, Gatherer, Setup, Step, step
from ultra_asgi.steps.facts import meaning_of_new
from ultra_asgi.steps.streams.keys import gathering

_MAY_BE_EXPRESSION = re.compile(r"""[$'"`]|\b_\w""")
_MUST_BE_EXPRESSION = re.compile(r"""^`|['"] *\+|\+ *['"]|\$\{""")


@step("fail")
class Fail(Step):
    """Fail the run with a status and a message, as `raise HTTPError` does. The client sees the message.

    ```yaml
    sold_out:
      kind: fail
      status: 409
      message: "'No more of ' + $content.sku"
    ```
    """

    status: Annotated[int, Meta(ge=400, le=599, description="The response's status, from 400 to 599.")] = 500
    message: Annotated[str, Meta(description="Plain words, or an expression.")] = ""
    when: Annotated[Expression | None, Meta(description="Fail only where this is true, and else pass it on.")] = None

    def build(self, setup: Setup) -> Action:
        message, status = self._expression(setup), self.status

        def fail(document: Document, params: Mapping[str, Any]) -> NoReturn:
            raise HTTPError(status, to_text(message.evaluate(document, params)))

        if self.when is None:
            return Action(
                fail,
                second="params",
                takes="any",
                pure=True,
                reads=message.reads,
                shares="nothing",
                chooses_errors=True,
            )
        holds = self.when.holds

        def guard(document: Document, params: Mapping[str, Any]) -> Document:
            return fail(document, params) if holds(document, params) else document

        return Action(guard, second="params", pure=True, passes=True, shares="input", chooses_errors=True)

    def _expression(self, setup: Setup) -> Expression:
        if _MAY_BE_EXPRESSION.search(self.message):
            try:
                expression = Expression(self.message)
            except DefinitionError as error:
                if _MUST_BE_EXPRESSION.search(self.message):
                    setup.mistake(str(error), "message")
            else:
                for unknown in unknown_params(expression, setup.params):
                    setup.mistake(unknown, "message")
                return expression
        return Expression(quote(self.message))


@step("discard")
class Discard(Step):
    """Give nothing, so that what leads here is not an output. Binary data is read to its end first.

    ```yaml
    done:
      kind: discard
    ```
    """

    def build(self, setup: Setup) -> Action:
        return Action(_discard, mode="async", takes="any", writes=False, mutates=False, shares="nothing")


async def _discard(document: Document) -> None:
    if isinstance(document, Binary):
        async for _ in document:
            pass


@step("collect")
class Collect(Step):
    """End a stream, and give one document that holds all of it as a list. An empty stream gives an empty list.

    ```yaml
    all_items:
      kind: collect
      into: items
    ```
    """

    into: Annotated[Path, Meta(description="Where the list goes; `$` gives the list itself.")] = Path("items")
    max_documents: Annotated[int, Meta(ge=1, description="A longer stream fails the step.")] = 1_000_000

    def build(self, setup: Setup) -> Action:
        return gathering(lambda params: _Collector(self), "one", meaning_of_new(self.into))


class _Collector(Gatherer):
    def __init__(self, settings: Collect) -> None:
        self._settings = settings
        self._documents: list[Document] = []

    def add(self, documents: list[Document], source: str) -> Iterable[Document]:
        self._documents += documents
        if len(self._documents) > (limit := self._settings.max_documents):
            raise OverflowError(f"the stream has more than {limit:,} documents; raise `max_documents`, or use `batch`")
        return ()

    def finish(self) -> Iterable[Document]:
        return (self._settings.into.set({}, self._documents),)
