"""Find the mistakes in how steps are connected."""

from collections.abc import Collection, Iterator

from ultra_asgi.definition.model import ERROR, SUCCESS, Connection, Place
from ultra_asgi.engine.model import Graph, Node, edges, is_input
from ultra_asgi.engine.plan import plan_recoveries, plan_run
from ultra_asgi.errors import suggest
from ultra_asgi.steps.contract.action import OTHERWISE

Finding = tuple[str, Place]


def check_graph(graph: Graph, meant: Collection[str]) -> None:
    """Report to the definition. A faulty connection was probably `meant` to lead to some steps, so those pass."""
    findings = [*_cycles(graph), *_inputs(graph, meant), *_views(graph), *_idle_routers(graph), *_streamless(graph)]
    routes = [found for each in graph.connections for found in _routes(graph, each)]
    if len(graph.order) == len(graph.nodes):
        entries: list[str | None] = [node.name for node in graph.heads if not node.action.source]
        plans = [*(plan_run(graph, entry) for entry in entries[:20] or [None]), *plan_recoveries(graph).values()]
        findings += dict.fromkeys(found for plan in plans for found in plan.mistakes)
    for message, place in [*findings, *routes]:
        graph.definition.report(message, *graph.place, *place)


def _cycles(graph: Graph) -> Iterator[Finding]:
    seen: set[str] = set()
    for name in graph.nodes:
        # Each step that a cycle holds up has another such step before it, so walking back ends in a cycle.
        walked: dict[str, Connection] = {}
        while name not in graph.order and name not in seen:
            seen.add(name)
            before = ((edge.connection, source) for edge in graph.inlets[name] for source in edge.connection.sources)
            walked[name], name = next(each for each in before if each[1] not in graph.order)
        if name in walked:
            members = list(walked)[list(walked).index(name) :]
            path = " -> ".join([name, *reversed(members)])
            last = max(walked[member].position for member in members)
            yield f"these steps form a cycle: {path}; remove a connection, or use `retry`", ("connections", last)


def _inputs(graph: Graph, meant: Collection[str]) -> Iterator[Finding]:
    consumers = [node for node in graph.nodes.values() if node.action.trigger is not None]
    for node in consumers:
        if graph.inlets[node.name]:
            yield "this step starts runs by itself; remove what leads to it", ("steps", node.name)
    inputs = [node for node in graph.heads if is_input(node)]
    inputs = inputs[:1] + [node for node in inputs[1:] if node.name not in meant]
    entries = [node for node in consumers if not graph.inlets[node.name]][:1] + inputs
    for node in entries[1:]:
        if node.name not in meant:
            message = f'nothing leads to "{node.name}", so it is a second open input beside "{entries[0].name}"'
            yield f"{message}; add a connection to it, or remove it", ("steps", node.name)


def _routes(graph: Graph, connection: Connection) -> Iterator[Finding]:
    routers = [node for name in connection.sources if (node := graph.nodes[name]).action.is_router]
    if any(_may_be_router(graph.nodes[name]) for name in connection.sources):
        return
    known = [*routers[0].action.routes, OTHERWISE, ERROR] if routers else [SUCCESS, ERROR]
    for route, targets in connection.routes.items():
        place = ("connections", connection.position, "to", route)
        if route == ERROR or (route == SUCCESS and not targets):
            continue
        if routers and len(connection.sources) > 1:
            yield f'the router "{routers[0].name}" cannot be a join\'s source; join the steps after it', place
        elif routers and route == SUCCESS and route not in known:
            yield _needs_routes(routers[0]), place
        elif route not in known and not graph.nodes[connection.sources[0]].options.disabled:
            yield f'"{connection.sources[0]}" has no route "{route}"{suggest(route, known)}', place


def _may_be_router(node: Node) -> bool:
    return not node.is_built and (node.declared is None or node.declared.has_routes)


def _idle_routers(graph: Graph) -> Iterator[Finding]:
    for node in graph.nodes.values():
        if node.action.is_router and all(edge.route == ERROR for edge in graph.outlets[node.name]):
            yield _needs_routes(node), ("steps", node.name)


def _streamless(graph: Graph) -> Iterator[Finding]:
    """Find the steps that need a stream, but get one document in each of a trigger's runs."""
    starts = [node.name for node in graph.heads if node.action.trigger is not None]
    givers = [node.name for node in graph.nodes.values() if _may_give_several(graph, node)]
    streamed = graph.reach(edge.target for name in givers for edge in graph.outlets[name])
    for name in sorted(graph.reach(starts) - streamed, key=list(graph.nodes).index):
        advice = graph.nodes[name].action.needs_stream
        if advice and len(graph.inlets[name]) == 1:
            yield f"this step gets one document in each run, so it has nothing to group; {advice}", ("steps", name)


def _may_give_several(graph: Graph, node: Node) -> bool:
    action = node.action
    is_merge = len(graph.inlets[node.name]) > 1
    return action.is_stream or (action.is_gatherer and action.gathers != "one") or is_merge or not node.is_built


def _needs_routes(router: Node) -> str:
    routes = ", ".join(f"{route}: ..." for route in (*router.action.routes[:3], OTHERWISE))
    return f"a router needs a connection that names its routes: {{from: {router.name}, to: {{{routes}}}}}"


def _views(graph: Graph) -> Iterator[Finding]:
    for connection, route, target in edges(graph.connections):
        taker = graph.nodes[target].action
        written = (*graph.place, "connections", connection.position) in graph.definition.lines
        place: Place = ("connections", connection.position, "to", route) if written else ("steps", target)
        if route == ERROR:
            given = {"an error route": "document"}
        elif len(connection.sources) > 1 and taker.takes == "binary":
            given = {"a join": "document"}
        else:
            given = {f'"{name}"': graph.nodes[name].action.gives for name in connection.sources}
            if len(connection.sources) > 1 and not taker.keyed:
                continue
        for giver, view in given.items():
            if (view, taker.takes) == ("binary", "document"):
                advice = "put a parser, such as json_parser or csv_parser, or to_document between them"
                yield f'{giver} gives binary data, but "{target}" takes documents; {advice}', place
            elif (view, taker.takes) == ("document", "binary"):
                advice = "put a formatter, such as json_formatter, or to_binary between them"
                yield f'{giver} gives documents, but "{target}" takes binary data; {advice}', place
