"""The kinds that are nothing but expressions: `mapper`, `filter`, `router` and `conditional`."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from ultra_asgi.document import Document
from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions import Expression, Path
from ultra_asgi.expressions.combined import compile_filter, compile_mapping, compile_routes
from ultra_asgi.steps.contract import Action, Setup, Step, step
from ultra_asgi.steps.contract.action import Shares

NullSafe = Annotated[bool, Meta(description="Give null for a missing field, instead of failing.")]


@step("mapper")
class Mapper(Step):
    """Make a document from expressions."""

    map: Annotated[
        dict[str, Expression], Meta(description="Each target path, with an expression or an object or list of them.")
    ] = field(default_factory=dict)
    pass_through: Annotated[bool, Meta(description="Start from the input, instead of from an empty object.")] = False
    drop: Annotated[
        list[str] | str, Meta(description="Paths to leave out. Without `map`, the rest passes through.")
    ] = field(default_factory=list)
    null_safe: NullSafe = False
    root: Annotated[
        Path | None, Meta(description="Map only the value here, or with `[*]` each one, and keep the rest.")
    ] = None
    spread: Annotated[bool, Meta(description="A list written to a `[*]` gives one element to each item.")] = False

    def build(self, setup: Setup) -> Action:
        rows = _rows(self.map, setup, "map")
        texts = [self.drop] if isinstance(self.drop, str) else self.drop
        drop = [path for at, text in enumerate(texts) if (path := _path(text, setup, "drop", at))]
        mapping = compile_mapping(rows, drop, self.pass_through or bool(drop and not rows), self.null_safe, self.spread)
        evaluate, root = mapping.evaluate, self.root
        shares: Shares = "params" if any(value.params for _, value in rows) else "input"
        if root is None or not root.keys:
            return Action(
                evaluate, second="params", pure=True, reads=mapping.reads, shares=shares, status=_status(rows)
            )

        def map_inside(document: Document, params: Mapping[str, Any]) -> Document:
            return root.update(document, lambda value: evaluate(value, params))

        return Action(map_inside, second="params", pure=True, shares=shares)


@step("filter")
class Filter(Step):
    """Pass on only the documents for which an expression is true."""

    when: Annotated[Expression, Meta(description="The condition for keeping a document.")]
    null_safe: NullSafe = False

    def build(self, setup: Setup) -> Action:
        keep = compile_filter(self.when, self.null_safe)
        return Action(keep.evaluate, second="params", pure=True, reads=self.when.reads, passes=True)


@step("router")
class Router(Step):
    """Send each document along the routes whose expressions are true, or else along `otherwise`."""

    has_routes = True

    routes: Annotated[dict[str, Expression], Meta(description="Each route's name, with its condition.")]
    first_match: Annotated[bool, Meta(description="Take only the first route that matches.")] = False
    null_safe: NullSafe = False

    def build(self, setup: Setup) -> Action:
        if not self.routes:
            setup.mistake("there are no routes; add one, such as big: $total > 100", "routes")
        for name in self.routes.keys() & {"otherwise", "error", "success"}:
            setup.mistake(f'"{name}" has a meaning of its own in connections; rename the route', "routes", name)
        choose = compile_routes(self.routes, self.first_match, self.null_safe)
        return Action(
            choose.evaluate,
            shape="route",
            second="params",
            pure=True,
            reads=choose.reads,
            passes=True,
            routes=tuple(self.routes),
            exclusive=self.first_match,
        )


class Case(Struct, kw_only=True, forbid_unknown_fields=True):
    """A condition, and what to write where it holds."""

    when: Annotated[Expression, Meta(description="The condition.")]
    set: Annotated[dict[str, Expression], Meta(description="Each target path, with its expression.")]


@step("conditional")
class Conditional(Step):
    """Add the fields of the first case whose condition is true, or else those of `otherwise`, to the document.

    ```yaml
    tier:
      kind: conditional
      cases:
        - when: $total > 100
          set:
            $discount: 0.1
      otherwise:
        $discount: 0
    ```
    """

    cases: Annotated[list[Case], Meta(description="Each has `when`, a condition, and `set`, like a mapper's `map`.")]
    otherwise: Annotated[dict[str, Expression], Meta(description="What to set where no condition holds.")] = field(
        default_factory=dict
    )
    all_matches: Annotated[bool, Meta(description="Apply every case that holds. Each reads the input.")] = False
    null_safe: NullSafe = False

    def build(self, setup: Setup) -> Action:
        conditions = {str(at): case.when for at, case in enumerate(self.cases)}
        choose = compile_routes(conditions, not self.all_matches, self.null_safe).evaluate
        rows = {str(at): _rows(case.set, setup, "cases", at, "set") for at, case in enumerate(self.cases)}
        rows["otherwise"] = _rows(self.otherwise, setup, "otherwise")
        writes = {
            name: [(path.set, Expression(value.tree, null_safe=self.null_safe).evaluate) for path, value in each]
            for name, each in rows.items()
        }

        def apply(document: Document, params: Mapping[str, Any]) -> Document:
            output = document
            for name in choose(document, params) or ("otherwise",):
                for write, evaluate in writes[name]:
                    output = write(output, evaluate(document, params))
            return output

        return Action(apply, second="params", pure=True)


def _status(rows: list[tuple[Path, Expression]]) -> int | None:
    """Give the status that is written as a number, beside `content`."""
    values = {target.keys[0]: value.source for target, value in rows if target.keys}
    status = values.get("status")
    return status if "content" in values and type(status) is int and 200 <= status <= 599 else None


def _rows(given: Mapping[str, Expression], setup: Setup, *where: str | int) -> list[tuple[Path, Expression]]:
    return [(target, value) for text, value in given.items() if (target := _path(text, setup, *where, text))]


def _path(text: str, setup: Setup, *where: str | int) -> Path | None:
    try:
        return Path(text)
    except DefinitionError as error:
        setup.mistake(str(error), *where)
        return None
