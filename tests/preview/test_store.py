"""What the cache holds, who can read it, and what it survives."""

import asyncio
import base64
import json
import os
import pickle
import signal
import subprocess
import sys

import pytest

from tests.preview.support import Calls, files_in, mapper, ran
from tests.support import ROOT
from ultra_asgi import Pipeline, Preview, connect, inline
from ultra_asgi.document.frozen import thaw
from ultra_asgi.errors import UltraError
from ultra_asgi.observe.keys import key_file
from ultra_asgi.preview.store import Store

PIPELINE = Pipeline({"shape": mapper(copy="$card")}, name="payments")
SAMPLE = {"card": "4111-1111-1111-1111"}


async def test_no_value_or_name_shows_in_the_files(preview):
    await Preview(user="ada@example.com").run(PIPELINE, SAMPLE)
    (file,) = files_in(preview.directory)
    seen = file.read_bytes() + str(file.relative_to(preview.directory)).encode()
    for text in (SAMPLE["card"], "payments", "shape", "ada@example"):
        forms = (
            text.encode(),
            text.encode("utf-16-le"),
            base64.b64encode(text.encode())[:6],
            text.encode().hex().encode(),
        )
        assert not any(form in seen for form in forms)
    assert (file.stat().st_mode & 0o077, file.parent.stat().st_mode & 0o077) == (0, 0)


async def test_credentials_and_secrets_reach_the_steps_but_no_report_and_no_cache(preview, monkeypatch, upstream):
    secrets = token, session, key = "tok-3f9a1c77", "ses-81b2e6d0", "key-55c0de12"
    monkeypatch.setenv("API_KEY", key)
    upstream.answer = lambda seen: {"echo": seen.headers["x-key"]}
    request = {"task_name": "t", "authorization": f"Bearer {token}", "cookie": f"theme=dark; id={session}", "n": "dark"}
    got = []

    def pipeline(edit):
        @inline
        def look(document):
            got.append((document["authorization"], document["token"], document["api"]["content"]["echo"], edit))
            raise ValueError(f"refused {document}")

        steps = {
            "take": mapper(token="$authorization.split(' ')[1]", jar="[{[$cookie]: $cookie.slice(15)}]"),
            "call": {"kind": "http", "account": "api", "into": "$api"},
            "look": look,
            "sorry": mapper(content="$"),
            "bytes": {"kind": "json_formatter"},
        }
        connections = [connect("take", success="call"), connect("call", success="look")]
        connections += [connect("look", error="sorry", keep_original=True), connect("sorry", success="bytes")]
        return Pipeline(steps, connections, accounts={"api": {"url": upstream.url, "headers": {"x-key": "${API_KEY}"}}})

    for edit in range(2):
        report = await preview.run(pipeline(edit), request)
        hints = await preview.suggest(pipeline(edit), "sorry", request)
        shown = json.dumps([report.as_json(), hints.as_json()]) + repr(report)
        stored = Store(preview.directory, "local").read("name:pipeline")
        assert b"task_name" in stored
        assert not any(secret in shown or secret.encode() in stored for secret in secrets)
    assert set(got) == {(f"Bearer {token}", token, key, edit) for edit in range(2)}
    assert ran(report) == ["look", "sorry", "bytes"]
    assert report["take"].documents == [{"task_name": "t", "n": "dark", "token": "***", "jar": [{"***": "***"}]}]


async def test_what_only_looks_like_a_credential_stays(preview, monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    output = {"task_name": "pay", "authorization": "approved", "note": "no such product in prod"}
    pipeline = Pipeline({"pay": inline(lambda document: dict(output))}, params={"stage": "${STAGE}"})
    report = await preview.run(pipeline, {"task_name": "pay", "authorization": "Bearer tok-3f9a1c77"})
    assert report.outputs == report["pay"].documents == [json.loads(report.response.body)] == [output]


@pytest.mark.parametrize("fields", [{}, {"task_name": "t"}])
async def test_a_step_runs_with_the_sample_as_the_current_request(preview, upstream, fields):
    pipeline = Pipeline({"send": {"kind": "http", "url": upstream.url, "body": "$", "preview": True}})
    await preview.run(pipeline, {**fields, "authorization": "Bearer tok-3f9a1c77", "n": 1})
    await pipeline.aclose()
    assert json.loads(upstream.seen[0].body) == {**fields, "n": 1}


async def test_the_key_lives_apart_and_is_its_owners_alone(preview):
    await preview.run(PIPELINE, SAMPLE)
    assert (key_file().stat().st_mode & 0o777, key_file().is_relative_to(preview.directory)) == (0o600, False)
    assert files_in(key_file().parent) == [key_file()]
    for spoil in (lambda: key_file().chmod(0o644), lambda: key_file().write_bytes(b""), key_file().unlink):
        spoil()
        assert [ran(await preview.run(PIPELINE, SAMPLE)) for _ in range(2)] == [["shape"], []]
        assert key_file().stat().st_mode & 0o777 == 0o600


async def test_the_key_may_come_from_the_environment(preview, monkeypatch):
    for phrase, runs in [("one", True), ("one", False), ("two", True)]:
        monkeypatch.setenv("ULTRA_PREVIEW_KEY", phrase)
        assert (await preview.run(PIPELINE, SAMPLE))["shape"].ran == runs
    assert not key_file().exists()


async def test_with_nowhere_for_the_key_the_error_names_the_variable(preview, home):
    (home / "config").touch()
    with pytest.raises(UltraError, match="set ULTRA_PREVIEW_KEY"):
        await preview.run(PIPELINE, SAMPLE)


async def test_a_cache_that_cannot_be_written_costs_only_time(write, caplog):
    report = await Preview(write("a-file")).run(PIPELINE, SAMPLE)
    assert (len(report.outputs), "not cached" in caplog.text) == (1, True)


async def test_any_damage_is_a_miss(preview):
    await preview.run(PIPELINE, SAMPLE)
    (file,) = files_in(preview.directory)
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 97)]
    for damaged in (b"", whole[:5], whole[:20], whole + b"x", *flipped):
        file.write_bytes(damaged)
        assert ran(await preview.run(PIPELINE, SAMPLE)) == ["shape"]


