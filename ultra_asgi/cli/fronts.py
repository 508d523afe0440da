"""Load a pipeline file on a front, which may lack the modules, files and secrets that its steps need."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ultra_asgi.cli.logs import note
from ultra_asgi.definition.importers import read_definition
from ultra_asgi.errors import DefinitionError
from ultra_asgi.pipeline import Pipeline

_WORKERS_OWN = ("params", "query_params", "capture", "idempotency")


def load_for_front(file: Path, params: dict[str, Any], kinds: dict[str, Callable[..., Any]]) -> Pipeline:
    """Give the pipeline where it loads, for its OpenAPI schemas, and otherwise only its name and task settings."""
    try:
        return Pipeline.load(file, params, kinds)
    except DefinitionError as error:
        definition = read_definition(file, params)
        data = definition.data
        if definition.mistakes or not (isinstance(data, Mapping) and isinstance(data.get("task") or {}, Mapping)):
            raise
        outline = {
            **{key: data[key] for key in ("name", "description") if key in data},
            "task": {key: value for key, value in (data.get("task") or {}).items() if key not in _WORKERS_OWN},
            "params": dict.fromkeys(params),
            "steps": {"workers": {"kind": "filter", "when": "true"}},
        }
        pipeline = Pipeline.from_definition(replace(definition, data=outline), params)
        note(f"{file}: its steps are left to the workers, since they do not load here:\n{error}")
        return pipeline
