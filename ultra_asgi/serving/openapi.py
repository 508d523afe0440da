"""Describe tasks in OpenAPI 3.1, from the schemas that their steps and annotations declare."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from msgspec import UNSET

from ultra_asgi import jsonio
from ultra_asgi.http.request import ADAPTER_FIELDS
from ultra_asgi.serving.lifecycle import Task

Schema = dict[str, Any]

WITH_BODY = ("POST", "PUT", "PATCH")
MAX_REFERENCES = 2000

_NOT_PARAMETERS = ADAPTER_FIELDS | {"content", "accept", "authorization", "content-type", "content-length"}
_DATA = ("const", "default", "enum", "example", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_ONLY_AT_A_ROOT = ("$defs", "definitions", "$schema", "$id", "$anchor", "discriminator")
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array"}
_PROBLEM = {
    "title": "Problem",
    "type": "object",
    "properties": {
        "status": {"type": "integer"},
        "title": {"type": "string"},
        "detail": {},
        "request_id": {"type": "string"},
    },
}


class Operations:
    """What one task takes and gives. Path parameters are left to whoever knows the path."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.description, inputs, output, status = task.pipeline.interface()
        self._inputs = [_standalone(each) for each in inputs]
        self._output = _standalone(output) if output else {}
        self._is_triggered = task.settings.type == "triggered"
        self.status = 200 if self._is_triggered else status
        self._is_bytes = task.settings.view == "binary" or task.settings.body == "raw"
        self._bodies = [] if self._is_triggered else list(_members(self._inputs, "content"))
        self.needs_body = any(is_required for _, is_required in self._bodies)

    def operation(self, method: str) -> Schema:
        answer = {"description": "The answer.", "content": self._answer()}
        problem = {"description": "A problem.", "content": {"application/problem+json": {"schema": _PROBLEM}}}
        responses = {str(self.status): answer, **({"422": problem} if self._inputs else {}), "default": problem}
        return {
            **({"description": self.description} if self.description else {}),
            **({"parameters": parameters} if (parameters := list(self._parameters())) else {}),
            **({"requestBody": self._body()} if method in WITH_BODY else {}),
            "responses": responses,
        }

    def _body(self) -> Schema:
        if self._is_bytes:
            return {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
        schema = _all_of(self._inputs if self._is_triggered else [each for each, _ in self._bodies])
        if self._is_triggered:
            schema = {"anyOf": [schema, {"type": "array", "items": schema}]} if schema else {}
        return {"required": self.needs_body, "content": {"application/json": {"schema": schema}}}

    def _answer(self) -> Schema:
        if self._is_triggered:
            array = {"type": "array", "items": self._output}
            return {"application/json": {"schema": array}, "application/x-ndjson": {"schema": self._output}}
        return {"application/json": {"schema": self._output.get("properties", {}).get("content", self._output)}}

    def _parameters(self) -> Iterator[Schema]:
        if self._is_triggered:
            for name in self._task.settings.query_params:  # Without their defaults, which are the server's business.
                kind = _TYPES.get(type(self._task.params[name]), "string")
                yield {"name": name, "in": "query", "required": False, "schema": {"type": kind}}
            return
        queries = [schema for schema, _ in _members(self._inputs, "query")]
        for place, schemas in (("query", queries), ("header", self._inputs)):
            for name in _names(schemas):
                if place == "query" or name not in _NOT_PARAMETERS:
                    members, are_required = zip(*_members(schemas, name), strict=True)
                    schema = _all_of(members) or {"type": "string"}
                    yield {"name": name, "in": place, "required": any(are_required), "schema": schema}


def document(tasks: Mapping[str, Task], title: str = "ultra-asgi") -> Schema:
    """Describe the tasks that are served at these paths."""
    paths: dict[str, Schema] = {}
    for path, task in tasks.items():
        operations = Operations(task)
        security: Schema = {"security": [{"bearer": []}]} if task.settings.token is not UNSET else {}
        paths[path] = {
            method.lower(): {"summary": task.name, "operationId": f"{method.lower()}_{task.name}"}
            | operations.operation(method)
            | security
            for method in (("POST",) if operations.needs_body else ("GET", "POST"))
        }
    described: Schema = {"openapi": "3.1.0", "info": {"title": title, "version": "1"}, "paths": paths}
    if any(task.settings.token is not UNSET for task in tasks.values()):
        described["components"] = {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}}
    return described


def _parts(schemas: Sequence[Any]) -> Iterator[Schema]:
    for schema in schemas:
        if isinstance(schema, dict):
            yield schema
            yield from _parts(schema.get("allOf", ()))


def _names(schemas: Sequence[Any]) -> list[str]:
    named = (name for each in _parts(schemas) for name in (*each.get("properties", ()), *each.get("required", ())))
    return list(dict.fromkeys(named))


def _members(schemas: Sequence[Any], name: str) -> Iterator[tuple[Any, bool]]:
    """Give what each of `schemas` says of the member `name`, and whether it requires it."""
    for each in _parts(schemas):
        if name in each.get("properties", ()) or name in each.get("required", ()):
            yield each.get("properties", {}).get(name, {}), name in each.get("required", ())


def _all_of(schemas: Sequence[Any]) -> Schema:
    distinct = list({jsonio.encode(each): each for each in schemas if isinstance(each, dict) and each}.values())
    return {"allOf": distinct} if distinct[1:] else next(iter(distinct), {})


def _standalone(schema: Mapping[str, Any]) -> Any:
    """Write each `$ref` in place, since a host's document has other roots. Where one recurs, anything is allowed."""
    root, budget = jsonio.decode(jsonio.encode(schema)), iter(range(MAX_REFERENCES))

    def written(value: Any, open_references: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [written(each, open_references) for each in value]
        if not isinstance(value, dict):
            return value
        result = {}
        for word, member in value.items():
            if word in _BY_NAME and isinstance(member, dict):
                result[word] = {name: written(each, open_references) for name, each in member.items()}
            elif word not in (*_ONLY_AT_A_ROOT, "$ref"):
                result[word] = member if word in _DATA else written(member, open_references)
        reference = value.get("$ref")
        if not isinstance(reference, str) or reference in open_references or next(budget, None) is None:
            return result
        target = written(resolve(root, reference), (*open_references, reference))
        return target | result if target.keys().isdisjoint(result) else {"allOf": [target, result]}

    return written(root, ("#",))


def resolve(root: Mapping[str, Any], reference: str) -> Schema:
    """Give the schema that a `$ref` within `root` points to. One that points elsewhere allows anything."""
    found: Any = root if reference.partition("/")[0] == "#" else None
    for part in reference.split("/")[1:]:
        if isinstance(found, list):
            found = {str(position): each for position, each in enumerate(found)}
        key = unquote(part).replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, Mapping) else None
    return dict(found) if isinstance(found, Mapping) else {}
