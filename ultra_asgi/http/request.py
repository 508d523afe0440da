"""A request's head becomes the fields of a document."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ultra_asgi.http.memo import remember
from ultra_asgi.http.paths import requote, route_path, wsgi_text
from ultra_asgi.http.query import parse_query
from ultra_asgi.redaction import CREDENTIALS

ADDRESS_FIELDS = frozenset({"server_ip", "server_port", "client_ip", "client_port"})
ADAPTER_FIELDS = ADDRESS_FIELDS | {"uri", "method", "query", "task_name", "path_info", "path_params"}
_RESERVED = ADAPTER_FIELDS | {"content", "status"}
_READ_BY_ADAPTER = CREDENTIALS | {"content-encoding", "content-length", "content-type"}
_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")
_UNKNOWN = (None, None)
_MAX_SHAPE = 2000


class RequestReader:
    """Builds every field but `content`, or, given `reads`, skips what nobody will read."""

    def __init__(self, task_name: str, reads: frozenset[str] | None = None) -> None:
        self._task_name = task_name
        self._headers = None if reads is None else reads | _READ_BY_ADAPTER
        self._query = reads is None or "query" in reads
        self._place = reads is None or not reads.isdisjoint(ADAPTER_FIELDS - {"query"})
        # From a header's name as a server gives it to its field's name, or to "" where it is dropped.
        self._asgi_names: dict[bytes, str] = {}
        self._wsgi_shapes: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        keys = {name: _wsgi_key(name) for name in self._headers or () if self._field_name(name)}
        self._wsgi_wanted = [(key, name) for name, key in keys.items() if _wsgi_header(key) == name]

    def from_scope(self, scope: Mapping[str, Any], path_info: str | None = None) -> dict[str, Any]:
        query = scope.get("query_string", b"").decode("latin1")
        if self._place:
            path = scope["path"]
            if path_info is None:
                path_info = route_path(scope) if scope.get("root_path") else path
            raw_path = scope.get("raw_path")
            uri = raw_path.decode("latin1") if raw_path else requote(path)
            server_ip, server_port = scope.get("server") or _UNKNOWN
            client_ip, client_port = scope.get("client") or _UNKNOWN
            if type(server_port) is not int:
                server_ip, server_port = _address(server_ip, server_port)
            if type(client_port) is not int or not client_port:
                client_ip, client_port = _address(client_ip, client_port)
            fields = {
                "uri": f"{uri}?{query}" if query and "?" not in uri else uri,
                "method": scope["method"],
                "query": parse_query(query) if query and self._query else {},
                "task_name": self._task_name,
                "path_info": path_info,
                "server_ip": server_ip,
                "server_port": server_port,
                "client_ip": client_ip,
                "client_port": client_port,
            }
            if scope.get("path_params"):
                fields["path_params"] = dict(scope["path_params"])
        else:
            fields = {"query": parse_query(query)} if self._query else {}
        names = self._asgi_names
        for header, value in scope["headers"]:
            try:
                name = names[header]
            except (KeyError, TypeError):
                name = remember(names, bytes(header), self._field_name(header.lower().decode("latin1")))
            if name:
                if name not in fields:
                    fields[name] = value.decode("latin1")
                else:
                    fields[name] += ("; " if name == "cookie" else ", ") + value.decode("latin1")
        return fields

    def from_environ(self, environ: Mapping[str, Any]) -> dict[str, Any]:
        query = environ.get("QUERY_STRING", "")
        if self._place:
            path = environ.get("PATH_INFO", "")
            uri = environ.get("RAW_URI") or environ.get("REQUEST_URI")
            if not uri:
                uri = requote(wsgi_text(environ.get("SCRIPT_NAME", "") + path))
            server_ip, server_port = _address(environ.get("SERVER_NAME"), environ.get("SERVER_PORT"))
            client_ip, client_port = _address(environ.get("REMOTE_ADDR"), environ.get("REMOTE_PORT"))
            fields = {
                "uri": f"{uri}?{query}" if query and "?" not in uri else uri,
                "method": environ["REQUEST_METHOD"],
                "query": parse_query(query) if query and self._query else {},
                "task_name": self._task_name,
                "path_info": path if path.isascii() else wsgi_text(path),
                "server_ip": server_ip,
                "server_port": server_port,
                "client_ip": client_ip,
                "client_port": client_port,
            }
            if "wsgiorg.routing_args" in environ and (path_params := environ["wsgiorg.routing_args"][1]):
                fields["path_params"] = dict(path_params)
        else:
            fields = {"query": parse_query(query)} if self._query else {}
        if self._wsgi_wanted:
            for key, name in self._wsgi_wanted:
                if key in environ:
                    fields[name] = environ[key]
        else:
            for key, name in self._wsgi_shapes.get(keys := tuple(environ)) or self._learn_shape(keys):
                fields[name] = environ[key]
        # Servers give these as empty where they were not sent.
        if fields.get("content-type") == "":
            del fields["content-type"]
        if fields.get("content-length") == "":
            del fields["content-length"]
        return fields

    def _learn_shape(self, keys: tuple[str, ...]) -> list[tuple[str, str]]:
        """Pair each header's key with its field. Requests come in few shapes, so the answer is kept."""
        pairs = [(key, name) for key in keys if (name := self._field_name(_wsgi_header(key)))]
        return remember(self._wsgi_shapes, keys, pairs) if sum(map(len, keys)) < _MAX_SHAPE else pairs

    def _field_name(self, name: str) -> str:
        wanted = name not in _RESERVED and (self._headers is None or name in self._headers)
        return name if wanted else ""


@lru_cache(maxsize=1024)
def _address(host: Any, port: Any) -> tuple[str | None, int | None]:
    """Servers give ports as text, and a unix socket's path or nothing in place of an address."""
    if not host or "/" in host:
        return _UNKNOWN
    try:
        return host, int(port or 0) or None
    except ValueError:
        return host, None


def _wsgi_key(name: str) -> str:
    key = name.upper().replace("-", "_")
    return key if key in _UNPREFIXED else f"HTTP_{key}"


def _wsgi_header(key: str) -> str:
    is_header = key.startswith("HTTP_") or key in _UNPREFIXED
    return key.removeprefix("HTTP_").replace("_", "-").lower() if is_header else ""
