import re
import subprocess
import sys

import pytest

from ultra_asgi import DefinitionError, Pipeline, step
from ultra_asgi.steps.contract import KINDS


def mistakes_in(path):
    with pytest.raises(DefinitionError) as caught:
        Pipeline.load(path)
    return caught.value.mistakes


def test_every_mistake_has_its_file_line_and_suggestion(write):
    write("shop.py", "def price(doc): return doc")
    text = """\
params: {tax: 0.2}
task: {timeot: 2}                    # did you mean "timeout"?
steps:
  a:
    kind: maper                      # did you mean "mapper"?
  b:
    kind: python
    call: shop:prise                 # did you mean "price"?
    inlin: true                      # did you mean "inline"?
  c:
    kind: filter
    when: ! $ok                      # write it in quotes: "! $ok"
  d:
    kind: mapper
    map:
      $x: "1 +"                      # column
      $y:
        z: _taks                     # did you mean "_tax"?
      $w: $a ? 1 : 2                 # write it in quotes: "$a ? 1 : 2"
  e:
    kind: fail
    status: gone                     # expected a whole number, not text
    timeout: 200ms                   # write 0.2
    retry:
      cont: 2                        # did you mean "count"?
      delay: -1                      # expected a number >= 0
    disabled: no                     # write false
  e:                                 # duplicate key "e", first on line 20
    kind: split
  f:
    kind: validate
    schema:
      type: objet                    # did you mean "object"?
      requird: [a]                   # did you mean "required"?
  g:                                 # "call" is missing
    kind: python
connections:
  - {from: a, to: {success: [b]}}
  - {from: b, to: {success: [c, d, e, f, g]}}
  - {from: c, to: {success: [dd]}}   # did you mean "d"?
"""
    path = write("p.yaml", text)
    expected = {n: line.partition("# ")[2] for n, line in enumerate(text.splitlines(), 1) if "# " in line}
    found = mistakes_in(path)
    assert sorted(each.line for each in found) == list(expected), "\n".join(map(str, found))
    for mistake in found:
        assert str(mistake).startswith(f"{path}:{mistake.line}: ")
        assert expected[mistake.line] in mistake.message


def test_json_mistakes_have_lines(write):
    path = write("p.json", '{"steps": {"a": {\n"kind": "split",\n"pat": "$a"},\n"b": {"kind":\n"colect"}}}')
    assert [each.line for each in mistakes_in(path)] == [3, 4]


def test_a_misspelled_required_setting_is_one_mistake(write):
    [mistake] = mistakes_in(write("p.yaml", "steps: {a: {kind: validate, shema: {}}}"))
    assert mistake.message == 'no setting "shema"; did you mean "schema"?'


def test_nested_settings_of_a_declared_kind(write, monkeypatch):
    from typing import Literal

    import msgspec

    from ultra_asgi.expressions import Expression

    class Column(msgspec.Struct, forbid_unknown_fields=True):
        value: Expression
        order: Literal["ascending", "descending"] = "ascending"

    @step("table")
    class Table:
        columns: list[Column]
        tags: tuple[str, ...] = ()

    text = """
        steps:
          a:
            kind: table
            tags: one
            columns:
              - value: $a +
              - {value: $b, order: decending}
              - {order: ascending}
    """
    found = mistakes_in(write("p.yaml", text))
    assert [(each.line, each.where.removeprefix("steps.a.")) for each in found] == [
        (4, "tags"),
        (6, "columns[0].value"),
        (7, "columns[1].order"),
        (8, "columns[2]"),
    ]
    assert "[brackets]" in found[0].message
    assert 'did you mean "descending"' in found[2].message


async def test_a_package_adds_a_kind_by_entry_point(write, tmp_path, monkeypatch):
    write("extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    write("extra-1.dist-info/entry_points.txt", "[ultra_asgi.steps]\nshout = extra_kinds\nbroken = absent_module\n")
    write(
        "extra_kinds.py",
        """
        from ultra_asgi import step

        @step("shout")
        class Shout:
            ending: str = "!"

            def run(self, document):
                return document.upper() + self.ending
        """,
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr(KINDS, "_offered")  # Entry points are read once.
    found = mistakes_in(write("p.yaml", "steps: {a: {kind: shuot}, b: {kind: broken}}"))
    assert 'did you mean "shout"' in found[0].message
    assert "absent_module" in found[1].message
    assert await Pipeline({"a": {"kind": "shout", "ending": "?"}}).run("hi") == ["HI?"]


def test_an_unused_kind_loads_no_library(write):
    path = write("p.json", '{"steps": {"a": {"kind": "split"}}}')
    code = f"import sys, ultra_asgi; ultra_asgi.Pipeline.load({str(path)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "ultra_asgi.steps.split" in loaded
    assert not re.findall(r"\b(?:jsonschema_rs|sqlalchemy|httpx|ruamel\.yaml|typer|pydantic|nats|redis)\b", loaded)
