"""The page that shows an OpenAPI document: Swagger UI, with every file served from here."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ultra_asgi.document import Document
from ultra_asgi.errors import HTTPError

# Its addresses are relative, so that it also works behind a proxy's prefix.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"""
_START = 'SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null, deepLinking: true});'
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
_SCRIPT = "text/javascript; charset=utf-8"
_LIBRARY = {"/docs/swagger-ui.css": "text/css; charset=utf-8", "/docs/swagger-ui-bundle.js": _SCRIPT}

PATHS = ("/docs", "/docs/start.js", *_LIBRARY)


def answer(path: str) -> Document:
    """Give the file at one of `PATHS`."""
    if path == "/docs":
        return {"content": _PAGE, "content-type": "text/html; charset=utf-8", "content-security-policy": _POLICY}
    if path in _LIBRARY:
        return {"content": _library_file(path), "content-type": _LIBRARY[path], "cache-control": "max-age=3600"}
    return {"content": _START, "content-type": _SCRIPT}


@cache
def _library_file(path: str) -> bytes:
    package = find_spec("swagger_ui")  # Importing it would load a template engine, which is not needed.
    if package is None or package.origin is None:
        raise HTTPError(404, "install swagger-ui-py to see this page")
    return (Path(package.origin).parent / "static" / path.removeprefix("/docs/")).read_bytes()
