"""Translate a SnapLogic export."""

from ultra_asgi.definition.importers.snaplogic.export import read_export
from ultra_asgi.definition.importers.snaplogic.settings import plain
from ultra_asgi.definition.importers.snaplogic.wiring import Wiring
from ultra_asgi.definition.importers.translation import Translation, given, translation
from ultra_asgi.definition.model import Definition, Place

__all__ = ["translate_export"]


def translate_export(original: Definition) -> Translation:
    export = read_export(original)
    if export.has_error_pipeline:
        advice = "clear it, and link the snaps' error views to a Pipeline Execute instead"
        original.report(f"an error pipeline is not supported; {advice}", "property_map", "settings", "error_pipeline")
    wiring = Wiring(export)
    captured = [name for name, param in export.params.items() if param.capture]
    data = {
        "name": export.label,
        "description": export.purpose,
        "params": {name: plain(param.value) for name, param in export.params.items()},
        "run_params": export.run_params,
        "task": {"type": "triggered", **given(query_params=captured)},
        "accounts": wiring.accounts,
        "steps": wiring.steps,
    }
    origins: dict[Place, Place] = {("steps", name): ("snap_map", id_) for name, id_ in wiring.snap_of.items()}
    result = translation(original, data, {("connections",): ("link_map",), **origins})
    result.data = {**result.data, "connections": wiring.connections}
    return result
