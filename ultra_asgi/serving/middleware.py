"""Serve tasks in front of any ASGI or WSGI app."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ultra_asgi.errors import DefinitionError
from ultra_asgi.http.paths import route_path, wsgi_text
from ultra_asgi.serving.lifespan import Lifespan
from ultra_asgi.serving.wsgi import WsgiTask


class _Template(NamedTuple):
    pattern: re.Pattern[str]
    convertors: Mapping[str, Any]
    task: WsgiTask


class _Found(NamedTuple):
    task: WsgiTask
    path_info: str
    path_params: dict[str, Any]


class UltraMiddleware:
    """Give each path in `tasks`, and all below it, to its task, and everything else to `app`.

    The longest path wins, and a path may have parameters, as in `/orders/{id}`. For a WSGI `app`, serve `.wsgi`.
    """

    def __init__(self, app: Callable[..., Any], tasks: Mapping[str, WsgiTask]) -> None:
        self.app = app
        self.route(tasks)

    def route(self, tasks: Mapping[str, WsgiTask]) -> None:
        """Serve these tasks from now on. Requests that have begun stay with the task that took them."""
        exact, templates = {}, []
        for path in sorted(tasks, key=lambda path: (-path.rstrip("/").count("/"), path.count("{"))):
            task = tasks[path]
            if not isinstance(task, WsgiTask):
                raise DefinitionError(f'"{path}" needs a task; wrap the callable or pipeline in UltraTask(...)')
            if not path.startswith("/"):
                raise DefinitionError(f'a path starts with "/"; did you mean "/{path}"?')
            if "{" not in path:
                exact[path.rstrip("/")] = task
            templates.append(_template(path, task))
        self.tasks, self._exact, self._templates = dict(tasks), exact, templates

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            path = route_path(scope) if scope.get("root_path") else scope["path"]
            if path in self._exact:
                return await self._exact[path](scope, receive, send, "")
            if found := self._find(path):
                routed = {**scope, "path_params": found.path_params} if found.path_params else scope
                return await found.task(routed, receive, send, found.path_info)
        elif scope["type"] == "lifespan":
            return await Lifespan(dict.fromkeys(self.tasks.values()), receive, send).run(scope, self.app)
        await self.app(scope, receive, send)

    def wsgi(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        raw_path = environ.get("PATH_INFO", "")
        path = raw_path if raw_path.isascii() else wsgi_text(raw_path)
        if not (found := self._find(path)):
            return self.app(environ, start_response)  # type: ignore[no-any-return]
        own = raw_path.rsplit("/", found.path_info.count("/"))[0]
        routed = {
            **environ,
            "SCRIPT_NAME": environ.get("SCRIPT_NAME", "") + own,
            "PATH_INFO": raw_path[len(own) :],
            "wsgiorg.routing_args": ((), found.path_params),
        }
        return found.task.wsgi(routed, start_response)

    def _find(self, path: str) -> _Found | None:
        for pattern, convertors, task in self._templates:
            if match := pattern.match(path):
                path_params = {name: convertor.convert(match[name]) for name, convertor in convertors.items()}
                return _Found(task, path[match.end() :], path_params)
        return None


def _template(path: str, task: WsgiTask) -> _Template:
    pattern = re.escape(path.rstrip("/"))
    convertors: Mapping[str, Any] = {}
    if "{" in path:
        from starlette.routing import compile_path  # Starlette loads only where it is used.

        whole, _, convertors = compile_path(path.rstrip("/"))
        pattern = whole.pattern.removesuffix("$").removesuffix(r"\Z")
    return _Template(re.compile(rf"{pattern}(?=/|\Z)"), convertors, task)
