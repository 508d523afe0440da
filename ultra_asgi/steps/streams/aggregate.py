"""Reduce a stream to totals, for all of it or for each group."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

from msgspec import Meta

from ultra_asgi.document import Document
from ultra_asgi.errors import DefinitionError, suggest
from ultra_asgi.expressions import Expression, Path, path_text
from ultra_asgi.settings.conversion import unknown_params
from ultra_asgi.steps.contract import Action, Gatherer, Setup, Step, step
from ultra_asgi.steps.facts import is_in_content
from ultra_asgi.steps.streams.keys import (
    MAX_DOCUMENTS,
    Evaluate,
    MaxDocuments,
    NullSafe,
    Params,
    check_held,
    each_key,
    gathering,
    group_key,
    plain_path,
)
from ultra_asgi.steps.streams.totals import Total, total_makers


class _Plan(NamedTuple):
    key_of: Callable[[Document, Params], Hashable]
    keys: list[Evaluate]
    values: list[Evaluate]
    makers: list[Callable[[], Total]]
    targets: list[Path]
    """Where the keys go, and then the totals."""
    limit: int


@step("aggregate")
class Aggregate(Step):
    """End a stream, and give one document of totals, or one for each group in the order they first appeared.

    ```yaml
    per_city:
      kind: aggregate
      by: $city
      fields:
        orders: {count: $}
        revenue: {sum: $total}
    ```
    """

    aliases: ClassVar = {"group_by": "by", "key": "by"}

    fields: Annotated[
        dict[str, dict[str, Expression] | str] | None,
        Meta(description="For each field of the output, a function and its expression: `sum: $n` or `sum($n)`."),
    ] = None
    by: Annotated[
        Expression | None, Meta(description="What to group by: a field, a list of fields, or name: expression.")
    ] = None
    separator: Annotated[str, Meta(description="What `concat` puts between values.")] = ","
    null_safe: NullSafe = False
    max_documents: MaxDocuments = MAX_DOCUMENTS

    def build(self, setup: Setup) -> Action:
        named_keys = self._named_keys(setup)
        keys = [key for _, key in named_keys]
        targets = [_target(name, "by", setup) for name, _ in named_keys]
        functions = total_makers(self.separator)
        values, makers = [], []
        for name, given in (self.fields or {}).items():
            call = _as_call(given, name, setup) if isinstance(given, str) else given
            if len(call) != 1:
                setup.mistake("expected one function and its expression, such as `sum: $total`", "fields", name)
            for function, value in call.items():
                if function.lower() in functions:
                    values.append(Expression(value.source, null_safe=self.null_safe).evaluate)
                    makers.append(functions[function.lower()])
                else:
                    setup.mistake(f'no function "{function}"{suggest(function, functions)}', "fields", name)
            targets.append(_target(name, "fields", setup))
        names = [*(name for name, _ in named_keys), *(self.fields or ())]
        places = [target.keys for target in targets]
        if twice := [target.source for target in targets if places.count(target.keys) > 1]:
            setup.mistake(f'two fields of the output are named "{twice[0]}"; rename one')
        if not targets:
            setup.mistake("there is nothing to compute; add `fields`, such as `orders: {count: $}`")
        plan = _Plan(group_key(keys), [key.evaluate for key in keys], values, makers, targets, self.max_documents)
        # A field that is merely named `content` is data. The path `$content` asks for a response.
        is_response = any(
            name.startswith("$") and is_in_content(target) for name, target in zip(names, targets, strict=True)
        )
        return gathering(partial(_Aggregator, plan), "after" if keys else "one", "response" if is_response else "data")

    def _named_keys(self, setup: Setup) -> list[tuple[str, Expression]]:
        if self.by is None:
            return []
        if isinstance(self.by.source, dict):
            return [(name, Expression(source, null_safe=self.null_safe)) for name, source in self.by.source.items()]
        named = []
        for key in each_key(self.by, self.null_safe):
            if path := plain_path(key):
                named.append((str(path[-1]), key))
            else:
                setup.mistake(f"this key needs a name in the output; write `name: {key.source}` under `by`", "by")
        return named


def _as_call(text: str, name: str, setup: Setup) -> dict[str, Expression]:
    """Read `sum($n)`, or a bare `count`."""
    if not (found := re.fullmatch(r"(\w+)\s*\((.*)\)|(?i:count)", text.strip(), re.DOTALL)):
        return {}
    source = (found[2] or "").strip()
    try:
        expression = Expression("$" if source in ("", "*") else source)
        problems = unknown_params(expression, setup.params)
    except DefinitionError as error:
        expression, problems = Expression("$"), [mistake.message for mistake in error.mistakes]
    for problem in problems:
        setup.mistake(problem, "fields", name)
    return {found[1] or "count": expression}


def _target(name: str, setting: str, setup: Setup) -> Path:
    """A name is a path only where it begins with `$`."""
    try:
        return Path(name if name.startswith("$") else path_text([name]))
    except DefinitionError as error:
        setup.mistake(str(error), setting, name)
        return Path(path_text([name]))


class _Aggregator(Gatherer):
    def __init__(self, plan: _Plan, params: Params) -> None:
        self._plan = plan
        self._params = params
        self._held = 0
        self._groups: dict[Hashable, list[Any]] = {}  # Like the targets: the keys' values, and then the totals.
        if not plan.keys:
            self._groups[()] = [make() for make in plan.makers]

    def add(self, documents: list[Document], source: str) -> Iterable[Document]:
        plan, params, groups = self._plan, self._params, self._groups
        key_of = plan.key_of
        their_groups = []
        for document in documents:
            if (group := groups.get(key := key_of(document, params))) is None:
                shown = [evaluate(document, params) for evaluate in plan.keys]
                group = groups[key] = shown + [make() for make in plan.makers]
            their_groups.append(group)
        for index, evaluate in enumerate(plan.values, len(plan.keys)):
            try:
                for document, group in zip(documents, their_groups, strict=True):
                    if (value := evaluate(document, params)) is not None and group[index].add(value):
                        self._held += 1
            except ValueError as error:
                raise ValueError(f"{plan.targets[index].source}: {error}") from None
        check_held(max(len(groups), self._held), plan.limit, "groups or listed values")
        return ()

    def finish(self) -> Iterator[Document]:
        targets = self._plan.targets
        names = [target.keys[0] for target in targets if len(target.keys) == 1 and isinstance(target.keys[0], str)]
        for group in self._groups.values():
            values = group[: len(self._plan.keys)] + [total.result() for total in group[len(self._plan.keys) :]]
            if len(names) == len(targets):
                yield dict(zip(names, values, strict=True))
                continue
            output: Document = {}
            for target, value in zip(targets, values, strict=True):
                output = target.set(output, value)
            yield output
