"""Arithmetic with a decimal is exact, whichever code runs first and whatever the thread's context is."""

import decimal
import random
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pytest

from ultra_asgi import Pipeline, jsonio
from ultra_asgi.expressions import Expression, ExpressionError, hash_key, sort_key, to_text
from ultra_asgi.formats.csv_writer import CsvStyle, CsvWriter
from ultra_asgi.formats.xml_writer import XmlWriter
from ultra_asgi.steps.streams.sort import encode

DOCUMENT = {
    "price": Decimal("4.35"),
    "tenth": Decimal("0.10"),
    "long": Decimal("12345678901234567890123456789012.345"),
    "zero": Decimal("0E-8"),
    "huge": Decimal("1E+999999999"),
    "nan": Decimal("NaN"),
    "prices": [Decimal("10.10"), Decimal("0.20"), Decimal("3.01")],
    "float": 0.1,
    "three": 3,
}
DECIMALS = {
    "$price * 3": "13.05",
    "$three * $price": "13.05",
    "$price * '3'": "13.05",
    "$price + 0.1": "4.45",
    "$float + $price": "4.45",
    "$price + 1": "5.35",
    "$price - $tenth": "4.25",
    "$price + null": "4.35",
    "-$price": "-4.35",
    "+$price": "4.35",
    "-$zero": "0.00000000",
    "$price % 2": "0.35",
    "-$price % 2": "-0.35",
    "$price ** 2": "18.9225",
    "$tenth ** -2": "100",
    "$price / 3": "1.45",
    "$tenth / 3": "0.03333333333333333333333333333",
    "$long / 5": "2469135780246913578024691357802.469",
    "$long * 10 + 1": "123456789012345678901234567890124.450",
    "$three > 1 ? $price * 3 : 'none'": "13.05",
    "$price * 3 || 'none'": "13.05",
    "(n => n + n)($price * 3)": "26.10",
    "Math.round($price * 10) / 10": "4.4",
    "Math.round(-$price * 10)": "-43",
    "Math.floor($price * 100)": "435",
    "Math.ceil($price)": "5",
    "Math.trunc(-$price)": "-4",
    "Math.abs(-$price)": "4.35",
    "Math.max($price, 4.4)": "4.4",
    "Math.min(...$prices) * 3": "0.60",
    "Math.pow($price, 2)": "18.9225",
    "Math.sqrt($price * $price)": "4.35",
    "Math.cos($zero)": "1",
    "$prices.reduce((sum, n) => sum + n, 0)": "13.31",
    "$prices.reduce((sum, n) => sum + n * 3)": "19.73",
    "$prices.reduce((all, n) => all * n, 1)": "6.080200",
    "$prices.sort((a, b) => b - a)[0]": "10.10",
    "Decimal(' 0.1 ') + 0.2": "0.3",
    "Decimal(1.1) * 3": "3.3",
    "Decimal('1e3')": "1000",
}
OTHERS = {
    "[$tenth >= 0.1, $tenth <= $float, $float > $tenth, $price > 4, $price * 3 > 13.04]": [
        True,
        True,
        False,
        True,
        True,
    ],
    "[$tenth === 0.1, $tenth == '0.1', $tenth === '0.10', $price * 100 === 435]": [True, True, False, True],
    "[$long < $long + 0.001, $long == String($long), $long < Infinity, $price < NaN]": [True, True, True, False],
    "[!($price - 4.349), !$zero, $prices.includes(0.2), $nan === $nan]": [False, True, True, False],
    "[typeof $price, Number.isInteger($price * 100), Number.isInteger($long)]": ["number", True, False],
    "[Number($price), parseFloat($tenth), Number($price) * 2, [1, 2][$price * 0 > 1 ? 0 : 1]]": [4.35, 0.1, 8.7, 2],
    "[$price.toFixed(1), Decimal('1.005').toFixed(2), ($price * 3).toFixed(3)]": ["4.4", "1.01", "13.050"],
    "[$price.toPrecision(2), $price.toExponential(1), ($price * 1000).toLocaleString()]": ["4.4", "4.4e+0", "4,350"],
    "`${$zero} ${$price * 3} ` + $tenth + sprintf(' %.1f %d', $price, $price)": "0.00000000 13.05 0.10 4.4 4",
    "JSON.stringify([$zero, $long])": "[0.00000000,12345678901234567890123456789012.345]",
    "String([$price / 0, $price % 0, $nan + 1, $price * Infinity, $huge])": "Infinity,NaN,NaN,Infinity,1E+999999999",
    "match $price { 4..4.35 => 'in', _ => 'out' }": "in",
}


