"""Add a task to a Starlette or FastAPI app or router."""

import inspect
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.responses import Response
from starlette.routing import Route, compile_path

from ultra_asgi._runtime.spool import Spool
from ultra_asgi.errors import DefinitionError
from ultra_asgi.serving.asgi import AsgiTask
from ultra_asgi.serving.openapi import WITH_BODY, Operations
from ultra_asgi.serving.upload import Receive

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_UNDOCUMENTED = ("HEAD", "OPTIONS")
REST = "ultra_path_info"
_READ = "ultra_asgi.already_read"


class _Rest(PathConvertor):
    """Matches nothing, or a slash and anything after it, so that one route takes `/orders` and all below it."""

    regex = r"(?:/[\s\S]*)?"


register_url_convertor(REST, _Rest())


class _WithRest(dict[str, Any]):
    """A route's convertors. The rest is not among the keys, so `url_for` does not ask for it."""

    def __missing__(self, name: str) -> _Rest:
        return _Rest()


def with_rest(path: str) -> str:
    return f"{path.rstrip('/')}{{{REST}:{REST}}}"


def mount(task: AsgiTask, host: Any, path: str, dependencies: Sequence[Any], methods: Collection[str] | None) -> None:
    router = getattr(host, "router", host)
    if not hasattr(router, "lifespan_context"):
        raise DefinitionError("mount() takes a Starlette or FastAPI app or router; use UltraMiddleware for other apps")
    if path and not path.startswith("/"):
        raise DefinitionError(f'a path starts with "/"; did you mean "/{path}"?')
    methods = methods and [method.upper() for method in methods]
    count = len(router.routes)
    if hasattr(router, "add_api_route"):
        _add_to_fastapi(task, router, path, dependencies, methods)
    elif dependencies:
        raise DefinitionError("`dependencies` needs a FastAPI host")
    else:
        route = Route(path or "/", _Routed(task), methods=methods, name=task.name)
        route.path_regex = compile_path(with_rest(path))[0]
        route.param_convertors = _WithRest(route.param_convertors)
        router.routes.append(route)
    _put_before_wider_tasks(router.routes, count)
    _join_lifespan(task, router)


class _Routed:
    def __init__(self, task: AsgiTask) -> None:
        self._task = task

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._task(scope, receive, send, scope["path_params"].pop(REST, ""))


def _put_before_wider_tasks(routes: list[Any], first_new: int) -> None:
    """A task at `/orders` must not hide one at `/orders/{id}` that was mounted after it."""
    new = routes[first_new:]
    own_path = new[0].path.removesuffix(with_rest(""))
    for position, route in enumerate(routes[:first_new]):
        match = hasattr(route, "path_regex") and route.path_regex.match(own_path)
        if match and match.groupdict().get(REST):
            routes[position:] = [*new, *routes[position:first_new]]
            return


def _join_lifespan(task: AsgiTask, router: Any) -> None:
    host_lifespan = router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[Any]:
        async with host_lifespan(app) as state:
            try:
                await task.open()
                yield state
            finally:
                await task.aclose()

    router.lifespan_context = lifespan


def _add_to_fastapi(task: AsgiTask, router: Any, path: str, dependencies: Sequence[Any], chosen: Any) -> None:
    from fastapi import Depends
    from fastapi.routing import APIRoute
    from fastapi.security import HTTPBearer

    methods = chosen or METHODS
    routed = _Routed(task)
    has_plain_routes = router.route_class is APIRoute

    class TaskRoute(router.route_class):  # type: ignore[misc]
        async def handle(self, scope: Any, receive: Any, send: Any) -> None:
            # Where FastAPI has nothing to apply, its request machinery would only cost time. A router that is
            # included elsewhere may have gained dependencies there, so it always takes the long way.
            if (
                has_plain_routes
                and getattr(scope.get("app"), "router", None) is router
                and not self.dependant.dependencies
                and getattr(self, "max_body_size", None) is None
                and scope["method"] in self.methods
            ):
                await task(scope, receive, send, scope["path_params"].pop(REST, ""))
            else:
                scope[_READ] = read = _AlreadyRead(receive)
                await super().handle(scope, read.record, send)

    async def endpoint(response: Response) -> Response:
        return _TaskResponse(routed, response)

    options: dict[str, Any] = {"dependencies": dependencies, "name": task.name}
    router.add_api_route(
        with_rest(path), endpoint, methods=methods, include_in_schema=False, route_class_override=TaskRoute, **options
    )
    # The route above answers everything. OpenAPI wants one for each method, with the path's own parameters.
    operations = Operations(task)
    if task._tokens:
        options["dependencies"] = [*dependencies, Depends(HTTPBearer(auto_error=False))]
    options["status_code"] = operations.status
    shown_path = path if path or router.prefix else "/"
    for method in WITH_BODY if operations.needs_body and not chosen else methods:
        if method not in _UNDOCUMENTED:
            described, operation = _with_path_parameters(endpoint, path), operations.operation(method)
            router.add_api_route(shown_path, described, methods=[method], openapi_extra=operation, **options)


def _with_path_parameters(endpoint: Any, path: str) -> Any:
    async def described(ultra_response: Response, **_: Any) -> Any:
        return await endpoint(ultra_response)

    own = list(inspect.signature(described).parameters.values())[:-1]
    for name, convertor in compile_path(path)[2].items():
        annotation = inspect.signature(convertor.convert, eval_str=True).return_annotation
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation))
    described.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return described


class _AlreadyRead:
    """Keeps what dependencies read of a body, as one that takes a form's field does, so that the task gets it all."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._spool = Spool()
        self._last: Any = None
        self._is_recording = True

    async def record(self) -> Any:
        message = await self._receive()
        if self._is_recording:
            self._spool.put(message.get("body", b""))
            self._last = {**message, "body": b""}
        return message

    def replay_before(self, receive: Receive) -> Receive:
        async def replay() -> Any:
            if chunk := self._spool.take():
                return {"type": "http.request", "body": chunk, "more_body": True}
            last, self._last = self._last, None
            return last or await receive()

        self._is_recording = False
        return replay if self._last else receive


class _TaskResponse(Response):
    """Runs the task where FastAPI would send a response: after its dependencies, and before they exit."""

    def __init__(self, routed: _Routed, from_dependencies: Response) -> None:
        self.background = None
        self.status_code = 200
        self.raw_headers = list(from_dependencies.raw_headers)
        self._routed = routed

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_with_headers(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] += self.raw_headers
            await send(message)

        receive = scope.pop(_READ).replay_before(receive) if _READ in scope else receive
        await self._routed(scope, receive, send_with_headers if self.raw_headers else send)
        if self.background is not None:
            await self.background()
