"""The manual's tables are current, and their examples are true."""

import json
import re

import pytest

from tests.expressions.reference import MARK, PAGE, page
from ultra_asgi.expressions import Expression
from ultra_asgi.expressions.library.table import ENTRIES


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "run python -m tests.expressions.reference"


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: f"{entry.family.group}-{entry.names[0]}")
def test_example(entry):
    expression = Expression(entry.example)
    result = expression.evaluate({})
    assert entry.names[0] + "(" in entry.example
    assert expression.is_deterministic != entry.varies
    assert result is not None if entry.varies else repr(result) == repr(entry.result)


def test_the_examples_of_the_guide():
    guide = PAGE.read_text("utf-8").partition(MARK)[0].replace(r"\|", "|")
    document = json.loads(re.search(r"```json\n(.*?)```", guide, re.DOTALL)[1])
    rows = re.findall(r"^\|[^|]+\| `+ ?(.+?) ?`+ \| `([^`]+)` \|", guide, re.MULTILINE)
    assert len(rows) > 25
    for source, result in rows:
        assert repr(Expression(source).evaluate(document, {"tax": 0.2})) == repr(json.loads(result)), source
