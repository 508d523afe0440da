"""What a graph declares of its input and its output."""

from ultra_asgi.definition.model import ERROR, SUCCESS
from ultra_asgi.engine.model import Edge, Graph
from ultra_asgi.engine.servable import Interface
from ultra_asgi.steps.models import output_schema


def interface(graph: Graph) -> Interface:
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
