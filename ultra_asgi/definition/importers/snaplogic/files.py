"""The snaps that read, write, parse and format binary data."""

import os
import re
from typing import Any

from ultra_asgi.definition.importers.snaplogic.export import Code
from ultra_asgi.definition.importers.snaplogic.parts import Parts, StepData, Untranslatable, single, step
from ultra_asgi.definition.importers.snaplogic.settings import SnapSettings, is_unset
from ultra_asgi.expressions import Expression, quote
from ultra_asgi.expressions.literals import unescape

_FOR_REMOTE_STORES = (
    "preventURLEncoding|enableStaging|advancedProperties|cannedAcls|s3.*|Filter|Directory|ignoreEmptyResult"
)
_OWN_STORE = re.compile(r"""^(['"`]?)(?:sldb:/*|file://(?=/))""")
_SCHEME = re.compile(r"([a-z][a-z0-9+]+):/", re.IGNORECASE)


def retry(count: int, delay: int) -> dict[str, int] | None:
    return {"count": count, "delay": max(delay, 0)} if count > 0 else None


def _place(settings: SnapSettings, name: str) -> str:
    """Take a file's name, which must lead to a file in the export's folder."""
    value = settings.take(name)
    if isinstance(value, Code):
        path = settings.checked(_OWN_STORE.sub(r"\1", value.source))
        first = Expression(path).parts()[0]
        params = () if isinstance(first, str) else sorted(first.params & settings.export.params.keys())
        starts = [first] if isinstance(first, str) else [str(settings.export.params[each].value) for each in params]
        path = path if path[0] in "$'\"`(" else f"({path})"
    elif isinstance(value, str) and value.strip():
        path = _OWN_STORE.sub("", value.strip())
        starts = [path]
        path = path if re.fullmatch(r"[^\W_][\w ./-]*", path) else quote(path)
    else:
        raise Untranslatable("it names no file")
    folder = settings.export.original.folder
    for start in starts:
        if scheme := _SCHEME.match(start):
            raise Untranslatable(f"its file is on {scheme[1]}, and only files beside the export are reached")
        if not (folder / os.path.normpath(folder / start)).is_relative_to(folder):
            raise Untranslatable(f"{start[:100]} is outside the export's folder")
    return path


def _file_step(kind: str, settings: SnapSettings, name: str, **more: Any) -> StepData:
    settings.ignore(_FOR_REMOTE_STORES)
    retries = retry(settings.number("retries"), settings.number("retryInterval", 1))
    return step(kind, path=_place(settings, name), **more, retry=retries)


def file_reader(settings: SnapSettings) -> Parts:
    url = settings.snap.settings.get("filePath")
    if isinstance(url, str) and re.fullmatch(r"https?://[^\s${}`\\]+", url) and is_unset(settings.snap.account):
        settings.ignore(f"filePath|retries|retryInterval|{_FOR_REMOTE_STORES}")
        return single("http", url=url, binary=True)
    return Parts({"": _file_step("file_reader", settings, "filePath")})


def unzip(settings: SnapSettings) -> Parts:
    if settings.snap.takes_binary:
        settings.ignore(f"filePath|retries|retryInterval|{_FOR_REMOTE_STORES}")
        return single("zip_reader")
    return Parts({"archive": file_reader(settings).steps[""], "": step("zip_reader")})


def file_writer(settings: SnapSettings) -> Parts:
    settings.ignore("flushIntervalKb|createDir|validate")
    actions = {"overwrite": None, "append": "append", "ignore": "skip", "error": "fail"}
    own = _file_step("file_writer", settings, "filename", if_exists=settings.choice("fileAction", actions, None))
    if not settings.flag("writeEmptyFile"):
        own["write_empty"] = False
    result = {"result": step("mapper", map={"$filename": "$path", "$size": "$size"})} if settings.snap.outputs else {}
    return Parts({"": own, **result})


def _character(settings: SnapSettings, name: str, default: str) -> str:
    text = settings.text(name, default)
    text = unescape(text) if re.fullmatch(r"\\t|\\u[0-9a-cA-C][0-9a-fA-F]{3}|\\\\", text) else text
    if len(text) > 1:
        raise Untranslatable(f'its {name} "{text[:100]}" has more than one character')
    return text


def _charset(settings: SnapSettings) -> str | None:
    name = settings.text("charset")
    return None if name.lower() in ("", "auto bom detect", "utf-8") else name


def _names(settings: SnapSettings, table: str) -> list[str]:
    return [row.text(".*") for row in settings.rows(table)]


