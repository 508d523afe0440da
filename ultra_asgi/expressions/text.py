"""The one rule for a setting that is plain text or an expression. No kind decides that for itself.

Text is an expression where it shows one of its setting's `signs`, and is otherwise itself. Where `${` comes before any
other sign, the text is plain, and `braces` says what the `${...}` in it holds. Each subclass states only how its
setting differs. The types compile as the settings are converted, which reports their mistakes and unknown params.
"""

import re
from typing import Any, ClassVar, Literal

from ultra_asgi.errors import DefinitionError
from ultra_asgi.expressions.expression import Expression
from ultra_asgi.expressions.literals import quote
from ultra_asgi.settings.variables import CAPITAL_VARIABLE

BEGINS = re.compile(r"""^\s*(?:[$'"`(]|_\w)""")
"""It begins with a field, a param, a quote or a parenthesis."""
JOINS = re.compile(r"""\+\s*['"$]|^[\w.]+\(.*\$""")
"""It adds a field or quoted text to something, or calls a function on a field."""
NAMES = re.compile(r"[$`]|\b_\w")
"""It names a field or a param anywhere."""
COMPUTES = re.compile(r"^\s*(?:[\[{]|null\b|undefined\b|(?:new )?[\w.]+\(|[\d.]+ [-+*/] )")
"""It begins with a bracket, null, a call or a sum."""

_BRACES_COME_FIRST = re.compile(r"""[^$`'"(\[{]*\$\{""")
_CANNOT_BE_PROSE = re.compile(r"""^`|['"] *\+|\+ *['"]|\$\{""")


class TextOrExpression(Expression):
    """Plain text or an expression, or a list or mapping of them, as in a request's headers."""

    signs: ClassVar[tuple[re.Pattern[str], ...]] = (BEGINS, NAMES, COMPUTES)
    always_plain: ClassVar[re.Pattern[str]] = re.compile(r"\Z")
    """Text that begins like this is plain, whatever signs it shows."""
    braces: ClassVar[Literal["expression", "variable", "nothing"]] = "expression"
    is_prose: ClassVar[bool] = False
    """Whether text that does not compile is plain after all, as "under $5" is."""
    advice: ClassVar[str] = ""
    """How to write plain text that is taken for an expression."""

    def __init__(self, source: Any) -> None:
        self.is_plain = not (isinstance(source, str) and self._is_expression(source))
        try:
            super().__init__(self._as_source(source))
        except DefinitionError as error:
            if self.advice and not self.is_plain:
                raise DefinitionError(f"{error}; {self.advice}") from None
            if not self.is_prose or _CANNOT_BE_PROSE.search(source):
                raise
            self.is_plain = True
            super().__init__(quote(source))
        self.source = source

    def _is_expression(self, text: str) -> bool:
        if self.always_plain.match(text):
            return False
        if self.braces != "nothing" and _BRACES_COME_FIRST.match(text):
            return False
        return any(sign.search(text) for sign in self.signs)

    def _as_source(self, value: Any) -> Any:
        """Give the same value with each text written as an expression."""
        if isinstance(value, dict):
            return {name: self._as_source(member) for name, member in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._as_source, value))
        if not isinstance(value, str):
            return value
        # `${_NAME}` reads a param.
        if self.braces == "expression" and any(each[2] != "_" for each in CAPITAL_VARIABLE.findall(value)):
            raise DefinitionError(
                "put a ${VARIABLE} in a param, or in an account's `url`, `token`, `headers` or `query`"
            )
        if self._is_expression(value):
            return value
        return f"`{value}`" if self.braces == "expression" and "${" in value else quote(value)


class Text(TextOrExpression):
    """The same for a setting that cannot be a number, a list or a mapping."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, str):
            raise DefinitionError("expected text or an expression; put it in quotes")
        super().__init__(source)


class Message(Text):
    signs = (BEGINS, NAMES, JOINS)
    is_prose = True


class Url(Text):
    always_plain = re.compile(r"https?://|/|\$\{", re.IGNORECASE)

    def __init__(self, source: Any) -> None:
        super().__init__(source.strip() if isinstance(source, str) else source)


class FilePath(Text):
    """File names may hold `$`, brackets and underscores, so it takes clearer signs."""

    signs = (BEGINS, JOINS)
    always_plain = re.compile(r"_\w*+(?!\s*(?:[+?|]|$)|\.\w+\(|.*\+\s*['\"$])")  # `_drafts/a.csv`, but not `_name`.
    braces = "variable"
    advice = 'if this is a file\'s name, begin it with "./"'


class ParamValue(TextOrExpression):
    """A value for a child pipeline, which may be another language's text. Lists and mappings are passed as they are."""

    signs = (BEGINS,)
    braces = "nothing"
    advice = "to pass it as text, put it in a second pair of quotes"

    def _as_source(self, value: Any) -> Any:
        return None if self.is_plain else value  # The step passes a plain `source` on, and never evaluates it.
