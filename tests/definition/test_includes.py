import pytest

from ultra_asgi import DefinitionError, Pipeline
from ultra_asgi.cli.loading import load
from ultra_asgi.preview.fingerprints import files_of

STEPS = "\nsteps: {a: {kind: mapper, map: {$n: _n}}}"


def mistakes(file):
    with pytest.raises(DefinitionError) as caught:
        Pipeline.load(file)
    return [str(each).removeprefix(f"{file.parent}/") for each in caught.value.mistakes]


def test_own_settings_win_and_then_the_last_included(write):
    base = write("shared/_base.yaml", "params: {n: 1, a: base, b: base}\ntask: {timeout: 1, max_queued: 1}")
    first = write("shared/_first.yaml", "include: _base.yaml\nparams: {a: first, b: first}\naccounts: {db: {url: x}}")
    last = write("_last.json", '{"params": {"b": "last"}, "task": {"timeout": 3}}')
    pipeline = Pipeline.load(
        file := write("p.yaml", "include: [shared/_first.yaml, _last.json]\nparams: {n: 9}" + STEPS)
    )
    assert pipeline.params == {"n": 9, "a": "first", "b": "last"}
    assert pipeline.task_settings == {"timeout": 3, "max_queued": 1}
    assert pipeline.graph.accounts["db"].folder == first.parent
    assert pipeline.task_folders == {"timeout": str(last.parent), "max_queued": str(base.parent)}
    assert files_of(pipeline.graph) == {file, base, first, last}


def test_a_childs_includes_are_among_its_parents_files(write):
    shared = write("_shared.yaml", "params: {n: 1}")
    write("parts/child.yaml", "include: ../_shared.yaml" + STEPS)
    parent = Pipeline.load(write("p.yaml", "steps: {a: {kind: pipeline, file: parts/child.yaml, params: {n: 2}}}"))
    assert shared in files_of(parent.graph)


def test_mistakes_have_the_included_files_lines(write):
    shared = """
        params:
          n: ${UNSET_ONE}
        task:
          timeout: soon
        accounts:
          db:
            url: sqlite://
            pool_size: many
        steps: {}
    """
    write("_shared.yaml", shared)
    found = mistakes(
        write("p.yaml", "include: _shared.yaml\nsteps: {a: {kind: sql, account: db, statement: SELECT 1}}")
    )
    assert [each.rsplit(": ", 1)[0] for each in found] == [
        "_shared.yaml:2: params.n",
        "_shared.yaml:4: task.timeout",
        "_shared.yaml:8: accounts.db.pool_size",
        "_shared.yaml:9: steps",
    ]


@pytest.mark.parametrize(
    ("include", "shared", "expected"),
    [
        ("_shard.yaml", "{}", 'p.yaml:1: include: no file "_shard.yaml"; did you mean "_shared.yaml"?'),
        ("_shared.yaml", "\ninclude: [p.yaml]", '_shared.yaml:1: include[0]: "p.yaml" would include itself'),
        ("_shared.yaml", "[1]", "_shared.yaml:1: expected an object"),
        ("_shared.yaml", "params: [", "_shared.yaml:1: "),
        ("{a: b}", "{}", "p.yaml:1: include: expected a file's name"),
        (str(["_shared.yaml"] * 101), "{}", "p.yaml:1: include[100]: more than 100 files"),
    ],
)
def test_what_cannot_be_included(write, include, shared, expected):
    write("_shared.yaml", shared)
    [found] = mistakes(write("p.yaml", f"include: {include}" + STEPS))
    assert found.startswith(expected)


def test_the_command_line_sets_an_included_param_as_its_defaults_type(write):
    write("_shared.yaml", "params: {n: '${UNSET_ONE:-5}'}")
    assert load(write("p.yaml", "include: _shared.yaml" + STEPS), ["n=7"], None).params == {"n": 7}


def test_a_file_for_include_that_is_loaded_alone_says_what_to_do(write):
    [mistake] = mistakes(write("_shared.yaml", "task: {timeout: 1}"))
    assert mistake.endswith("if this file is only for `include`, name its folder instead")
