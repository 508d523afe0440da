"""A copy of a graph whose steps report their failures, or make spans. Each keeps its place in the plan."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ultra_asgi.engine.model import Graph, Node
from ultra_asgi.observe.hooks import on_fallback
from ultra_asgi.steps.contract import Failed, Wrapper, wrap
from ultra_asgi.steps.contract.wrapping import Piece

if TYPE_CHECKING:
    from ultra_asgi.observe.spans import Span

OnError = Callable[[str], None]


def observed(graph: Graph, on_error: OnError | None, traced: bool, prefix: str = "") -> Graph:
    """`on_error` hears the name of each step that fails. A child pipeline's steps are named `parent/child`."""

    def rewired(node: Node) -> Node:
        name = prefix + node.name
        if node.child is not None:
            node = node.with_child(observed(node.child, on_error, traced, f"{name}/"))
        # The engine reports every other failure, so counting alone leaves most steps bare.
        on_covered = partial(on_error, name) if on_error and node.action.covers is not None else None
        new_span = _spans_of(graph, node, name) if traced and node.action.trigger is None else None
        if not (on_covered or new_span):
            return node
        return replace(node, action=wrap(node.action, partial(_Observing, new_span, on_covered), waits=False))

    nodes = {name: rewired(node) for name, node in graph.nodes.items()}
    return replace(graph, nodes=nodes, on_failure=on_error and (lambda step: on_error(prefix + step)))


def _spans_of(graph: Graph, node: Node, name: str) -> Callable[[], "Span | None"]:
    from ultra_asgi.observe.spans import step_span  # OpenTelemetry is optional.

    attributes = {"ultra.step": name, "ultra.step.kind": node.kind}
    return partial(step_span, node.name, node.action.span_kind, attributes, graph.secrets.hide)


class _Observing(Wrapper):
    """The span is current only while the step works, so that the steps after it in a stream are its siblings."""

    def __init__(self, new_span: Callable[[], "Span | None"] | None, on_covered: Callable[[], None] | None) -> None:
        self._span = new_span() if new_span else None
        self._on_covered = on_covered
        self._has_bad_document = False

    async def work(self, piece: Piece) -> Any:
        outer = on_fallback.get()
        on_fallback.set(self._covered)
        try:
            if self._span is None:
                return await piece()
            with self._span:
                result = await piece()
        finally:
            on_fallback.set(outer)
        if type(result) is Failed and not self._has_bad_document:
            self._span.fail(result.error)
            self._has_bad_document = True
        return result

    def close(self) -> None:
        if self._span:
            self._span.end()

    def _covered(self, error: BaseException) -> None:
        if self._on_covered:
            self._on_covered()
        if self._span:
            self._span.fail(error)
