import json
import queue
import signal
import subprocess
import threading

import pytest

from tests.definition.test_cli import ultra
from tests.preview.support import ULTRA, csv_of, files_in
from tests.support import ROOT, running
from ultra_asgi import Pipeline, Preview

__all__ = ["ultra"]

GREET = """
    steps:
      shape:
        kind: mapper
        map:
          $hello: $name
"""


def test_preview_prints_each_step_and_the_response(ultra, write):
    write("p.yaml", GREET)
    write("in.json", '{"name": "Ada\\u001b[2J\\u009b"}')
    code, out, _ = ultra("preview", "p.yaml", "--input", "in.json")
    assert (code, out.split()[:4]) == (0, ["shape", "ran", "1", "document,"])
    assert ('{"hello": "Ada' in out, "response 200" in out, all(map(str.isprintable, out.splitlines()))) == (True,) * 3
    assert "cached" in ultra("preview", "p.yaml", "--input", "in.json")[1]


def test_a_failed_run_exits_with_one_and_keeps_prints_out_of_the_json(ultra, write):
    write("p.yaml", "preview: true\nsteps: {a: {call: 'noisy:fail'}}")
    write("noisy.py", "def fail(document):\n    print('noise')\n    raise ValueError('no')")
    code, out, err = ultra("preview", "p.yaml", "--json")
    assert (code, json.loads(out)["steps"]["a"]["error"], err) == (1, "ValueError: no", "noise\n")


def test_a_binary_sample_and_a_stream_of_inputs(ultra, write):
    write("rows.yaml", "steps: {rows: {kind: csv_parser}}")
    write("in.csv", csv_of(5000, width=400).decode())
    for status in ("ran", "cached"):
        rows = json.loads(ultra("preview", "rows.yaml", "--input", "in.csv", "--json", "--limit", 70)[1])["steps"][
            "rows"
        ]
        assert (rows["status"], len(rows["documents"])) == (status, 70)
    write("in.ndjson", '{"name": "a"}\n{"name": "b"}\n')
    code, _, err = ultra("preview", write("p.yaml", GREET), "--input", "in.ndjson")
    assert (code, "type: triggered" in err) == (2, True)
    write("p.yaml", "    task: {type: triggered}" + GREET)
    out = ultra("preview", "p.yaml", "--input", "in.ndjson", "--json")[1]
    assert json.loads(out)["outputs"] == [{"hello": "a"}, {"hello": "b"}]


async def test_what_suggest_prints_can_be_pasted(write, tmp_path):
    schema = "{properties: {'a: b': {type: integer}, firstName: {}}, required: [tier]}"
    file = write("p.yaml", f"steps: {{shape: {{kind: mapper}}, check: {{kind: validate, schema: {schema}}}}}")
    sample = write("in.json", '{"a # b": "1", "user": {"first_name": "Ada"}}')
    out = subprocess.check_output([*ULTRA, "suggest", file, "shape", "--input", sample], text=True)
    assert "  $firstName: $user.first_name\n  # required, and not mapped: $tier\n" in out
    write("p.yaml", "steps:\n  shape:\n    kind: mapper\n" + "".join(f"    {line}\n" for line in out.splitlines()))
    assert await Pipeline.load(file).run(json.loads(sample.read_text())) == [{"a: b": 1, "firstName": "Ada"}]


def test_suggest_says_what_is_missing(ultra, write):
    write("p.yaml", GREET)
    assert "the target schema is missing" in ultra("suggest", "p.yaml", "shape")[2]
    assert ultra("suggest", "p.yaml", "shap")[::2] == (1, 'no step "shap"; did you mean "shape"?\n')


def test_cache_clear(ultra, write):
    assert ultra("cache", "clear")[0] == 0
    for name in ("a.yaml", "b.yaml"):
        ultra("preview", write(name, GREET))
    (mine := Preview().directory / "notes.txt").touch()
    ultra("cache", "clear", "a.yaml")
    assert len(files_in(Preview().directory)) == 2
    ultra("cache", "clear")
    assert list(Preview().directory.iterdir()) == [mine]


@pytest.mark.slow
def test_watch_follows_the_file_its_modules_and_the_sample(write, tmp_path):
    text = "preview: true\nsteps: {a: {call: 'work:add'}, b: {kind: mapper, map: {$n: $n * %s}}}"
    write("p.yaml", text % 1)
    write("work.py", "def add(document): return {'n': document['n'] + 1}")
    write("in.json", '{"n": 1}')
    command = [*ULTRA, "preview", "p.yaml", "--input", "in.json", "--watch", "--json"]
    lines = queue.Queue()
    with running(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        threading.Thread(target=lambda: [lines.put(line) for line in process.stdout], daemon=True).start()

        def wait_for(part):
            while part not in (line := lines.get(timeout=60)):
                pass
            return line

        wait_for('"outputs": [{"n": 2}]')
        write("p.yaml", text % "")
        wait_for("p.yaml:2: ")
        write("p.yaml", text % 10)
        assert json.loads(wait_for('"outputs": [{"n": 20}]'))["steps"]["a"]["status"] == "cached"
        write("work.py", "def add(document): return {'n': document['n'] + 2}")
        wait_for('"outputs": [{"n": 30}]')
        write("in.json", '{"n": 2}')
        wait_for('"outputs": [{"n": 40}]')
        wait_for("watching")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def test_the_sample_is_found_beside_the_file_or_asked_for(ultra, write):
    write("p.yaml", GREET)
    assert "--input FILE, or save one as p.sample.json" in ultra("preview", "p.yaml")[2]
    write("p.sample.json", '{"name": "Ada"}')
    assert json.loads(ultra("preview", "p.yaml", "--json")[1])["outputs"] == [{"hello": "Ada"}]
    assert "sample" not in ultra("check", ".")[2]


def test_suggest_takes_the_last_previews_sample_and_keeps_its_cache(ultra, write):
    write(
        "p.yaml",
        "steps: {a: {kind: filter, when: $}, b: {kind: mapper}, c: {kind: validate, schema: {required: [firstName]}}}",
    )
    write("in.json", '{"first_name": "Ada"}')
    ultra("preview", "p.yaml", "--input", "in.json")
    for _ in range(2):
        assert json.loads(ultra("suggest", "p.yaml", "b", "--json")[1])["mappings"] == {"$firstName": "$first_name"}
    assert not json.loads(ultra("preview", "p.yaml", "--input", "in.json", "--json")[1])["steps"]["a"]["ran"]


@pytest.mark.parametrize("name", ["quote", "orders", "share", "csv-upload"])
def test_an_example_shows_every_step_with_no_options(ultra, name):
    code, out, _ = ultra("preview", ROOT / f"example_app/pipelines/{name}.yaml", "--json")
    unshown = {step for step, shown in json.loads(out)["steps"].items() if not (shown["documents"] or shown["head"])}
    assert (code, unshown - {"sorry"}) == (0, set())
