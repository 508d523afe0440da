"""Where a task's own URL ends, on servers that disagree about it."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote


def below(prefix: str, path: str) -> str | None:
    """Give what follows `prefix` in `path`, or `None` where `path` lies elsewhere."""
    rest = path[len(prefix) :]
    return rest if path.startswith(prefix) and rest[:1] in ("", "/") else None


def route_path(scope: Mapping[str, Any]) -> str:
    """Give an ASGI request's path below `root_path`.

    uvicorn's `path` begins with the server's root and others' does not; a Starlette mount adds itself to the root.
    """
    path: str = scope["path"]
    root = scope.get("root_path")
    if not root:
        return path
    for prefix in (root, root.removeprefix(scope.get("app_root_path", ""))):
        if (rest := below(prefix.rstrip("/"), path)) is not None:
            return rest
    return path


def wsgi_text(path: str) -> str:
    """Decode a WSGI path, whose characters are its UTF-8 bytes."""
    try:
        return path.encode("latin-1").decode()
    except UnicodeError:  # httpx gives text that is already decoded.
        return path


def requote(path: str) -> str:
    """Stand in for the path as it was sent, where the server does not keep that."""
    return quote(path, safe="/:@!$&'()*+,;=", errors="replace")
