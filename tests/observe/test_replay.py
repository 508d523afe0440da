"""`ultra replay`, as a process, on what tasks and consumers have kept."""

import hmac
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.observe.support import ULTRA, serve, ultra, write
from tests.support import ROOT, running, wait_until
from ultra_asgi import Pipeline
from ultra_asgi.steps.python import find_object
from ultra_asgi.testing import client

pytestmark = pytest.mark.slow


def failed(target, path="/", at="/", settings=None, **request):
    with client(target, at=at, **settings or {}) as http:
        return http.post(path, **request).json()["request_id"]


def replayed(*arguments):
    ran = ultra("replay", *arguments, "--json")
    assert ran.stdout, ran.stderr
    report = json.loads(ran.stdout)
    assert ran.returncode == (1 if report["failed_step"] else 0)
    return report


def outcome_of_test(file):
    with TemporaryDirectory() as other:
        ran = subprocess.run([sys.executable, "-m", "pytest", "-q", file], capture_output=True, text=True, cwd=other)
    return ran.stdout.splitlines()[-1].partition(" in ")[0]


def assert_test_follows_the_fix(arguments, file, bug, fix):
    written = ultra("replay", *arguments, "--as-test")
    test = Path(written.stdout.strip()).absolute()
    assert outcome_of_test(test) == "1 failed", written.stderr
    file.write_text(file.read_text().replace(bug, fix))
    assert outcome_of_test(test) == "1 passed", test.read_text()
    return test.read_text()


def test_from_a_servers_answer_to_a_passing_test():
    Path("app").mkdir()
    file = Path(shutil.copy(ROOT / "example_app/pipelines/share.yaml", "app"))
    with serve("app") as http:
        headers = {"authorization": "Bearer sesame", "x-note": 'caf\xe9 """ \\'.encode("latin-1")}
        id = http.post("/share?a=%27", json={"total": 10, "people": 2}, headers=headers).json()["request_id"]
    shown = ultra("replay", id)
    assert "POST /share?a=%27 to the task share got 500" in shown.stdout and "divide  failed" in shown.stdout
    assert "sesame" not in assert_test_follows_the_fix([id], file, "$content.tip", "($content.tip ?? 0)")
    assert replayed(id)["outputs"] == [{"each": 5}]


def test_steps_that_may_write_run_only_when_asked():
    write("shop.py", "def store(doc):\n    open('written', 'a').close()\n    raise KeyError('qty')")
    id = failed(Pipeline.load(write("p.yaml", "{task: {capture: elsewhere}, steps: {store: {call: 'shop:store'}}}")))
    Path("written").unlink()
    shown = ultra("replay", id)
    assert "step store: KeyError: 'qty'" in shown.stdout and "--run STEP" in shown.stderr
    assert not Path("written").exists()
    assert replayed(id, "--run", "store")["failed_step"] == "store"
    assert 'did you mean "store"' in ultra("replay", id, "--run", "stor").stderr


