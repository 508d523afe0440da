"""Read YAML 1.2 as JSON's values: no tags, and dates and keys stay text.

Where a value only lacks quotes, it is reported, and reading goes on as if it had them, to find the other mistakes too.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from ultra_asgi.definition.files.quoting import is_unfinished, quoted, suspects, value_at
from ultra_asgi.definition.files.tree import MAX_DEPTH, Located, Tree, refusal, too_deep
from ultra_asgi.errors import DefinitionError, Mistake

MAX_VALUES = 100_000

# Each repair reads the file again, so their number and the text that they read are bounded.
_MAX_REPAIRS = 30
_MAX_REREAD = 1 << 18
_MAX_REPAIRED_LINE = 2000
_MAX_SUSPECTS = 8

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(
    rf"(?P<decimal>[-+]?{_DIGITS})|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    rf"|[-+]?(?:\.{_DIGITS}|{_DIGITS}(?:\.(?:{_DIGITS})?)?)(?:[eE][-+]?[0-9]+)?"
    r"|(?P<named>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
_NO_BREAK_SPACE = re.compile(r"(?:[\w$.]{1,60}:|-)?\xa0\S{0,20}")
_BLANKS = re.compile(r"[ \t]*")


class _Unquoted(Exception):
    """YAML misread `value`, which begins at `column` of the line at `index`."""

    def __init__(self, cause: str, index: int, column: int, value: str) -> None:
        self.cause, self.index, self.column, self.value = cause, index, column, value


def _unquoted(cause: str, mark: Any, in_brackets: bool) -> Exception:
    line = mark.buffer[mark.pointer - mark.column :].partition("\n")[0].removesuffix("\0")
    if len(line) > _MAX_REPAIRED_LINE or line.startswith("!!", mark.column):
        return refusal(f"{cause}; remove it, or put the value in quotes", mark.line + 1)
    return _Unquoted(cause, mark.line, mark.column, value_at(line, mark.column, in_brackets))


def read_yaml(text: str) -> Tree:
    lines = text.split("\n")
    repairs: list[Mistake] = []
    while True:
        try:
            tree = _YamlPass(lines).tree()
        except _Unquoted as found:
            line, right = lines[found.index], quoted(found.value)
            lines[found.index] = line[: found.column] + right + line[found.column + len(found.value) :]
            repairs.append(Mistake(f"{found.cause}; write it in quotes: {right}", line=found.index + 1))
            if len(repairs) >= _MAX_REPAIRS or len(repairs) * len(text) > _MAX_REREAD:
                raise DefinitionError(*repairs) from None
        except DefinitionError as error:
            raise DefinitionError(*repairs, *error.mistakes) from None
        else:
            tree.mistakes += [(each.message, (), each.line or 1) for each in repairs]
            return tree


class _Scanner(Scanner):
    def scan_to_next_token(self) -> None:
        """Pass tabs that do not indent, as YAML 1.2 does and ruamel.yaml does not."""
        reader = self.reader
        super().scan_to_next_token()
        while reader.peek() == "\t":
            text, here = reader.buffer, reader.pointer
            end = _BLANKS.match(text, here).end()  # type: ignore[union-attr]
            if text[end] not in "#\n\0" and _BLANKS.fullmatch(text, here - reader.column, here):
                raise refusal("YAML cannot be indented with tabs; use spaces", reader.line + 1)
            reader.forward(end - here)
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        token = super().scan_plain()
        if found := _NO_BREAK_SPACE.match(token.value):
            message = f"YAML does not take a no-break space (U+00A0) for a space; retype the one in {found[0]!r}"
            raise refusal(message, token.start_mark.line + 1)
        return token

    def fetch_tag(self) -> None:
        raise _unquoted('YAML reads "!" as a tag, and tags are refused', self.reader.get_mark(), self.flow_level > 0)

    def fetch_flow_collection_start(self, TokenClass: Any, to_push: str) -> None:
        """Refuse deep brackets here, since the scanner reads far ahead of the parser, slower at each level."""
        if self.flow_level >= MAX_DEPTH:
            raise too_deep(self.reader.line + 1)
        super().fetch_flow_collection_start(TokenClass, to_push)


def yaml_events(text: str) -> Iterator[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    try:
        yield from yaml.parse(text)
    except (AssertionError, ValueError, OverflowError):  # An unknown %YAML version, or an escape past Unicode.
        raise refusal("malformed YAML: a directive or an escape is out of range", yaml.reader.line + 1) from None


def _reads_past(line: str, column: int) -> bool:
    """Whether `line`, taken alone, has no error up to `column`. A later one has its own turn."""
    try:
        list(yaml_events(line.rstrip().removesuffix(",")))
    except MarkedYAMLError as error:
        return bool(error.problem_mark.column > column + 2)
    except _Unquoted as found:
        return found.column > column
    except DefinitionError:
        return False
    return True


class _YamlPass:
    """Reads the text once, up to the first value that lacks quotes."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._tree = Tree(MAX_VALUES)
        self._anchors: dict[str, Located] = {}
        self._starts: list[Any] = []
        self._merges: set[int] = set()  # The depths of the open mappings that have a `<<`.
        self._has_content = False

    def tree(self) -> Tree:
        text = "\n".join(self._lines)
        try:
            for event in yaml_events(text):
                self._take(event)
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise refusal(f"remove the control character U+{error.character:04X}", line) from None
        except MarkedYAMLError as error:
            raise self._explained(error) from None
        return self._tree

    def _take(self, event: Any) -> None:
        tree, line = self._tree, event.start_mark.line + 1
        if isinstance(event, events.CollectionEndEvent):
            if len(self._starts) in self._merges:
                self._merges.remove(len(self._starts))
                tree.merge("<<")
            self._remember(self._starts.pop(), tree.end())
        elif not isinstance(event, events.NodeEvent) or not (self._starts or self._opens_content(event)):
            return
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f'YAML reads "*" as an alias, but no &{event.anchor} ends above it'
                raise _unquoted(cause, event.start_mark, self._in_brackets)
            tree.repeat(self._anchors[event.anchor], line)
        elif isinstance(event, events.ScalarEvent):
            self._remember(event, tree.scalar(self._scalar(event), line))
        elif tree.wants_key and self._in_brackets:
            is_inner = any(each.flow_style for each in self._starts[:-1])
            raise _unquoted("YAML reads the brackets as a key", self._starts[-1].start_mark, is_inner)
        else:
            self._starts.append(event)
            tree.start({} if isinstance(event, events.MappingStartEvent) else [], line)

    def _opens_content(self, event: Any) -> bool:
        """Pass over empty documents, such as a last `---`, and refuse a second one."""
        if isinstance(event, events.ScalarEvent) and not (event.value or event.style):
            return False
        if self._has_content:
            raise refusal('a file holds one pipeline; move what follows "---" to another', event.start_mark.line + 1)
        self._has_content = True
        return True

    def _remember(self, event: Any, node: Located) -> None:
        if event.anchor is not None:
            self._anchors[event.anchor] = node

    @property
    def _in_brackets(self) -> bool:
        return bool(self._starts and self._starts[-1].flow_style)

    def _scalar(self, event: Any) -> Any:
        text, mark = event.value, event.start_mark
        if event.style is not None:
            return text
        if self._tree.wants_key:
            if text == "<<":
                self._merges.add(len(self._starts))
            elif self._in_brackets and not self._rest(event).startswith(":"):
                self._tree.report(_without_value(text), mark.line + 1)
            return text
        line, rest = self._lines[mark.line], self._rest(event)[:1]
        if rest in ("#", ",") and len(line) <= _MAX_REPAIRED_LINE and is_unfinished(text):
            whole = value_at(line, mark.column, self._in_brackets)
            if len(whole) > len(text) and not is_unfinished(whole):
                raise _unquoted(f'YAML ends the value at "{rest}"', mark, self._in_brackets)
        try:
            return _typed(text)
        except ValueError:
            raise refusal("the number has too many digits; put it in quotes", mark.line + 1) from None

    def _rest(self, event: Any) -> str:
        """Give the start of what follows `event` on its line."""
        mark = event.end_mark
        return self._lines[int(mark.line)][mark.column : mark.column + 80].lstrip()

    def _explained(self, error: MarkedYAMLError) -> Exception:
        index, column = error.problem_mark.line, error.problem_mark.column
        line = self._lines[index] if index < len(self._lines) else ""
        if len(line) <= _MAX_REPAIRED_LINE and not _reads_past(line, column):
            for start, value in islice(suspects(line, column), _MAX_SUSPECTS):
                repaired = line[:start] + quoted(value)
                if _reads_past(repaired + line[start + len(value) :], len(repaired)):
                    return _Unquoted("YAML cannot read this value as it stands", index, start, value)
        return refusal(*_syntax_error(error))


def _syntax_error(error: MarkedYAMLError) -> tuple[str, int]:
    line, began = error.problem_mark.line + 1, (error.context_mark or error.problem_mark).line + 1
    context = error.context or ""
    if "quoted scalar" in context and "escape" not in error.problem:
        return "a quote is never closed; close it", began
    if "simple key" in context:
        return 'expected "key: value"; add the colon, and a space after it', began
    if "flow" in context and began != line:
        return f"malformed YAML: {error.problem}; check the brackets that open on line {began}", line
    advice = 'check the indentation and the ": " after each key, here and just above, and quote expressions'
    return f"malformed YAML at column {error.problem_mark.column + 1}: {error.problem}; {advice}", line


def _without_value(key: str) -> str:
    if re.fullmatch(r"[\w$.-]+:\S.*", key):
        return f'"{key}" has no value; put a space after the colon: {key.replace(":", ": ", 1)}'
    return f'"{key}" has no value; inside {{}} a comma ends a value, so put the whole value in quotes'


def _typed(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number["decimal"] or number["based"]:
        return int(text, 0 if number["based"] else 10)
    return float(text.replace(".", "") if number["named"] else text)
