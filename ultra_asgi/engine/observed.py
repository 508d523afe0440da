"""A copy of a graph whose steps report their failures, or make spans. Each keeps its place in the plan."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ultra_asgi.engine.model import Graph, Node
from ultra_asgi.observe.hooks import on_event, on_fallback
from ultra_asgi.steps.contract import Failed, Wrapper, wrap
from ultra_asgi.steps.contract.wrapping import Piece

if TYPE_CHECKING:
    from ultra_asgi.observe.spans import Span

Count = Callable[[str, str], None]
"""Takes the short name of a metric, and that of a step."""


def observed(graph: Graph, count: Count | None, traced: bool, prefix: str = "") -> Graph:
    """A child pipeline's steps are named `parent/child`."""

    def rewired(node: Node) -> Node:
        name = prefix + node.name
        if node.child is not None:
            node = node.with_child(observed(node.child, count, traced, f"{name}/"))
        # The engine reports every failure that no policy covers, so counting alone leaves most steps bare.
        count_own = (lambda metric: count(metric, name)) if count and node.policies else None
        new_span = _spans_of(graph, node, name) if traced and node.action.trigger is None else None
        if not (count_own or new_span):
            return node
        return replace(node, action=wrap(node.action, partial(_Observing, new_span, count_own), waits=False))

    nodes = {name: rewired(node) for name, node in graph.nodes.items()}
    return replace(graph, nodes=nodes, on_failure=count and (lambda step: count("step_errors", prefix + step)))


def _spans_of(graph: Graph, node: Node, name: str) -> Callable[[], "Span | None"]:
    from ultra_asgi.observe.spans import step_span  # OpenTelemetry is optional.

    attributes = {"ultra.step": name, "ultra.step.kind": node.kind}
    return partial(step_span, node.name, node.action.span_kind, attributes, graph.secrets.hide)


class _Observing(Wrapper):
    """The span is current only while the step works, so that the steps after it in a stream are its siblings."""

    def __init__(self, new_span: Callable[[], "Span | None"] | None, count: Callable[[str], None] | None) -> None:
        self._span = new_span() if new_span else None
        self._count = count
        self._has_bad_document = False

    async def work(self, piece: Piece) -> Any:
        outer = on_fallback.get(), on_event.get()
        on_fallback.set(self._covered)
        on_event.set(self._count)
        try:
            if self._span is None:
                return await piece()
            with self._span:
                result = await piece()
        finally:
            on_fallback.set(outer[0])
            on_event.set(outer[1])
        if type(result) is Failed and not self._has_bad_document:
            self._span.fail(result.error)
            self._has_bad_document = True
        return result

    def close(self) -> None:
        if self._span:
            self._span.end()

    def _covered(self, error: BaseException) -> None:
        if self._count:
            self._count("step_errors")
        if self._span:
            self._span.fail(error)
