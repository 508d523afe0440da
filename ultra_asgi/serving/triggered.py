"""The Triggered task: posted documents go in, and all outputs come back."""

from collections.abc import Callable
from typing import Any, Unpack

from ultra_asgi.engine.servable import Servable
from ultra_asgi.serving.task import Settings, UltraTask


class TriggeredTask(UltraTask):
    """Answer with all outputs, as a streamed JSON array, or as NDJSON where `accept` asks for it."""

    def __init__(self, pipeline: Servable | Callable[..., Any], **settings: Unpack[Settings]) -> None:
        settings["type"] = "triggered"
        super().__init__(pipeline, **settings)


def task_for(pipeline: Servable | Callable[..., Any], **settings: Unpack[Settings]) -> UltraTask:
    """Make the kind of task that a pipeline's `task:` block asks for."""
    usual = pipeline.task_settings.get("type") if isinstance(pipeline, Servable) else None
    return (TriggeredTask if settings.get("type", usual) == "triggered" else UltraTask)(pipeline, **settings)
