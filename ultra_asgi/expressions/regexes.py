"""JavaScript's regular expressions, translated for Python, with a bound on the time that one may take.

The standard engine is quicker but cannot be interrupted, so it gets only texts on which the pattern's worst case is
short. The `regex` package runs the rest, with a timeout.
"""

import re
from contextlib import suppress
from functools import cached_property, lru_cache
from math import inf
from typing import Any

from ultra_asgi.expressions.limits import MAX_NESTING, MAX_PATTERN, MAX_REPEATS, ExpressionError, regex_seconds

_UNTIMED_STEPS = 2e6
_CLASSES = {
    "d": "0-9",
    "D": r"\x00-/:-\U0010ffff",
    "w": "0-9A-Z_a-z",
    "W": r"\x00-/:-@\[-\^`{-\U0010ffff",
    "s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
    "S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff"
    r"\u3001-\ufefe\uff00-\U0010ffff",
}
_LINE = r"[^\n\r\u2028\u2029]"
_FLAGGED = {".": ("s", r"[\s\S]", _LINE), "^": ("m", f"(?<!{_LINE})", r"\A"), "$": ("m", f"(?!{_LINE})", r"\Z")}
_RESPELLED = {"[]": r"[^\s\S]", "[^]": r"[\s\S]", r"\b": r"(?a:\b)", r"\B": r"(?!(?a:\b))"}
_RESPELLED |= {mark: "\\" + mark for mark in "{}]"}
_ESCAPE = r"\\(?:u\{[0-9a-fA-F]{1,5}\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[pP]\{[\w=]+\}|k<\w+>|c[A-Za-z]|.)"
_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(
    rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]|\(\?(?:<?[=!]|[:>]|<\w+>|[ims]+[:)])|(?:[*+?]|\{{[0-9]{{1,9}}(?:,[0-9]*)?\}})\??|.",
    re.DOTALL,
)


class Regex:
    """A compiled pattern. One that is not valid raises `ExpressionError`."""

    def __init__(self, source: str, flags: str = "", is_literal: bool = False) -> None:
        if set(flags) - set("gimsu"):
            raise ExpressionError("a regular expression's flags are g, i, m, s and u")
        if len(source) > MAX_PATTERN:
            raise ExpressionError(f"a regular expression is longer than the limit of {MAX_PATTERN:,}")
        self.source, self.flags, self.is_global = source, flags, "g" in flags
        tokens = _TOKEN.findall(source)
        self._untimed_length = _untimed_length(tokens)
        self._pattern = "(?i)" * ("i" in flags) + "".join(_translate(token, flags) for token in tokens)
        # The standard engine can be slow to compile what came in a document, and lacks \p{...} and some lookbehinds.
        if is_literal:
            with suppress(re.error, OverflowError):
                self._untimed = re.compile(self._pattern)
                return
        self._untimed, self._untimed_length = self._timed, -1

    def __str__(self) -> str:
        return f"/{self.source}/{self.flags}"

    @cached_property
    def _timed(self) -> Any:
        import regex  # type: ignore[import-untyped,unused-ignore]

        try:
            return regex.compile(self._pattern, cache_pattern=False)
        except (regex.error, OverflowError, ValueError):
            raise ExpressionError("the regular expression is not valid") from None

    def search(self, text: str) -> re.Match[str] | None:
        if len(text) <= self._untimed_length:
            return self._untimed.search(text)
        return self._timed.search(text, timeout=regex_seconds(text), concurrent=False)  # type: ignore[no-any-return]

    def matches(self, text: str) -> Any:
        """Iterate over every match."""
        if len(text) <= self._untimed_length:
            return self._untimed.finditer(text)
        return self._timed.finditer(text, timeout=regex_seconds(text), concurrent=False)

    def replace(self, text: str, replacement: str, count: int) -> str:
        if len(text) <= self._untimed_length:
            return self._untimed.sub(replacement, text, count)
        return self._timed.sub(replacement, text, count, timeout=regex_seconds(text), concurrent=False)  # type: ignore[no-any-return]


compiled = lru_cache(256)(Regex)


def _untimed_length(tokens: list[str]) -> float:
    """Give the longest text on which backtracking is sure to end soon, and refuse what is too large to compile."""
    choices, degree, previous = float(len(tokens) or 1), 1, ""
    sizes, last = [0], 0  # The unrolled size of each open group, and of what a repeat would apply to.
    for token in tokens:
        if token[0] in "*+?" or (token[0] == "{" and len(token) > 1):  # A repeat.
            if previous == "(":  # Python's own extensions, such as recursion.
                raise ExpressionError("the regular expression is not valid")
            least, comma, most = token.strip("{}?").partition(",") if token[0] == "{" else ("1", "", "")
            sizes[-1] += last * max(int(least) - 1, 0)
            if token[0] == "?":
                choices *= 2
            elif previous == ")":
                choices = inf
            elif token[0] == "{" and (most or not comma):
                choices *= max(int(most[:9] or least), 1)
            else:
                degree += 1
        elif token[0] == "(" and token[-1] != ")":
            sizes.append(0)
        else:
            last = sizes.pop() if token == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
            choices *= 2 if token == "|" else 1
            degree += token[0] == "\\" and token[1:2] in "123456789k"
        if sizes[-1] > MAX_REPEATS or len(sizes) > MAX_NESTING:
            raise ExpressionError(
                f"a regular expression may repeat {MAX_REPEATS:,} characters and nest {MAX_NESTING} groups at most"
            )
        previous = token
    return float((_UNTIMED_STEPS / choices) ** (1 / degree)) - 1


def _translate(token: str, flags: str) -> str:
    """Write a token of a JavaScript pattern as Python spells it."""
    if token in ("[", "\\"):
        raise ExpressionError("the regular expression is not valid")
    if token in _FLAGGED:
        flag, with_flag, without_flag = _FLAGGED[token]
        return with_flag if flag in flags else without_flag
    if token in _RESPELLED:
        return _RESPELLED[token]
    if token[0] == "[":
        return _translate_class(token[1:-1])
    if token[0] == "\\":
        if token[1] in _CLASSES:
            return f"[{'^' * token[1].isupper()}{_CLASSES[token[1].lower()]}]"
        return f"(?P={token[3:-1]})" if token.startswith(r"\k<") else _translate_escape(token)
    return "(?P" + token[2:] if token.startswith("(?<") and token[-1] == ">" else token


def _translate_class(inside: str) -> str:
    members = [
        _CLASSES.get(member[1]) or _translate_escape(member) if member[0] == "\\" else member
        for member in _MEMBER.findall(inside.removeprefix("^"))
    ]
    text, index = "", 0
    while index < len(members):
        # A hyphen makes a range only between two single characters.
        ends = members[index : index + 3 : 2]
        is_range = members[index + 1 : -1][:1] == ["-"] and not any(end in _CLASSES.values() for end in ends)
        text += "-".join(re.escape(end) if len(end) == 1 else end for end in ends[: 1 + is_range])
        index += 3 if is_range else 1
    return f"[{'^' * inside.startswith('^')}{text}]"


def _translate_escape(escape: str) -> str:
    if escape.startswith(r"\u{"):
        return rf"\U{int(escape[3:-1], 16):08x}"
    if len(escape) == 3:
        return rf"\x{ord(escape[2]) % 32:02x}"
    return escape if len(escape) > 2 or escape[1] in "bfnrtv0123456789" else re.escape(escape[1])