def test_only_plain_data_thaws():
    with pytest.raises(pickle.UnpicklingError, match="not plain data"):
        thaw(pickle.dumps(print))


@pytest.mark.parametrize("name", ["bob", "ADA", "../ada", "ada/", ""])
async def test_one_user_never_sees_anothers_data(tmp_path, name):
    ada, other = Preview(tmp_path / "cache", "ada"), Preview(tmp_path / "cache", name)
    await ada.run(PIPELINE, SAMPLE)
    (hers,) = files_in(tmp_path)
    assert ran(await other.run(PIPELINE, SAMPLE)) == ["shape"]
    (theirs,) = set(files_in(tmp_path / "cache")) - {hers}
    theirs.write_bytes(hers.read_bytes())
    assert ran(await other.run(PIPELINE, SAMPLE)) == ["shape"]
    other.logout()
    assert (files_in(tmp_path), ran(await ada.run(PIPELINE, SAMPLE))) == ([hers], [])


async def test_a_pipeline_is_known_by_its_resolved_path(preview, write, tmp_path):
    one, other = (write(f"{folder}/p.yaml", "steps: {a: {kind: mapper}}") for folder in "ab")
    (link := tmp_path / "link.yaml").symlink_to(one)
    assert [ran(await preview.run(Pipeline.load(each))) for each in (one, other, link)] == [["a"], ["a"], []]
    one.unlink()
    preview.delete(one)
    assert (len(files_in(preview.directory)), ran(await preview.run(Pipeline.load(other)))) == (1, [])


@pytest.mark.parametrize("ending", ["retry", "logout", "delete"])
async def test_files_are_gone_at_once_and_a_preview_under_way_brings_none_back(preview, ending):
    found = []

    @inline
    def look(document):
        if document and ending != "retry":
            preview.logout() if ending == "logout" else preview.delete(pipeline)
        found[:] = [each for each in files_in(preview.directory) if each.stat().st_size]

    pipeline = Pipeline({"look": look})
    await preview.run(pipeline)
    await preview.run(pipeline, SAMPLE, retry=ending == "retry")
    assert (found, len(files_in(preview.directory))) == ([], ending == "retry")


async def test_previews_at_once_each_get_their_own_result(preview):
    async def wait(document):
        await asyncio.sleep(0.001 * (document["n"] % 3))
        return document

    pipeline = Pipeline({"wait": wait, "count": Calls().step("count", 1)}, preview=True)
    for _ in range(2):
        reports = await asyncio.gather(*(preview.run(pipeline, {"n": n}) for n in range(8)))
        assert [report.outputs[0]["count"] for report in reports] == list(range(1, 9))
    assert len(files_in(preview.directory)) == 1


SCRIPT = """
import asyncio, resource, signal, sys
from ultra_asgi import Pipeline, Preview
pipeline = Pipeline({"shape": {"kind": "mapper", "pass_through": True, "map": {"$copy": "$card"}}}, name="payments")
if sys.argv[1] == "dies":  # The system ends it partway through writing the cache.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for n in range(40):
    card = f"{sys.argv[1]}-{n // 2}"
    assert asyncio.run(Preview().run(pipeline, {"card": card})).outputs == [{"card": card, "copy": card}]
"""


def start(name):
    return subprocess.Popen([sys.executable, "-B", "-c", SCRIPT, name], cwd=ROOT, stderr=subprocess.PIPE)


def test_processes_at_once_damage_nothing(preview):
    processes = [start(name) for name in "abc"]
    assert [(each.communicate(timeout=90)[1], each.returncode) for each in processes] == [(b"", 0)] * 3
    assert len(files_in(preview.directory)) == 1
    assert Store(preview.directory, "local").read("name:payments")


async def test_a_preview_killed_while_writing_leaves_the_last_one_whole(preview):
    await preview.run(PIPELINE, SAMPLE)
    with start("dies") as process:
        assert process.wait(60) == -signal.SIGXFSZ
    (draft,) = preview.directory.rglob("*.draft")
    assert draft.stat().st_size == 100
    os.utime(draft, (0, 0))
    assert (ran(await preview.run(PIPELINE, SAMPLE)), draft.exists()) == ([], False)
