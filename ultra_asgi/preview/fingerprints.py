"""What counts as a change: to one step, and to the whole preview."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from ultra_asgi.definition.model import Options
from ultra_asgi.engine.model import Graph, Node
from ultra_asgi.preview.digests import digest, digest_of_file
from ultra_asgi.preview.functions import Functions
from ultra_asgi.preview.modules import Modules
from ultra_asgi.preview.records import Digests
from ultra_asgi.steps.child import Child
from ultra_asgi.steps.contract import POLICIES
from ultra_asgi.steps.python import Python

_FIND_FILES = ("file_reader", "sql")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


class Fingerprint(NamedTuple):
    facets: Digests
    variables: Digests


class Fingerprints:
    """Made anew for each preview, in which it reads each module once."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._modules = Modules(graph.definition.folder)

    def of_step(self, node: Node, run_params: bytes) -> Fingerprint:
        """`run_params` stands for the values of those."""
        functions = Functions(self._modules, functions_of(node))
        params = {**self._graph.params, **dict.fromkeys(self._graph.run_params, run_params)}
        facets = {
            "its settings": digest(_settings(node)),
            "its incoming routes": digest(_routes(self._graph, node)),
            "its code": functions.code(),
            "a param": digest(_seen_by(node, params)),
            "a file that it reads": digest([digest_of_file(file) for file in _data_files(node)]),
        }
        if any(each.kind in _FIND_FILES for each in _inside(node)):  # One built in code looks in the working folder.
            facets["its folder"] = digest(str(self._graph.definition.folder.resolve()))
        return Fingerprint(facets, functions.variables)

    def variables(self, node: Node) -> Digests:
        return Functions(self._modules, functions_of(node)).variables

    def of_run(self, environment: str, limit: int) -> Digests:
        found = {
            "the environment is not the last preview's": digest(environment),
            "the limit of documents changed": digest(limit),
            "ultra-asgi or Python was updated": digest((_version(), sys.version)),
        }
        for graph, node in all_steps(self._graph):
            for name in _accounts(graph, node):
                owner = "" if graph.definition is self._graph.definition else f" of {_file_name(graph)}"
                found[f'the account "{name}"{owner} changed'] = digest(dict(sorted(graph.accounts[name].items())))
            if (child := node.child) is not None and not is_subpipeline(node):
                found[f"the child pipeline {_file_name(child)} changed"] = self._of_child(child)
        return found

    def _of_child(self, child: Graph) -> bytes:
        steps = [
            (node.name, _settings(node), _routes(graph, node), Functions(self._modules, functions_of(node)).code())
            for graph, node in all_steps(child)
        ]
        return digest((steps, [child.definition.data.get(key) for key in ("params", "run_params", "task", "preview")]))


def files_of(graph: Graph) -> set[Path]:
    """Give the files that a pipeline is made of: its own, its children's, its modules, and those that it reads."""
    modules = Modules(graph.definition.folder)
    files = [Path(graph.definition.file)] if graph.definition.file else []
    for node in graph.nodes.values():
        files += [*node.attempt.files, *Functions(modules, functions_of(node)).files()]
    return {file.resolve() for file in files}


def rewritable_files(graph: Graph) -> set[Path]:
    """Give the data files that a preview may write itself. A watch must not take that for an edit."""
    steps = list(all_steps(graph))
    allowed = [node for own, node in steps if node.options.preview or own.definition.data.get("preview")]
    if not any(node.attempt.has_effects for node in allowed):
        return set()
    return {file.resolve() for _, node in steps if node.kind == "file_reader" for file in node.attempt.files}


def is_subpipeline(node: Node) -> bool:
    return isinstance(node.settings, Child) and node.settings.file is None


def _file_name(graph: Graph) -> str:
    return Path(graph.definition.file).resolve().as_posix()


def all_steps(graph: Graph) -> Iterator[tuple[Graph, Node]]:
    for node in graph.nodes.values():
        yield graph, node
        yield from all_steps(node.child) if node.child else ()


def _inside(node: Node) -> list[Node]:
    return [node, *(each for _, each in (all_steps(node.child) if node.child else ()))]


def _is_built_in(node: Node) -> bool:
    return type(node.settings).__module__.startswith("ultra_asgi.")


def functions_of(node: Node) -> dict[str, Callable[..., Any]]:
    found: dict[str, Callable[..., Any]] = {}
    for at, each in enumerate(_inside(node)):
        if each.attempt.function is not None:
            found[str(at)] = each.attempt.function
        elif each.settings is not None and not _is_built_in(each):
            found[str(at)] = type(each.settings)
    return found


def _settings(node: Node) -> Any:
    settings: Any = node.settings
    if settings is None:
        given = {} if node.options.disabled else node.given
        settings = sorted((key, value) for key, value in given.items() if key not in Options.__struct_fields__)
    elif isinstance(settings, Python):
        settings = structs.replace(settings, call=None)
    elif isinstance(settings, Child):
        settings = structs.replace(settings, steps=None, connections=None)
    action = node.attempt
    environment = [os.environ.get(name) for name in sorted(_VARIABLE.findall(repr(node.given)))]
    options = structs.replace(node.options, description="")
    policies = [(name, node.given[name]) for name in POLICIES.names() if name in node.given]
    return node.kind, settings, options, policies, environment, action.shape, action.gives, action.input_schema


def _routes(graph: Graph, node: Node) -> Any:
    edges = graph.inlets[node.name]
    return sorted((edge.connection.sources, edge.route, edge.connection.keep_original) for edge in edges)


def _seen_by(node: Node, params: Mapping[str, Any]) -> Mapping[str, Any]:
    """A built-in kind sees a param only through an expression that names it. Other code may read any."""
    is_opaque = node.attempt.function is None and node.settings is not None and not _is_built_in(node)
    sees_all = is_opaque or (node.attempt.second is not None and bool(functions_of(node)))
    text = repr(node.given)
    return {name: params[name] for name in sorted(params) if sees_all or f"_{name}" in text}


def _data_files(node: Node) -> list[Path]:
    return [file for each in _inside(node) if each.child is None for file in each.attempt.files]


def _accounts(graph: Graph, node: Node) -> list[str]:
    named = [value for key, value in node.given.items() if key != "kind" and isinstance(value, str)]
    return [name for name in named if name in graph.accounts]


@cache
def _version() -> str:
    return next((each.version for each in metadata.distributions(name="ultra-asgi")), "")
