"""Decide which steps a preview may run, so that it writes nothing."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from msgspec import UNSET

from ultra_asgi.definition.model import ERROR
from ultra_asgi.engine.model import Edge, Graph, Node
from ultra_asgi.preview.fingerprints import is_subpipeline

_HOW = "add `preview: true` to run it, or a `sample` to stand in for it"


class Role(NamedTuple):
    part: Literal["run", "sample", "skip"] = "run"
    reason: str = ""
    lacks: str = ""
    """A skipped step that some or all of its documents would have come through."""
    inner: "Mapping[str, Role] | None" = None
    """The roles of a child pipeline's steps."""


class Leave(NamedTuple):
    """What has been allowed to run, for all the steps of a pipeline."""

    functions: bool = False
    everything: bool = False


def cast(graph: Graph, leave: Leave, left_out: Collection[str] = ()) -> dict[str, Role]:
    if graph.definition.data.get("preview"):
        leave = leave._replace(functions=True)
    roles: dict[str, Role] = {}
    for name in graph.order:
        node, edges = graph.nodes[name], graph.inlets[name]
        lacks = next(filter(None, (_lacks(edge, roles) for edge in edges if edge.route != ERROR)), "")
        own = _own_role(node, leave)
        if name in left_out:
            roles[name] = Role("skip", "this preview ends before it", name)
        elif (edges and not any(_brings(edge, roles) for edge in edges)) or (lacks and node.action.shape == "gather"):
            lacks = lacks or _lacks(edges[0], roles)
            also = f"; also, {own.reason}" if own.part == "skip" else ""
            roles[name] = Role("skip", depends_on(lacks) + also, lacks)
        else:
            roles[name] = own._replace(lacks=name if own.part == "skip" else lacks or own.lacks)
    return roles


def depends_on(skipped: str) -> str:
    return f'it depends on "{skipped}", which is skipped; give that step `preview: true` or a `sample`'


def _lacks(edge: Edge, roles: Mapping[str, Role]) -> str:
    return next(filter(None, (roles[source].lacks for source in edge.connection.sources)), "")


def _brings(edge: Edge, roles: Mapping[str, Role]) -> bool:
    """An error route needs one source that runs, and a join needs them all."""
    runs = [roles[source].part != "skip" for source in edge.connection.sources]
    return any(runs) if edge.route == ERROR else all(runs)


def _own_role(node: Node, leave: Leave) -> Role:
    options, action = node.options, node.attempt
    if options.disabled:
        return Role()
    if options.sample is not UNSET and not options.preview:
        return Role("sample", "its `sample` stands in for its output")
    if options.preview is False:
        return Role("skip", "it says `preview: false`; change that to `preview: true`, or add a `sample`")
    if node.child is not None:
        inherited = leave.functions and is_subpipeline(node)
        return _child_role(node.name, node.child, Leave(inherited, leave.everything or bool(options.preview)))
    if options.preview or leave.everything or not action.has_effects:
        return Role()
    if action.function is None:
        return Role("skip", f"it writes; {_HOW}")
    if leave.functions or _is_marked_inline(node, action.function):
        return Role()
    return Role("skip", f"its function is not marked @inline, so it might write; {_HOW}")


def _is_marked_inline(node: Node, function: object) -> bool:
    """The mark leaves an async function's mode as it is, but is the same promise."""
    return bool(getattr(function, "__ultra_inline__", False) or getattr(node.settings, "inline", None) is True)


def _child_role(name: str, child: Graph, leave: Leave) -> Role:
    inner = cast(child, leave)
    ends = [inner[each] for each in last_steps(child)]
    if skipped := next(filter(None, (role.lacks for role in ends)), ""):
        reason = f'its step "{skipped}" is skipped: {inner[skipped].reason}'
        return Role("skip" if all(role.part == "skip" for role in ends) else "run", reason, name, inner)
    return Role(inner=inner)


def last_steps(graph: Graph) -> list[str]:
    """List the steps that give the outputs of a run with no failure, as written."""
    reached = graph.reach([node.name for node in graph.heads], lambda edge: edge.route != ERROR)
    return [
        name for name in graph.nodes if name in reached and all(edge.route == ERROR for edge in graph.outlets[name])
    ]
