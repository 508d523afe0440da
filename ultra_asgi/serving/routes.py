"""Which task answers a request. `mount`, `UltraMiddleware` and `ultra serve` all follow these rules.

A plain path takes what is below it, and one with parameters or methods matches exactly, unless `subpaths` says
otherwise. Among tasks the longest path wins. A task never takes a request that its host has a narrower route for.
"""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ultra_asgi.errors import DefinitionError
from ultra_asgi.http.memo import remember
from ultra_asgi.serving.lifecycle import Task

REST = "ultra_path_info"
"""The parameter that holds what is below a task's path."""
REST_PATTERN = r"(?:/[\s\S]*)?"


class TaskRoute:
    """A task at a path. Without `methods`, it takes them all."""

    def __init__(
        self, task: Task, path: str, methods: Collection[str] | None = None, subpaths: bool | None = None
    ) -> None:
        if not isinstance(task, Task):
            raise DefinitionError(f'"{path}" needs a task; wrap the callable or pipeline in UltraTask(...)')
        if path and not path.startswith("/"):
            raise DefinitionError(f'a path starts with "/"; did you mean "/{path}"?')
        self.task = task
        self.methods = [method.upper() for method in methods] if methods else None
        if subpaths is None:
            subpaths = task.settings.subpaths
        if subpaths is None:
            subpaths = "{" not in path and not methods
        self.subpaths = subpaths
        self.path = path.rstrip("/") if subpaths else path


class Found(NamedTuple):
    task: Task
    path_info: str
    path_params: dict[str, Any]


class RouteTable:
    """Tasks by their paths, for a host that does not route for them."""

    def __init__(self, routes: Iterable[TaskRoute]) -> None:
        longest_first = sorted(routes, key=lambda route: (-route.path.count("/"), route.path.count("{")))
        self.plain = {route.path: route.task for route in longest_first if "{" not in route.path}
        """The tasks that a request's whole path finds at once."""
        self._patterns = [(*_compile(route), route.task) for route in longest_first]

    def find(self, path: str) -> Found | None:
        for pattern, convertors, task in self._patterns:
            if match := pattern.fullmatch(path):
                path_params = {name: convertor.convert(match[name]) for name, convertor in convertors.items()}
                return Found(task, match[REST], path_params)
        return None


def _compile(route: TaskRoute) -> tuple[re.Pattern[str], Mapping[str, Any]]:
    pattern = re.escape(route.path)
    convertors: Mapping[str, Any] = {}
    if "{" in route.path:
        from starlette.routing import compile_path  # Starlette loads only where it is used.

        whole, _, convertors = compile_path(route.path)
        pattern = whole.pattern.removesuffix("$").removesuffix(r"\Z")
    return re.compile(f"{pattern}(?P<{REST}>{REST_PATTERN if route.subpaths else ''})"), convertors


class HostRoutes:
    """The routes of a Starlette or FastAPI router, with those of all that it mounts and includes."""

    def __init__(self, routes: list[Any]) -> None:
        self._routes = routes
        self._count = 0
        self._patterns: list[tuple[re.Pattern[str], Collection[str] | None]] = []
        self._claims: dict[str, bool] = {}

    def claim(self, method: str, path: str, rest: str) -> bool:
        """Say whether the host has a route for `path`, where a task would take it with `rest` as its `path_info`."""
        if self._count != len(self._routes):
            self._patterns = list(_patterns(self._routes, ""))
            self._count, self._claims = len(self._routes), {}
        if rest:
            return self._search(method, path, path.removesuffix(rest) or "/")
        try:
            return self._claims[method + path]
        except KeyError:
            return remember(self._claims, method + path, self._search(method, path, path))

    def _search(self, method: str, path: str, own_path: str) -> bool:
        for pattern, methods in self._patterns:
            takes_method = not methods or method in methods or (method == "HEAD" and "GET" in methods)
            if not (takes_method and pattern.match(path)):
                continue
            # A catch-all, such as a site's static files, is no narrower than the task; nor is the task itself.
            is_wider = pattern.groups and pattern.match(own_path)
            is_below_root = own_path == "/" and path != "/"
            if not is_wider or (is_below_root and REST not in pattern.groupindex):
                return True
        return False


def with_included(routes: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Give each route as it is served, and as it was declared. Later releases of FastAPI do not copy included ones."""
    served = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    return ((route, getattr(route, "original_route", route)) for route in served(routes))


def _patterns(routes: list[Any], prefix: str) -> Iterator[tuple[re.Pattern[str], Collection[str] | None]]:
    from starlette.routing import Mount, Route, compile_path

    for route, declared in with_included(routes):
        if isinstance(declared, Mount):
            mounted = (prefix + route.path).replace("{", "{outer_")  # One path cannot have a name twice.
            yield compile_path(mounted + "/{path:path}")[0], None
            yield from _patterns(route.routes, mounted)
        elif isinstance(declared, Route) and not hasattr(declared, "only_describes"):
            yield compile_path(prefix + getattr(declared, "path_with_rest", route.path))[0], route.methods
