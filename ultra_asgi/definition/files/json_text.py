"""Read JSON. No JSON library tells lines, so a scan of the text, once it is known to be valid, finds them."""

import json
import re

from ultra_asgi.definition.files.tree import Tree, refusal, too_deep

MAX_VALUES = 250_000

TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}]++|[\[\]{}\n]')


def read_json(text: str) -> Tree:
    # Not strict: people paste tabs and line breaks into strings, and nothing else can be meant by them.
    decode = json.JSONDecoder(strict=False).decode
    try:
        json.JSONDecoder(strict=False, parse_int=len).decode(text)
    except json.JSONDecodeError as error:
        raise refusal(f"malformed JSON at column {error.colno}: {_cause(error)}", error.lineno) from None
    except RecursionError:
        raise too_deep() from None
    tree = Tree(MAX_VALUES)
    line = 1
    for found in TOKEN.finditer(text):
        token = found[0]
        if token in "[{":
            tree.start([] if token == "[" else {}, line)
        elif token in "]}":
            tree.end()
        elif token in ("NaN", "Infinity", "-Infinity"):
            raise refusal(f'JSON has no {token}; write null, or "{token}" for the text', line)
        elif token != "\n":
            try:
                tree.scalar(decode(token), line)
            except ValueError:
                raise refusal("the number has too many digits; put it in quotes", line) from None
        line += token.count("\n")
    return tree


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "remove the comma after the last member"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove it, or name the file .yaml and begin the comment with #"
    if rest.startswith(("'", "“", "”", "‘", "’")):
        return f'JSON takes only straight double quotes; write " for {rest[0]}'
    if rest[:1] and not rest[0].isprintable():
        return f"remove the invisible character U+{ord(rest[0]):04X}"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at")
