"""The one rule for text or an expression, and where each setting differs."""

import pytest

from ultra_asgi import DefinitionError
from ultra_asgi.expressions.text import FilePath, Message, ParamValue, TextOrExpression, Url

TYPES = (TextOrExpression, Url, Message, FilePath, ParamValue)


def reading(kind, text):
    """Give P for plain text, E for an expression and M for a mistake."""
    try:
        return "P" if kind(text).is_plain else "E"
    except DefinitionError:
        return "M"


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        *((text, "PPPPP") for text in ("two words", "it's", "a+b.csv", "2024-06", "a ${$b}", "_", "")),
        *((text, "EEEEE") for text in ("$a", "_a", "'a'", "`a`", "(1)", "_a + '.csv'", "_a.trim()")),
        ("String($a)", "EEEEP"),
        ("1 + $a", "EEEEP"),
        ("Date.now()", "EEPPP"),
        ("_data.csv", "EEEPE"),
        ("under $5", "MMPPP"),
        ("$a is missing", "MMPMM"),
        ("'a' +", "MMMMM"),
        ("https://host/_search", "MPPPP"),
        ("${HOME}/a", "MMMPM"),
        ("${_HOME}/a", "PPPPM"),
        (7, "PMMMP"),
    ],
)
def test_how_each_setting_reads_a_value(text, readings):
    assert "".join(reading(kind, text) for kind in TYPES) == readings
