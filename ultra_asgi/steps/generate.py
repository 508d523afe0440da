"""The kinds that make documents, or number them: `generate` and `sequence`."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, islice
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta

from ultra_asgi.document import Document
from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions import Expression, Path, type_name
from ultra_asgi.steps.contract import Action, Gatherer, Setup, Step, step
from ultra_asgi.steps.facts import fixed_status, meaning_of_new, shared_by
from ultra_asgi.steps.streams.gathering import Params, check_numbers, gathering, whole_number


@step("generate")
class Generate(Step):
    """Give documents that are written in the file, or that an expression lists, in place of the input.

    ```yaml
    sizes:
      kind: generate
      source: true
      documents:
        - {size: small, price: 3}
        - {size: large, price: 5}
    ```
    """

    document: Annotated[Any, Meta(description="One document, as plain data.")] = UNSET
    documents: Annotated[list[Any] | None, Meta(description="A stream of documents, as plain data.")] = None
    expression: Annotated[Expression | None, Meta(description="Gives the list of a stream's documents.")] = None

    def build(self, setup: Setup) -> Action:
        if (self.document is not UNSET) + (self.documents is not None) + (self.expression is not None) != 1:
            raise DefinitionError("give one of `document`, `documents` and `expression`")
        if self.expression is not None:
            listed = partial(_listed, self.expression)
            shares, reads = shared_by([self.expression]), self.expression.reads
            return Action(listed, "many", second="params", pure=True, reads=reads, shares=shares, means="response")
        # Each run decodes its own, so that no caller can change what the next one gets.
        text = msgspec.json.encode(self.document if self.documents is None else self.documents)
        return Action(
            lambda document: msgspec.json.decode(text),
            shape="one" if self.documents is None else "many",
            takes="any",
            pure=True,
            reads=frozenset(),
            shares="nothing",
            means="response",
            status=fixed_status(self.document) if isinstance(self.document, dict) else None,
        )


def _listed(expression: Expression, document: Document, params: Params) -> list[Document]:
    if not isinstance(documents := expression.evaluate(document, params), list):
        raise TypeError(f"`expression` must give a list, not {type_name(documents)}")
    return documents


@step("sequence")
class Sequence(Step):
    """Number the documents of a stream. With `count`, make a stream of that many numbered documents instead.

    ```yaml
    numbered:
      kind: sequence
      into: line
    ```
    """

    start: Annotated[Expression, Meta(description="The first number, or an expression of params.")] = Expression(1)
    step: Annotated[Expression, Meta(description="What is added for each next one.")] = Expression(1)
    count: Annotated[Expression | None, Meta(description="How many documents to make.")] = None
    into: Annotated[Path, Meta(description="Where the number goes.")] = Path("value")

    def build(self, setup: Setup) -> Action:
        check_numbers(self, setup, start=None, step=None)
        if self.count is None:
            return gathering(partial(_Numberer, self), "during", means="input")
        check_numbers(self, setup, count=0)
        means = meaning_of_new(self.into)
        return Action(self._make, "many", second="params", pure=True, reads=frozenset(), shares="nothing", means=means)

    def numbers(self, params: Params) -> Iterator[int]:
        return count(whole_number(self, "start", params, None), whole_number(self, "step", params, None))

    def _make(self, document: Document, params: Params) -> Iterator[Document]:
        numbers = islice(self.numbers(params), whole_number(self, "count", params))
        return (self.into.set({}, number) for number in numbers)


class _Numberer(Gatherer):
    def __init__(self, settings: Sequence, params: Params) -> None:
        self._into = settings.into
        self._numbers = settings.numbers(params)

    def add(self, documents: list[Document], source: str) -> Iterable[Document]:
        return list(map(self._into.set, documents, self._numbers))
