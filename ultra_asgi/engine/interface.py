"""What a graph declares of its input and its output, and which fields of its input it reads."""

from ultra_asgi.definition.model import ERROR, SUCCESS
from ultra_asgi.engine.model import Edge, Graph
from ultra_asgi.engine.servable import Interface


def interface(graph: Graph) -> Interface:
    from ultra_asgi.steps.models import output_schema  # Only OpenAPI needs it.

    def brings_the_input(edge: Edge) -> bool:
        first, *others = edge.connection.sources
        return edge.route == SUCCESS and not others and graph.nodes[first].action.passes

    starts = [graph.open_input] if graph.open_input else []
    given_the_input = graph.reach(starts, brings_the_input)
    inputs = [
        node.action.input_schema
        for name, node in graph.nodes.items()
        if name in given_the_input and node.action.checks_input
    ]
    usual = graph.reach(starts, lambda edge: edge.route != ERROR)
    ends = [graph.nodes[name] for name in usual if all(edge.route == ERROR for edge in graph.outlets[name])]
    found = Interface(str(graph.definition.data.get("description") or ""), [each for each in inputs if each])
    if len(ends) != 1:
        return found
    function = ends[0].action.function
    return found._replace(output=output_schema(function) if function else None, status=ends[0].action.status or 200)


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
