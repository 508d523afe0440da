"""Keep a pipeline's `run_params` as they were, so that cached steps and those that run again see one id or time."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ultra_asgi.engine.model import Graph
from ultra_asgi.preview.credentials import Secrets
from ultra_asgi.preview.digests import digest
from ultra_asgi.preview.records import RunParamsRecord
from ultra_asgi.preview.values import Unstorable, freeze, thaw

Compute = Callable[[Any, Mapping[str, Any]], Any]


class RunParams:
    def __init__(self, graph: Graph, last: RunParamsRecord | None, secrets: Secrets) -> None:
        self._secrets = secrets
        self._source = digest((graph.definition.data.get("run_params"), dict(graph.params)))
        self._values: dict[str, Any] = {}
        self.edition = os.urandom(8)
        if last and last.source == self._source and (data := secrets.put_back(last.values)):
            self._values, self.edition = thaw(data), last.edition
        self.computes = {name: partial(self._once, name, compute) for name, compute in graph.run_params.items()}

    def _once(self, name: str, compute: Compute, *arguments: Any) -> Any:
        if name not in self._values:
            self._values[name] = compute(*arguments)
        return self._values[name]

    def record(self) -> RunParamsRecord | None:
        try:
            return RunParamsRecord(self._source, self.edition, self._secrets.cut_out(freeze(self._values)))
        except Unstorable:
            return None