def csv_parser(settings: SnapSettings) -> Parts:
    settings.ignore("errorPolicy|ignoreEmptyData")
    if len(settings.snap.inputs) > 1:
        raise Untranslatable("it takes the columns' types from a second input view")
    has_header, columns = settings.flag("containsHeader", default=True), _names(settings, "columnList")
    expected = columns if settings.flag("validateHeaders") and has_header else []
    columns = [] if expected else columns
    own = step("csv_parser", delimiter=_character(settings, "delimiter", ","), charset=_charset(settings))
    mark = _character(settings, "quoteCharacter", '"')
    if mark != '"':
        own["quote"] = mark or None
    if columns or not has_header:
        own["header"] = has_header
    own |= step(
        "csv_parser",
        columns=columns,
        escape=_character(settings, "escapeChar", ""),
        skip_lines=settings.number("skipLines") or None,
        trim=not settings.flag("preserveSurroundingSpaces"),
    )
    if expected:
        differs = f"$.keys().join('\\n') != {quote(chr(10).join(expected))}"
        guard = step("fail", when=differs, status=400, message=quote(f"the columns must be {', '.join(expected)}"))
        return Parts({"": own, "columns": guard})
    if has_header or columns:
        return Parts({"": own})
    renamed = "$.mapKeys((cell, name) => 'field' + name.split('_')[1].padStart(3, '0'))"
    return Parts({"": own, "names": step("mapper", map={"$": renamed})})


def csv_formatter(settings: SnapSettings) -> Parts:
    settings.ignore("errorPolicy")
    modes = {"all": "all", "minimal": None, "nonnumeric": "non_numeric", "none": "none"}
    quoting, escape = settings.choice("quoteMode", modes, "all"), _character(settings, "escapeChar", "")
    names, delimiter = _names(settings, "userDefinedHeader"), _character(settings, "delimiter", ",")
    columns, mark = settings.flag("useDefinedHeader") and names, _character(settings, "quoteCharacter", '"')
    own = step(
        "csv_formatter",
        delimiter=delimiter != "," and delimiter,
        charset=_charset(settings),
        columns=columns,
        quoting=quoting if mark else "none",
        quote=mark != '"' and mark,
        escape=(quoting == "none" or not mark) and escape,
        newline=settings.choice("newlineCharacter", {"lf": "lf", "crlf": None, "cr": "cr"}, "lf"),
        bom=settings.flag("writeBOM"),
    )
    if not settings.flag("writeHeader", default=True):
        own["header"] = False
    if settings.flag("ignoreEmptyStream") and columns:
        own["write_empty"] = False
    return Parts({"": own})


def json_parser(settings: SnapSettings) -> Parts:
    settings.ignore("ignoreEmpty.*|allowNonStandard.*")  # What they would let through fails the step.
    lines = settings.flag("jsonLines")
    if settings.flag("arrayElementsAsDocuments", default=True) or lines:
        return single("json_parser", lines=lines)
    return Parts({"": step("to_document", format="json"), "content": step("mapper", map={"$": "$content"})})


def json_formatter(settings: SnapSettings) -> Parts:
    settings.ignore("deriveSchemaLimit")
    content, lines = settings.checked(settings.source("contentPath") or "$"), settings.flag("jsonLines")
    indent = settings.flag("prettyPrint") and not lines and 2
    skips_empty = settings.flag("ignoreEmptyStream")
    if settings.flag("formatSingleDocument"):
        text = f"JSON.stringify({content}{', null, 2' * bool(indent)})" + " + '\\n'" * lines
        fields = {"$content": text, "$['content-type']": "'application/json'"}
        return Parts({"": step("mapper", map=fields), "as_binary": step("to_binary")})
    own = step("json_formatter", lines=lines, indent=indent)
    if skips_empty and not lines:
        own["write_empty"] = False
    return Parts({"": own} if content == "$" else {"content": step("mapper", map={"$": content}), "": own})


def _codec(settings: SnapSettings) -> str:
    codecs = ("none", "bytearray", "document", "encodebase64", "decodebase64")
    return settings.choice("codec|.*cod(ec|e|ing).*", {name: name for name in codecs}, "none")


def binary_to_document(settings: SnapSettings) -> Parts:
    settings.ignore("ignoreEmpty.*")
    codec = _codec(settings)
    formats = {"bytearray": "bytes", "document": "json", "encodebase64": "base64"}
    own = step("to_document", format=formats.get(codec, "text"))
    if codec == "decodebase64":
        decoded = step("mapper", pass_through=True, map={"$content": "Base64.decodeAsBinary($content.trim())"})
        return Parts({"": own, "decoded": decoded})
    return Parts({"": own, "content": step("mapper", map={"$": "$content"})} if codec == "document" else {"": own})


def document_to_binary(settings: SnapSettings) -> Parts:
    codec = _codec(settings)
    if codec == "document":
        return Parts({"content": step("mapper", map={"$content": "$"}), "": step("to_binary", format="json")})
    if codec == "encodebase64":
        encoded = step("mapper", pass_through=True, map={"$content": "Base64.encode($content)"})
        return Parts({"encoded": encoded, "": step("to_binary")})
    return single("to_binary", format=codec == "decodebase64" and "base64")
