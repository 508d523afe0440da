"""Saving changes only the characters that it must."""

import json
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ultra_asgi.definition.files import read_text
from ultra_asgi.errors import DefinitionError, HTTPError
from ultra_asgi.studio.drafts import Change, rewritten, rows_of

HEAD = "# Orders 🍵\nsteps:\n  shape:   # the answer\n    kind: mapper\n"
TAIL = "\n  # The end.\n  last: {kind: filter,   when: 'true'}\n"


def edit(name, was, now, target=None):
    place = name if isinstance(name, tuple) else (name,)
    return Change("shape", target or ".".join(map(str, place)), now, place, was)


def add(target, expression):
    return Change("shape", target, expression)


def saved(text, *changes, name="p.yaml"):
    return rewritten(text.encode(), name, changes).decode()


def rows(text, name="p.yaml"):
    return rows_of(read_text(text, name).data["steps"]["shape"]["map"])


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("map:\n  $a:   $x   # why\n  $b: 1", [edit("$a", "$x", "$y")], "map:\n  $a:   $y   # why\n  $b: 1"),
        ('map:\n  $a: "$x"', [edit("$a", "$x", "$y")], 'map:\n  $a: "$y"'),
        ("map:\n  $a: '$x'", [edit("$a", "$x", "$y + 'z'")], "map:\n  $a: '$y + ''z'''"),
        ("map:\n  $a: 1", [edit("$a", "1", "202")], "map:\n  $a: 202"),
        ("map:\n  $a:  # none\n  $b: 1", [edit("$a", "null", "$y")], "map:\n  $a: $y  # none\n  $b: 1"),
        ("map:\n  $a: &own $x", [edit("$a", "$x", "$y")], "map:\n  $a: &own $y"),
        ("map:\n  $a: &v $x\n  $b: *v", [edit("$b", "$x", "$y")], "map:\n  $a: &v $x\n  $b: $y"),
        ("map:\n  $a: $x +\n    $y # sum", [edit("$a", "$x + $y", "$z")], "map:\n  $a: $z # sum"),
        (
            "map:\n  $a: >- # long\n     $x\n\n  $b: 1",
            [edit("$a", "$x", "$y")],
            "map:\n  $a: >- # long\n     $y\n\n  $b: 1",
        ),
        ("map:\n  $a: >\n    $x", [edit("$a", "$x", "$y +\n  1")], "map:\n  $a: |\n    $y +\n      1"),
        ("map:\n  $a: | # n\n    $x", [edit("$a", "$x", "7")], "map:\n  $a: 7 # n"),
        (
            "map:\n  $a:\n    - $x # 0\n    - 2",
            [edit(("$a", 0), "$x", "$y", "$a[0]")],
            "map:\n  $a:\n    - $y # 0\n    - 2",
        ),
        ("map: {$a: $x,  $b: 1}", [edit("$a", "$x", "max($x, 1)")], 'map: {$a: "max($x, 1)",  $b: 1}'),
        ("map:\n  $a: $x # a", [edit("$a", "$x", "$x", "$b")], "map:\n  $b: $x # a"),
        ("map:\n  $a:\n    b: 1", [edit(("$a", "b"), "1", "1", "$a.c")], "map:\n  $a:\n    c: 1"),
        ("map:\n  $a:\n    b: 1\n    c: 2", [edit(("$a", "b"), "1", "1", "$d")], "map:\n  $a:\n    c: 2\n  $d: 1"),
        ("map:\n     $a: 1 # a\ndrop: x", [add("$b", "$y")], "map:\n     $a: 1 # a\n     $b: $y\ndrop: x"),
        ("map:\n  $a:\n    b: |\n      $x", [add("$c", "1")], "map:\n  $a:\n    b: |\n      $x\n  $c: 1"),
        ("map: {} # to do", [add("$a", "$x"), add("$b", "2")], "map: # to do\n  $a: $x\n  $b: 2"),
        ("drop: x", [add("$a", "$x")], "drop: x\nmap:\n  $a: $x"),
        ("settings:\n  map: {$a: 1}", [edit("$a", "1", "2")], "settings:\n  map: {$a: 2}"),
        ("map: { $a: 1 }", [add("$b[0]", "$y")], 'map: { $a: 1, "$b[0]": $y }'),
        ("map: {\n  $a: 1 # a\n  }", [add("$b", "2")], "map: {\n  $a: 1, # a\n  $b: 2\n  }"),
        ("map: {\n  $a: 1,\n  }", [add("$b", "2")], "map: {\n  $a: 1,\n  $b: 2,\n  }"),
        ("map:\n  # a\n  $a: 1\n  $b: 2", [edit("$a", "1", None)], "map:\n  # a\n  $b: 2"),
        ("map:\n  $a: 1  # a\n  $b: 2", [edit("$a", "1", None)], "map:\n  # a\n  $b: 2"),
        ("map: # all\n  $a: 1", [edit("$a", "1", None)], "map: {} # all"),
        ("map: {$a: 1, $b: 2}", [edit("$a", "1", None)], "map: {$b: 2}"),
        ("map: {$a: 1, $b: 2}", [edit("$b", "2", None)], "map: {$a: 1}"),
        ("map:\n  $a: 1\n  $b: 2", [edit("$a", "1", "1", "$b"), edit("$b", "2", None)], "map:\n  $b: 1"),
    ],
)
def test_only_the_row_changes(before, changes, after):
    def whole(part):
        return HEAD + "\n".join(line and "    " + line for line in part.split("\n")) + TAIL

    assert saved(whole(before), *changes) == whole(after)


