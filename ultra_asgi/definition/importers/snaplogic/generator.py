"""The JSON Generator, whose text is JSON inside a Velocity template."""

import json
import re
from typing import Any

from ultra_asgi.definition.files.tree import MAX_DEPTH
from ultra_asgi.definition.importers.snaplogic.parts import Parts, Untranslatable
from ultra_asgi.definition.importers.snaplogic.settings import Settings
from ultra_asgi.expressions import quote

_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[[0-9]+\])*+"
_REFERENCE = re.compile(rf"\$!?(?:\{{({_NAME})\}}|({_NAME}))")
_TOKEN = re.compile(
    rf'(?P<text>"(?:\\.|[^"\\])*+"?)|(?P<comment>##[^\n]*|#\*.*?(?:\*#|\Z))|(?P<directive>#\{{?\w+)|{_REFERENCE.pattern}',
    re.DOTALL,
)
_MARK = "\ue000"  # Begins the text that stands for an expression while the JSON is parsed.


def json_generator(settings: Settings) -> Parts:
    template = _Template(settings)
    value = template.parsed(settings.text("editable_content"))
    is_stream = settings.flag("arrayElementsAsDocuments", default=True) and isinstance(value, list)
    documents = value if is_stream else [value]
    if settings.flag("passThroughProp|passThrough") and settings.snap.inputs:
        documents = [{**each, "original": f"{_MARK}$"} if isinstance(each, dict) else each for each in documents]
    elif not template.has_references:
        return Parts({"": {"kind": "generate", "documents": documents}})
    return Parts({"": {"kind": "generate", "expression": _as_setting(documents)}})


class _Template:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.has_references = False

    def parsed(self, text: str) -> Any:
        if _MARK in text:
            raise Untranslatable("its text holds the character U+E000")
        try:
            value = json.loads(_TOKEN.sub(self._as_json, text).strip() or "[]", strict=False)
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise Untranslatable(f"its text is not JSON: {error}") from None
        if _is_too_deep(value):
            raise Untranslatable(f"its text is nested more than {MAX_DEPTH // 2} levels deep")
        return value

    def _as_json(self, token: re.Match[str]) -> str:
        if token["directive"]:
            raise Untranslatable(f"its template uses {token['directive']}")
        if token["comment"]:
            return ""
        source = self._interpolated(json.loads(token[0], strict=False)) if token["text"] else _source(token[0])
        if source is None:
            return token[0]
        self.has_references = True
        return json.dumps(_MARK + self._settings.checked(source))

    def _interpolated(self, text: str) -> str | None:
        """Velocity leaves a name that it does not know as it is written."""
        pieces, end = [], 0
        for found in _REFERENCE.finditer(text):
            source = _source(found[0])
            if source.startswith("$") and self._settings.snap.inputs:
                source = f"({source} ?? {quote('' if found[0].startswith('$!') else found[0])})"
            elif source.removeprefix("_") not in self._settings.export.params:
                continue
            if text[found.end() : found.end() + 1] == "(":
                raise Untranslatable(f"its template calls {found[0]}")
            pieces += [quote(text[end : found.start()]), source]
            end = found.end()
        return " + ".join([*pieces, quote(text[end:])] if text[end:] else pieces) if pieces else None


def _source(reference: str) -> str:
    name = reference.strip("$!{}")
    return name if name.startswith("_") else f"${name}"


def _is_too_deep(value: Any, depth: int = 0) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > MAX_DEPTH // 2 or any(_is_too_deep(each, depth + 1) for each in members)


def _as_setting(value: Any) -> Any:
    if isinstance(value, dict):
        if any(key.startswith(_MARK) for key in value):
            raise Untranslatable("its template computes a field's name")
        return {key: _as_setting(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_setting, value))
    if not isinstance(value, str):
        return value
    return value.removeprefix(_MARK) if value.startswith(_MARK) else quote(value)
