"""Find which fields of its input a pipeline reads, so that the adapter need not build the others."""

from ultra_asgi.definition.model import ERROR
from ultra_asgi.engine.model import Edge, Graph


def is_pure(graph: Graph) -> bool:
    return all(node.action.pure for node in graph.nodes.values())


def fields_read(graph: Graph, entry: str | None, can_rerun: bool) -> frozenset[str] | None:
    """Give the only root fields that a run can depend on, or `None` for all.

    An expression that fails lists the fields that exist, so it may see just a few only where the run `can_rerun`.
    """
    if entry is None:
        return None

    def passes_on(edge: Edge) -> bool:
        return edge.route != ERROR and graph.nodes[edge.connection.sources[0]].action.passes

    fields: set[str] = set()
    for name in graph.reach([entry], passes_on):
        action = graph.nodes[name].action
        onward = [edge.connection for edge in graph.outlets[name] if edge.route != ERROR]
        escapes = action.passes and (not onward or any(len(each.sources) > 1 for each in onward))
        is_kept = any(each.keep_original for each in graph.on_error[name])
        if action.reads is None or escapes or is_kept or not (can_rerun or action.function):
            return None
        fields |= action.reads
    return frozenset(fields)
