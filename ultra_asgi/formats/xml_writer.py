"""Write documents as XML, in the shape that the reader gives them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from xml.parsers.expat import ExpatError, ParserCreate

import msgspec

from ultra_asgi.document import Document
from ultra_asgi.document.streams import Gatherer
from ultra_asgi.errors import needs_extra
from ultra_asgi.redaction import to_json

with needs_extra("xml"):
    import xmltodict  # type: ignore[import-untyped]

_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class XmlWriter(Gatherer):
    """Puts each document in an `element` under `root`. Without a root, the one document names its own."""

    def __init__(self, root: str | None, element: str) -> None:
        self._root = root
        self._element = element
        self._opening = _DECLARATION + (f"<{root}>" if root else "")

    def add(self, documents: list[Document], source: str) -> Iterable[bytes]:
        plain = msgspec.json.decode(to_json(documents))
        if self._root:
            tree = _with_xml_names({self._element: plain})
        elif self._opening and len(plain) == 1 and _is_one_element(plain[0]):
            tree = _with_xml_names(plain[0])
        else:
            raise ValueError("without a `root`, the stream must be one document that has one field")
        text = self._opening + xmltodict.unparse(tree, full_document=False)
        if found := _NOT_IN_XML.search(text):
            raise ValueError(f"XML cannot hold the character U+{ord(found[0]):04X}")
        self._opening = ""
        return (text.encode(),)

    def finish(self) -> Iterable[bytes]:
        return (f"{self._opening}</{self._root}>\n".encode(),) if self._root else ()


def xml_name(text: str) -> str:
    """Spell what a name cannot hold as SQL/XML does: `first name` is `first_x0020_name`."""
    return _cached_name(text) if len(text) < 100 else _cached_name.__wrapped__(text)


@lru_cache(maxsize=1024)
def _cached_name(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.-]*(?::[A-Za-z_][\w.-]*)?", text, re.ASCII):
        return text
    parts = (each if _may_stand(each, bool(place)) else f"_x{ord(each):04X}_" for place, each in enumerate(text))
    return "".join(parts) or "_"


@lru_cache(maxsize=4096)
def _may_stand(character: str, after_first: bool) -> bool:
    """Editions of XML differ on the letters of a name, so the strictest judge is a parser."""
    try:
        ParserCreate().Parse(f"<{'a' * after_first}{character}a/>", True)
    except ExpatError:
        return False
    return character != ":"


def _is_one_element(tree: Any) -> bool:
    return isinstance(tree, dict) and len(tree) == 1 and not isinstance(next(iter(tree.values())), list)


def _with_xml_names(value: Any, in_list: bool = False) -> Any:
    if isinstance(value, list):
        members = [_with_xml_names(member, in_list=True) for member in value]
        return {"item": members} if in_list else members
    if not isinstance(value, dict):
        return value
    fields = {}
    for name, member in value.items():
        is_scalar = not isinstance(member, dict | list)
        if is_scalar and name.startswith("@"):
            fields["@" + xml_name(name[1:])] = member
        else:
            fields[name if is_scalar and name == "#text" else xml_name(name)] = _with_xml_names(member)
    if len(fields) < len(value):
        raise ValueError("two fields of a document have the same name in XML")
    return fields
