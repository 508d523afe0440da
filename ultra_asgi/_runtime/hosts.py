"""What a task relies on in Starlette beyond its documented interface. These buy correct answers, not speed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any


async def prevent_clean_end(send: Callable[[Any], Awaitable[None]]) -> None:
    """Keep any middleware from ending a response whose stream has failed.

    `BaseHTTPMiddleware`, which `@app.middleware` also is, ends the body itself before it passes an error on. The one
    message after which it does not is `pathsend`. No app can tell whether it is behind one, so this is always sent.
    A server refuses that message in mid-body, and then breaks the connection as it would have anyway.
    """
    pathsend = {"type": "http.response.pathsend", "path": "", "more_body": True}
    with suppress(Exception):
        await send(pathsend)
        # A middleware between may drop the types that it does not know. Starlette also takes the message from a body.
        await send({"type": "http.response.body", "body": pathsend, "more_body": True})


def match_without_naming(route: Any, wider_path: str) -> None:
    """Make a Starlette route match `wider_path`, without `url_for` asking for the parameters that this adds."""
    from starlette.routing import compile_path

    route.path_regex, _, convertors = compile_path(wider_path)

    class Convertors(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            return convertors[name]

    route.param_convertors = Convertors(route.param_convertors)
