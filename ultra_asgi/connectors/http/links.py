"""Read a `Link` header (RFC 8288). httpx's reader loses links that hold `;` or `=`, or have several relations."""

import re

_LINK = re.compile(r"""<([^<>]*+)>((?:"[^"]*+"|[^<"])*+)""")
_PARAMETER = re.compile(r""";\s*+([\w*-]++)\s*+=\s*+("[^"]*+"|[^\s;,]*+)""")


def links_in(header: str) -> dict[str, str]:
    """Give the URL for each relation."""
    return {
        relation: url.strip()
        for url, parameters in _LINK.findall(header)
        for name, value in _PARAMETER.findall(parameters)
        if name.lower() == "rel"
        for relation in value.strip("\"'").lower().split()
    }
