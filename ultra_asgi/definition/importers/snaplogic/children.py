"""Pipeline Execute, whose child is another export beside this one."""

import glob
from pathlib import PurePosixPath
from typing import Any

from ultra_asgi.definition.files import read_file
from ultra_asgi.definition.importers.snaplogic.export import Code, Export, read_export
from ultra_asgi.definition.importers.snaplogic.files import retry
from ultra_asgi.definition.importers.snaplogic.parts import Parts, Untranslatable, pass_on, step
from ultra_asgi.definition.importers.snaplogic.settings import Settings
from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions import Expression, quote, to_text

# What these give depends on all the documents of a run.
_WHOLE_RUN = ("sort", "aggregate", "multijoin", "sequence", "head", "tail", "exit", "formatter", "groupbyn", "gate")
_AS_TEXT = "(value => value instanceof Object || value instanceof Array ? JSON.stringify(value) : '' + value)"
_DATE = "_[0-9][0-9][0-9][0-9]_[0-9][0-9]_[0-9][0-9]"


def pipeline_execute(settings: Settings) -> Parts:
    settings.ignore("snaplex.*|execLabel|poolSize")
    file, child = _child(settings)
    reuses, batch_size = settings.flag("reuse"), settings.number("batchSize", 1)
    snaps = child.snaps.values()
    if (reuses or batch_size > 1) and any(snap.class_id.endswith(_WHOLE_RUN) for snap in snaps):
        raise Untranslatable(f"it gives several documents to one run of {file}, whose result depends on them all")
    params = {}
    for row in settings.rows("params"):
        name, value = row.text("paramName").strip(), _param(row)
        if name in child.params:  # The child cannot read any other.
            params[name] = value
    own = step(
        "pipeline",
        file=file,
        params=params,
        timeout=settings.number("timeout") or None,
        retry=retry(settings.number("retryLimit"), settings.number("retryInterval")),
    )
    snap, has_output = settings.snap, any(each.open_outputs for each in snaps)
    keeps_original = snap.inputs and not (reuses or batch_size > 1 or snap.takes_binary)
    if not snap.outputs or snap.gives_binary or (has_output and not keeps_original):
        return Parts({"": own})
    if snap.takes_binary:
        raise Untranslatable(f"it takes binary data, and {file} has no output")
    outputs = "[].concat($child ?? [])" if has_output else "[{status: 'Completed'}]"
    expression = f"{outputs}.map(output => ({{...output, original: $original}}))" if snap.inputs else outputs
    steps = {"original": pass_on(), "child": own, "outputs": step("generate", expression=expression)}
    connections = [{"from": "original", "to": "child"}, {"from": ["original", "child"], "to": "outputs"}]
    return Parts({"": step("pipeline", steps=steps, connections=connections)})


def _child(settings: Settings) -> tuple[str, Export]:
    """SnapLogic names an export after its pipeline, and may add the date."""
    folder, name = settings.export.original.folder, settings.text("pipeline").strip().removesuffix(".slp")
    base = PurePosixPath(name).name
    dated = sorted(glob.glob(f"{glob.escape(base)}{_DATE}.slp", root_dir=folder))
    for file in (f"{name.lstrip('/')}.slp", f"{base}.slp", *dated[-1:]):
        if base and (folder / file).is_file():
            try:
                return file, read_export(read_file(folder / file))
            except DefinitionError as error:
                raise Untranslatable(f"its child cannot be read: {error}") from None
    raise Untranslatable(f'there is no file "{base}.slp" beside the export')


def _param(row: Settings) -> Any:
    """A child gets each param as text."""
    value = row.take("paramValue")
    if not isinstance(value, Code):
        text = "" if value is None else to_text(value)
        return text if text[:1].isalnum() else quote(text)
    source = row.checked(value.source)
    is_param = source.startswith("_") and source[1:] in row.export.params
    is_text = source[0] in "'\"`" and isinstance(Expression(source).parts()[0], str)
    return source if is_param or is_text else f"{_AS_TEXT}({source})"