@pytest.fixture(autouse=True, params=["usual", "coarse", "strict"])
def thread_context(request: pytest.FixtureRequest) -> Iterator[None]:
    traps = list(decimal.getcontext().traps) if request.param == "strict" else []
    with decimal.localcontext(
        None if request.param == "usual" else decimal.Context(2, decimal.ROUND_DOWN, traps=traps)
    ):
        yield


@pytest.mark.parametrize(("source", "expected"), DECIMALS.items())
def test_a_decimal_gives_a_decimal(source: str, expected: str) -> None:
    evaluate = Expression(source).evaluate
    for _ in range(2):
        result = evaluate(DOCUMENT)
        assert (type(result), to_text(result)) == (Decimal, expected)


@pytest.mark.parametrize(("source", "expected"), OTHERS.items())
def test_comparisons_and_text(source: str, expected: Any) -> None:
    assert Expression(source).evaluate(DOCUMENT) == expected
    if source.startswith("["):  # Alone, each part meets its decimal in the quickest code.
        parts = Expression(source).tree.body.items  # type: ignore[attr-defined]
        assert [Expression(part).evaluate(DOCUMENT) for part in parts] == expected


def test_other_numbers_are_as_before_once_a_decimal_has_passed() -> None:
    evaluate = Expression("[$a * 2, $a / 2, -$a, Math.round($a), $a > 2, $a % 2]").evaluate
    evaluate({"a": Decimal(1)})
    assert jsonio.encode([evaluate({"a": a}) for a in (2.5, "4")]) == b"[[5,1.25,-2.5,3,true,0.5],[8,2,-4,4,true,0]]"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Decimal('')", "the text is empty"),
        ("Decimal('1,5')", "no commas"),
        ("Decimal('NaN')", "not a number"),
        ("Decimal(null)", "not null"),
        ("Decimal(1 / 0)", "finite"),
        ("Decimal('1e999999999')", "at most 1,000 digits"),
        ("$huge + 1", "too large"),
        ("$price ** 1e9", "too large"),
        ("$huge.toFixed(2)", "too large"),
        ("sprintf('%d', $huge)", "too large"),
        ("$price * 2 + $absent", r"\$absent is missing"),
    ],
)
def test_failures_name_their_cause(source: str, message: str) -> None:
    with pytest.raises(ExpressionError, match=message):
        Expression(source).evaluate(DOCUMENT)


def test_every_format_writes_plain_digits() -> None:
    row = {"a": Decimal("0E-8"), "b": Decimal("1E+3")}
    assert jsonio.encode(row) == b'{"a":"0.00000000","b":"1000"}'
    assert list(CsvWriter(CsvStyle(quoting="non_numeric")).add([row], "")) == [b'"a","b"\r\n0.00000000,1000\r\n']
    assert b"<a>0.00000000</a><b>1000</b>" in b"".join(XmlWriter("all", "one").add([row], ""))


def test_keys_order_and_group_as_the_digits_do() -> None:
    chance = random.Random(1)
    starts = ["0.1", "-0.3", "9007199254740993.", "123456789012345678901234567890."]
    numbers: list[Any] = [0.1, -0.3, 9007199254740993, Decimal("0.10"), Decimal("1E+999999999")]
    numbers += [
        Decimal(chance.choice(starts) + chance.choice("09") * chance.randrange(30) + str(chance.randrange(10)))
        for _ in range(500)
    ]
    expected = sorted(numbers, key=lambda number: Decimal(str(number)))
    assert list(map(str, sorted(numbers, key=sort_key))) == list(map(str, expected))
    assert list(map(str, sorted(numbers, key=encode))) == list(map(str, expected))
    assert len(set(map(hash_key, numbers))) == len({Decimal(str(number)) for number in numbers})


async def test_totals_are_decimals() -> None:
    fields = {name: {name: "$"} for name in ("sum", "avg", "min", "max")}
    steps = {"each": {"kind": "split"}, "totals": {"kind": "aggregate", "fields": fields}}
    outputs = await Pipeline(steps).run([Decimal("100.10"), 0.1, 0.2, Decimal("0.1")])
    assert jsonio.encode(outputs) == b'[{"sum":"100.50","avg":"25.125","min":0.1,"max":"100.10"}]'
