"""Whatever a file holds, loading it gives a pipeline or a `DefinitionError`."""

import json
import os
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from ultra_asgi import DefinitionError, Pipeline
from ultra_asgi.definition.files import read_file, read_text
from ultra_asgi.definition.model import TOP_LEVEL_KEYS, Options
from ultra_asgi.settings.conversion import fields_of
from ultra_asgi.steps.contract import KINDS

ROUNDS = int(os.environ.get("ULTRA_FUZZ_ROUNDS", 400))
QUOTE = (ROOT / "example_app/pipelines/quote.yaml").read_text()
PIECES = [
    *"!&*-?:,[]{}#|>'\"%@`\\ \t\n\r$\0\x85\u2028\ufeff\xa0é😀",
    *[
        "\n  ",
        ": ",
        "- ",
        "? ",
        "&a ",
        "*a",
        "<<: ",
        "<<: *a",
        "---\n",
        "...\n",
        "!!str ",
        "|+9\n",
        ">-\n",
        "{{",
        "${A}",
    ],
    *[
        "%YAML 1.1\n---\n",
        "%TAG ! x\n",
        '"\\U7fffffff"',
        '"\\ud800"',
        "\\u00",
        "1e999",
        "0x",
        ".nan",
        "null",
        "[]",
        "{}",
    ],
]
VALUES = [
    *[None, True, 0, -1, 2, 0.5, 10**30, 1e308, float("inf"), float("nan"), "", " ", "a", "check", "$", "$a[*]", "_x"],
    *[
        "1 +",
        "${UNSET_NAME}",
        "\0",
        "a:b",
        ".:.",
        "/",
        "é" * 300,
        "'x'",
        [],
        [None],
        [[]],
        ["a", "a"],
        [{"element": []}],
    ],
    *[{}, {"": ""}, {"a": None}, {"a": {"kind": []}}, {"kind": "split"}, {"$ref": "#"}, {"element": 1}, {"$a": "$b"}],
]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)


def load(path, content):
    path.write_bytes(content)
    with suppress(DefinitionError):
        assert Pipeline.load(path).source


def mutated(text, rng):
    for _ in range(rng.randint(1, 5)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 5, 40]) :]
    return text


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for member in value.values() if isinstance(value, dict) else value:
            yield from containers(member)


@given(json_values, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_reads_as_the_standard_library_does(value, indent, ensure_ascii):
    assert read_text(json.dumps(value, indent=indent, ensure_ascii=ensure_ascii), "p.json").data == value


def test_noise(tmp_path):
    rng = random.Random(1)
    for _ in range(ROUNDS * 5):
        text = "".join(rng.choices([*PIECES, *"abab"], k=rng.randint(0, 14)))
        noise = rng.randbytes(rng.randint(0, 8)) if rng.random() < 0.1 else b""
        load(tmp_path / rng.choice(["p.yaml", "p.yaml", "p.json"]), text.encode() + noise)


def test_damaged_text(write):
    write("shop.py", "def price(doc): ...\nstock = price")
    rng = random.Random(2)
    texts = {write("p.yaml"): QUOTE, write("p.json"): json.dumps(read_text(QUOTE).data, indent=1)}
    for _ in range(ROUNDS // 2):
        for path, text in texts.items():
            load(path, mutated(text, rng).encode())


def test_wrong_values_in_the_right_shape(write):
    write("shop.py", "def price(doc): ...\nstock = price")
    rng, path = random.Random(3), write("p.json")
    clean = json.dumps(read_file(ROOT / "example_app/pipelines/quote.yaml").data)
    words = [*TOP_LEVEL_KEYS, *fields_of(Options), "from", "to", "continue", "kind"]
    for _ in range(ROUNDS):
        data = json.loads(clean)
        for container in rng.sample(list(containers(data)), 2):
            keys = [*container, *container, rng.choice(words)] if isinstance(container, dict) else range(len(container))
            container[rng.choice(keys)] = rng.choice(VALUES)
        load(path, json.dumps(data).encode())


def test_wrong_settings_of_every_kind(write):
    rng, path = random.Random(4), write("p.json")
    for name, kind in KINDS.load(built_in_only=True).items():
        for _ in range(ROUNDS // 8):
            chosen = [each for each, field in fields_of(kind).items() if field.required or rng.random() < 0.15]
            settings = {each: rng.choice(VALUES) for each in chosen}
            load(path, json.dumps({"steps": {"a": {"kind": name, **settings}}}).encode())


def test_paths_that_the_system_cannot_take(write):
    steps = {
        "a": {"kind": "pipeline", "file": "é" * 300},
        "b": {"kind": "python", "call": "\0/a.py:f"},
        "c": {"kind": "file_reader", "path": "$a", "root": "\0"},
    }
    with pytest.raises(DefinitionError) as caught:
        Pipeline.load(write("p.json", json.dumps({"steps": steps})))
    assert {each.where[:7] for each in caught.value.mistakes} == {"steps.a", "steps.b", "steps.c"}