def test_path_params_tokens_and_writers_in_a_test(monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    text = """
        task: {capture: true, token: "${TOKEN}"}
        steps:
          enqueue: {kind: publish, url: "sqlite:///FOLDER/q.db", queue: q}
          shape: {kind: mapper, map: {$n: $path_params.id.toFixed(1) + $content.nope + $path_info}}
    """
    file = write("p.yaml", text.replace("FOLDER", str(Path.cwd())))
    options = {"settings": {"subpaths": True}, "json": {"n": 1}, "headers": {"authorization": "Bearer sesame"}}
    id = failed(Pipeline.load(file), "/o/7/x", "/o/{id:int}", **options)
    assert "sesame" not in assert_test_follows_the_fix([id], file, "nope", "n")
    assert json.loads(ultra("queue", "stats", "sqlite:///q.db", "q").stdout)["ready"] == 1


def test_a_triggered_task_gets_its_inputs_and_its_querys_params():
    file = write("p.yaml", "{params: {by: 1}, steps: {times: {kind: mapper, map: {$n: $n * _by}}}}")
    settings = {"capture": True, "type": "triggered", "query_params": ["by"]}
    id = failed(Pipeline.load(file), "/?by=3", settings=settings, json=[{"n": 2}, {}])
    report = replayed(id)
    assert (report["steps"]["times"]["documents"], report["failed_step"]) == ([{"n": 6}], "times")
    assert_test_follows_the_fix([id], file, "$n * _by", '"($n ?? 0) * _by"')


def test_a_capture_opens_once_its_param_is_gone_from_the_file():
    file = write("p.yaml", "{params: {by: 1}, steps: {times: {kind: mapper, map: {$n: $n * _by}}}}")
    id = failed(Pipeline.load(file, {"by": 3}), settings={"capture": True}, json={})
    write("p.yaml", "steps: {times: {kind: mapper, map: {$n: 1}}}")
    assert replayed(id)["outputs"] == [{"n": 1}]


def test_an_upload():
    file = write("p.yaml", "{task: {capture: true}, steps: {rows: {kind: csv_parser}, n: {kind: filter, when: $c}}}")
    report = replayed(failed(Pipeline.load(file), content="a,b\n1,2\n"))
    assert (report["steps"]["rows"]["documents"], report["failed_step"]) == ([{"a": "1", "b": "2"}], "n")


def test_a_signed_request_after_its_time_has_run_out(monkeypatch):
    monkeypatch.setenv("SECRET", "a-secret-of-some-length")
    text = """
        task: {capture: true}
        steps:
          verify: {kind: verify_signature, header: x-sig, timestamp_header: x-at, secrets: ["${SECRET}"]}
          shape: {kind: mapper, map: {$a: $content.nope}}
    """
    pipeline, then = Pipeline.load(write("p.yaml", text)), int(time.time()) - 9999
    signature = hmac.new(b"a-secret-of-some-length", b"%d.{}" % then, "sha256").hexdigest()
    request = {"json": {}, "headers": {"x-sig": signature, "x-at": str(then)}}
    assert replayed(failed(pipeline, **request))["response"]["status"] == 401
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: then)
        id = failed(pipeline, **request)
    assert replayed(id)["failed_step"] == "shape"


def test_a_task_that_was_built_in_code():
    text = """
        from ultra_asgi import UltraTask, inline

        task = UltraTask(inline(lambda doc: {"n": doc["content"]["nope"]}), capture=True)
    """
    file = write("built_in_code.py", text)
    id = failed(find_object("built_in_code:task", Path.cwd()), json={"n": 1})
    assert "KeyError" in replayed(id)["error"]
    assert_test_follows_the_fix([id, "-o", "tests/test_it.py"], file, "nope", "n")


def test_a_dead_letter():
    text = """
        steps:
          orders: {kind: consume, url: "sqlite:///q.db", queue: orders, attempts: 1}
          shape: {kind: mapper, map: {$a: $content.nope}}
    """
    file, queue = write("worker.yaml", text), ("sqlite:///q.db", "orders")
    ultra("queue", "put", *queue, input='{"n": 1}\n')
    ultra("run", file, "--drain")
    letter = json.loads(ultra("queue", "dead", *queue).stdout)
    for arguments in ([letter["id"]], [letter["message_id"], file]):
        report = replayed(*arguments)
        assert (report["input"]["content"], report["failed_step"]) == ({"n": 1}, "shape")
    assert_test_follows_the_fix([letter["id"]], file, "nope", "n")
    assert json.loads(ultra("queue", "stats", *queue).stdout) == {"ready": 0, "in_flight": 0, "dead": 1}


def test_through_a_feed(nats):
    file = ROOT / "example_app/pipelines/share.yaml"
    with running([*ULTRA, "work", file, "--feed", nats.url]), serve(file, "--feed", nats.url) as http:
        bill = {"total": 10, "people": 2}
        problem = wait_until(lambda: (got := http.post("/share", json=bill).json())["status"] == 500 and got)
    report = replayed(problem["request_id"])
    assert (report["input"]["content"], report["failed_step"]) == (bill, "divide")


@pytest.mark.parametrize("id", ["0" * 24, "../*"])
def test_an_unknown_id(id):
    ran = ultra("replay", id)
    assert ran.returncode == 1 and "no captured request or dead letter" in ran.stderr
