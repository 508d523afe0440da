"""The kinds mapper, filter and router, in a pipeline."""

from copy import deepcopy

import pytest

from ultra_asgi import DefinitionError, Pipeline, PipelineError
from ultra_asgi.expressions import ExpressionError, Path

INPUT = {"a": {"x": 1, "y": 2}, "rows": [{"n": 1}, {"n": 2}]}
ROWS = INPUT["rows"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"map": {"$s": 201, "$c.t": "$a.x", "c.u": [None, "'v'"]}}, {"s": 201, "c": {"t": 1, "u": [None, "v"]}}),
        (
            {"map": {"$['x.y']": 1, "$x-by": 2, "First Name": 3, "$.z": 4}},
            {"x.y": 1, "x-by": 2, "First Name": 3, "z": 4},
        ),
        ({"map": {"$": "$rows"}}, ROWS),
        ({"map": {"$": "$a", "$z": 3}}, {"x": 1, "y": 2, "z": 3}),
        ({"map": {"$b": "$a", "$b.x": 9, "$c": "$a.x"}}, {"b": {"x": 9, "y": 2}, "c": 1}),
        ({"map": {"$l[1].k": 1, "$l[(value.length)]": 2}}, {"l": [None, {"k": 1}, 2]}),
        ({"map": {"$r": "$rows", "$r[*].m": 0}}, {"r": [{"n": 1, "m": 0}, {"n": 2, "m": 0}]}),
        ({"map": {"$b": "$a"}, "drop": ["$b.y"]}, {"b": {"x": 1}}),
        ({"map": {"$b": "$no.such"}, "null_safe": True}, {"b": None}),
        ({"pass_through": True}, INPUT),
        ({"map": {"$b": 1, "$a.x": 5}, "pass_through": True}, {"a": {"x": 5, "y": 2}, "rows": ROWS, "b": 1}),
        ({"map": {"$b": "$a"}, "drop": ["$a", "$no"], "pass_through": True}, {"rows": ROWS, "b": {"x": 1, "y": 2}}),
        ({"map": {"$a.z": "$a.x"}, "drop": "$a", "pass_through": True}, {"rows": ROWS, "a": {"z": 1}}),
        ({"map": {"$": "$a"}, "pass_through": True}, {**INPUT, "x": 1, "y": 2}),
        ({"drop": ["$rows[*].n", "a.x"]}, {"a": {"y": 2}, "rows": [{}, {}]}),
        ({"root": "$rows[*]", "map": {"$m": "$n * 2"}}, {"a": INPUT["a"], "rows": [{"m": 2}, {"m": 4}]}),
    ],
)
async def test_mapper(settings, expected):
    given = deepcopy(INPUT)
    assert await Pipeline({"m": {"kind": "mapper", **settings}}, name="p").run(given) == [expected]
    assert given == INPUT


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"map": {"$b": "$a.z * 2"}}, INPUT, "$a.z is missing; $a has the fields x, y (in `$a.z * 2`)"),
        ({"map": {"$b": 1, "$b.c": 2}}, INPUT, "cannot write $b.c: $b is a number"),
        ({"map": {"$b": 1}, "pass_through": True}, [1], "pass_through needs an object"),
    ],
)
async def test_a_mapper_fails(settings, given, message):
    with pytest.raises(PipelineError) as failure:
        await Pipeline({"m": {"kind": "mapper", **settings}}, name="p").run(given)
    assert failure.value.step == "m"
    assert message in str(failure.value)


def test_mistakes_of_all_three():
    steps = {
        "m": {"kind": "mapper", "map": {"$a[": 1}, "drop": ["$b..c"]},
        "f": {"kind": "filter", "when": "_limit > 1"},
        "r": {"kind": "router", "routes": {"otherwise": "true"}},
    }
    with pytest.raises(DefinitionError) as error:
        Pipeline(steps, name="p")
    for message in ("`$a[`", "`$b..c`", 'no param "_limit"', "rename the route"):
        assert message in str(error.value)


async def test_filter():
    pipeline = Pipeline({"f": {"kind": "filter", "when": "$v", "null_safe": True}}, name="p")
    documents = [{"v": []}, {"v": "0"}, {"v": 0}, {"v": ""}, {"v": float("nan")}, {}]
    assert [await pipeline.run(each) for each in documents] == [[{"v": []}], [{"v": "0"}], [], [], [], []]


@pytest.mark.parametrize(("first_match", "both"), [(False, ["big", "even"]), (True, ["big"])])
async def test_router(first_match, both):
    steps = {"r": {"kind": "router", "routes": {"big": "$n > 9", "even": "$n % 2 == 0"}, "first_match": first_match}}
    steps |= {name: {"kind": "mapper", "map": {"$": f"'{name}'"}} for name in ("big", "even", "rest")}
    pipeline = Pipeline(
        steps, [{"from": "r", "to": {"big": ["big"], "even": ["even"], "otherwise": ["rest"]}}], name="p"
    )
    assert [await pipeline.run({"n": n}) for n in (10, "2", 1)] == [both, ["even"], ["rest"]]


def test_reading_a_path():
    assert [Path(each).get(INPUT, "none") for each in ("$a.x", "rows[-1].n", "$rows[*].n", "$a.z")] == [
        1,
        2,
        [1, 2],
        "none",
    ]
    with pytest.raises(ExpressionError, match=r"\$rows\[0\].m is missing; \$rows\[0\] has the fields n"):
        Path("$rows[0].m").get(INPUT)