@pytest.mark.parametrize(
    ("expression", "written"),
    [
        ("$a + 1", "$a + 1"),
        ("$a ? 1 : 2", '"$a ? 1 : 2"'),
        ("! $ok", '"! $ok"'),
        ("'text'", "\"'text'\""),
        ('"text"', "'\"text\"'"),
        ("[1, 2]", '"[1, 2]"'),
        ("{a: 1}", '"{a: 1}"'),
        ("`${$a} b`", '"`${$a} b`"'),
        ("$a + ' #1'", "\"$a + ' #1'\""),
        ("$a.replace(/\\s/g, ': ')", "'$a.replace(/\\s/g, '': '')'"),
        ("1_000", '"1_000"'),
        ("True", '"True"'),
        ("true", "true"),
        ("-1.5", "-1.5"),
        ("$a +\n$b", '"$a +\\n$b"'),
        ("$größe", "$größe"),
    ],
)
def test_an_expression_is_quoted_where_yaml_needs_it(expression, written):
    text = HEAD + "    map:\n      $a: %s  # note\n"
    assert saved(text % "$x", edit("$a", "$x", expression)) == text % written


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "codec"), [(b"", "utf-8"), (BOM_UTF8, "utf-8"), (BOM_UTF16_LE, "utf-16-le"), (BOM_UTF16_BE, "utf-16-be")]
)
def test_the_encoding_and_line_ends_stay(mark, codec, line_end, last):
    def encoded(text):
        return mark + (HEAD + text + "\n" * last).replace("\n", line_end).encode(codec)

    before = encoded("    map:\n      $a: $x\t# é\n      $gone: 1")
    changes = [edit("$a", "$x", "$é"), edit("$gone", "1", None), add("$b", "2")]
    assert rewritten(before, "p.yaml", changes) == encoded("    map:\n      $a: $é\t# é\n      $b: 2")


def test_mixed_line_ends_stay_with_their_lines():
    text = HEAD + "    map:\r\n      $a: 1\n      $b: 2\r\n%s    drop: x\n"
    assert saved(text % "", add("$c", "3")) == text % "      $c: 3\r\n"


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_keeps_its_layout(indent):
    def whole(mapping):
        return json.dumps({"steps": {"shape": {"kind": "mapper", "map": mapping}}, "name": "🍵"}, indent=indent)

    changes = [edit("$a", "$x", '"y"'), edit("$z", "1", None), add("$c", "3")]
    assert saved(whole({"$a": "$x", "$z": 1}), *changes, name="p.json") == whole({"$a": '"y"', "$c": 3})


@pytest.mark.parametrize(
    "steps",
    [
        "  shape: {kind: mapper, map: &m {$a: $x}}\n  other: {kind: mapper, map: *m}",
        "  other: {kind: mapper, map: &m {$a: $x}}\n  shape: {kind: mapper, map: *m}",
        "  other: &o {kind: mapper, map: {$a: $x}}\n  shape: {<<: *o}",
    ],
)
def test_a_row_that_another_step_shares_is_refused(steps):
    with pytest.raises(HTTPError, match="anchors and aliases; make the change in your editor"):
        saved(f"steps:\n{steps}\n", edit("$a", "$x", "$y"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edit("$a", "$old", "$y"), r"\$a of shape was changed in the file meanwhile"),
        (edit("$gone", "$x", None), r"\$gone of shape was changed in the file meanwhile"),
        (add("$a", "$y"), r"\$a of shape is mapped already"),
        (Change("last", "$a", "1"), 'no longer has a mapper "last"'),
        (edit(("$l", 0), "1", None, "$l[0]"), "is an item of a list"),
    ],
)
def test_a_change_that_no_longer_fits_is_refused(change, message):
    with pytest.raises(HTTPError, match=message):
        saved(HEAD + "    map: {$a: $x, $l: [1]}" + TAIL, change)


def test_a_file_with_mistakes_is_not_rewritten():
    with pytest.raises(DefinitionError, match="write it in quotes"):
        saved(HEAD + "    map:\n      $a: $x\n      $b: $x ? 1 : 2\n", edit("$a", "$x", "$y"))


LAYOUTS = [
    (
        "p.yaml",
        HEAD + "    map:\n      $a: $x # one\n      $b: '$y'\n      $c: >-  # two\n        $z\n      $d:" + TAIL,
    ),
    ("p.yaml", HEAD + '    map: {$a: $x, $b: "$y", # one\n      $c: 3 # two\n      , $d: 4}' + TAIL),
    ("p.json", '{"steps":{"shape":{"kind":"mapper","map":{"$a":"$x","$b":2,\n"$c":null,"$d":{}}}}}'),
]
TEXTS = st.text(st.sampled_from("$a1 :#,'\"\\{}[]!&*|>-?%@`\n\t\x85\u2028\xa0é🍵"), min_size=1, max_size=12)


@settings(max_examples=200)
@example(LAYOUTS[1], [None] * 5 + ["1["])
@example(LAYOUTS[1], [None] * 4 + ["-", "1"])
@given(st.sampled_from(LAYOUTS), st.lists(st.none() | TEXTS.map(str.strip).filter(bool), min_size=6, max_size=6))
def test_any_expression_is_read_back_and_no_comment_is_lost(layout, expressions):
    name, text = layout
    old = rows(text, name)
    wanted = dict(zip([*(row.target for row in old), "$e", "$f"], expressions, strict=True))
    changes = [edit(row.place, row.expression, wanted[row.target]) for row in old]
    after = saved(text, *changes, *(add(each, wanted[each]) for each in ("$e", "$f")), name=name)
    assert [(row.target, row.expression) for row in rows(after, name)] == [each for each in wanted.items() if each[1]]
    assert all(each in after for each in (HEAD, TAIL, "# one", "# two") if each in text)
