import asyncio
import gzip
import os
import threading
import time
from base64 import b64decode
from pathlib import Path

import msgspec
import pytest

from tests.observe.support import write
from tests.serving import direct
from tests.support import wait_until
from ultra_asgi import Binary, DefinitionError, HTTPError, Pipeline, TriggeredTask, UltraTask, inline
from ultra_asgi.errors import UltraError
from ultra_asgi.messaging.feed.served import served
from ultra_asgi.observe import captures
from ultra_asgi.testing import async_client


@inline
def fails(doc):
    if status := doc["query"].get("status"):
        raise HTTPError(int(status[0]), "no")
    doc["content"] = "changed"
    raise RuntimeError(f"cannot serve {doc.get('authorization')} with {doc.get('x-api-key')}")


def read(response):
    file = captures.find(response.json()["request_id"])
    return file and captures.Capture.read(file)


def kept(folder="kept"):
    return {each.stem for each in Path(folder).iterdir()}


async def test_the_request_is_kept_as_it_arrived_without_credentials(send):
    body = gzip.compress(b'{"card": "4111-plain"}')
    headers = {"content-type": "application/json", "content-encoding": "gzip", "x-tier": "gold", "cookie": "s=crumbs"}
    headers |= {"authorization": "Bearer sesame", "x-api-key": "k-12345"}
    path = "/o/7/x?page_token=2&access_token=t-999"
    response = await send(
        UltraTask(fails, capture="kept", subpaths=True), path, at="/o/{id:int}", content=body, headers=headers
    )
    capture, [file] = read(response), Path("kept").iterdir()
    fields = capture.record.request
    assert (capture.body, capture.record.is_whole, capture.record.status) == (body, True, 500)
    assert (fields["path_params"], fields["path_info"], fields["x-tier"]) == ({"id": 7}, "/x", "gold")
    assert (fields["uri"], fields["query"]["page_token"]) == ("/o/7/x?page_token=2&access_token=***", ["2"])
    assert capture.record.error == "cannot serve *** with ***"
    assert not any(word in repr(capture) for word in ("sesame", "crumbs", "k-12345", "t-999"))
    assert b"gold" not in file.read_bytes() and file.stat().st_mode & 0o077 == 0


async def test_a_pipeline_that_reads_few_fields_is_kept_with_all_and_with_its_file(send, monkeypatch, tmp_path):
    text = "{params: {a: 1, b: 2}, task: {capture: kept}, steps: {shape: {kind: mapper, map: {$a: $content.missing}}}}"
    file = write("app/shape.yaml", text)
    task = UltraTask(Pipeline.load("app/shape.yaml", params={"b": 3}))
    monkeypatch.chdir(tmp_path.parent)
    record = read(await send(task, json={}, headers={"x-unread": "1"})).record
    assert (record.file, record.step, record.params) == (str(file), "shape", {"b": 3})
    assert record.request["x-unread"] == "1" and kept(file.parent / "kept") == {record.request_id}


@pytest.mark.parametrize("capture", [True, "kept", Path("kept"), {"max_count": 5}, {"folder": Path("kept")}])
async def test_spellings(send, capture):
    assert read(await send(UltraTask(fails, capture=capture))).record.task == "fails"


@pytest.mark.parametrize(
    ("capture", "message"),
    [({"max_cont": 1}, 'mean "max_count"'), ({"max_count": 0}, ">= 1"), (5, "true or false or text or a mapping")],
)
def test_mistakes(capture, message):
    with pytest.raises(DefinitionError, match=message):
        UltraTask(fails, capture=capture)


async def test_only_runs_that_fail_are_kept(send):
    async def slow(doc):
        await asyncio.sleep(5)

    task = UltraTask(fails, capture="kept", token="t", max_body=20)
    allowed = {"authorization": "Bearer t", "content-type": "application/json"}
    turned_away = [await send(task), *[await send(task, headers=allowed, content=each) for each in (b"{", b"1" * 21)]]
    assert [each.status_code for each in turned_away] == [401, 400, 413]
    assert (await send(UltraTask(lambda doc: {}, capture="kept"))).status_code == 200
    assert read(await send(UltraTask(fails, capture=False))) is None
    assert not Path("kept").exists()
    assert read(await send(task, "/?status=422", headers=allowed)).record.status == 422
    assert read(await send(UltraTask(slow, capture="kept", timeout=0.05))).record.status == 504


async def test_a_stream_is_kept_up_to_the_limit_even_if_it_was_not_read(send):
    async def unread(upload):
        raise RuntimeError

    for limit, is_whole in ((300_000, True), (1000, False)):
        task = UltraTask(unread, view="binary", capture={"max_body": limit})
        capture = read(await send(task, content=b"0123456789" * 20_000))
        assert (capture.body, capture.record.is_whole) == ((b"0123456789" * 20_000)[:limit], is_whole)


async def test_failures_after_the_response_has_begun(send):
    async def breaks(doc):
        async def chunks():
            yield b"a"
            raise RuntimeError

        return Binary({}, chunks())

    async def late(doc):
        await asyncio.sleep(0.02)
        raise RuntimeError

    with pytest.raises(UltraError, match="after its response began"):
        await send(UltraTask(breaks, capture="kept"), json=1)
    steps = {"start": {"kind": "filter", "when": "true"}, "ok": {"kind": "mapper", "map": {"$a": 1}}, "late": late}
    pipeline = Pipeline(steps, [{"from": "start", "to": {"success": ["ok", "late"]}}])
    assert (await send(UltraTask(pipeline, reply_early=True, capture="kept"), json=2)).status_code == 200
    await asyncio.to_thread(wait_until, lambda: len(list(Path("kept").glob("*.failure"))) == 2)
    assert {captures.Capture.read(each).body for each in Path("kept").iterdir()} == {b"1", b"2"}


async def test_the_oldest_make_room_and_refusals_go_first():
    write("kept/notes.txt", "not ours")
    first, second = (async_client(fails, capture={"folder": "kept", "max_count": 4}) for _ in range(2))
    failures = [(await http.get("/")).json()["request_id"] for http in [first] * 6]
    assert kept() == {"notes", *failures[-4:]}
    await second.get("/?status=400")
    assert kept() == {"notes", *failures[-4:]}
    failures.append((await second.get("/")).json()["request_id"])
    assert kept() == {"notes", *failures[-4:]}


async def test_size_and_age():
    limits = {"folder": "kept", "max_bytes": 50_000, "max_age": 60}
    http = async_client(fails, capture=limits)
    for size in [10_000] * 9 + [60_000]:
        await http.post("/", content=b"x" * size)
    assert 40_000 < sum(each.stat().st_size for each in Path("kept").iterdir()) <= 50_000
    for each in Path("kept").iterdir():
        os.utime(each, (time.time() - 61,) * 2)
    newest = await async_client(fails, capture=limits).get("/")
    wait_until(lambda: kept() == {newest.json()["request_id"]})


async def test_captures_expire_though_no_other_request_fails(send):
    task = UltraTask(fails, capture={"folder": "kept", "max_age": 0.5})
    await send(task)
    wait_until(lambda: not os.listdir("kept"))


async def test_start_up_removes_what_expired_meanwhile():
    await async_client(fails, capture="kept").get("/")
    [file] = Path("kept").iterdir()
    os.utime(file, (0, 0))
    await (task := UltraTask(fails, capture="kept")).open()
    wait_until(lambda: not file.exists(), 20)
    await task.aclose()


async def test_a_stuck_disk_holds_up_neither_the_loop_nor_memory(monkeypatch, caplog):
    unstuck, writes = threading.Event(), []
    monkeypatch.setattr(captures.Captures, "_write", lambda self, capture: writes.append(unstuck.wait(60)))
    task = UltraTask(fails, capture="kept")
    answers = await asyncio.gather(*(direct.asgi(task) for _ in range(150)))
    assert ({each.status for each in answers}, writes) == ({500}, [])
    unstuck.set()
    await asyncio.to_thread(wait_until, lambda: len(writes) == captures.MAX_WAITING)
    assert caplog.text.count("not every failed request is captured") == 1


async def test_a_folder_that_cannot_be_written_costs_only_the_capture(send, caplog):
    write("kept", "a file")
    assert (await send(UltraTask(fails, capture="kept"))).status_code == 500
    assert "not every failed request is captured" in caplog.text


ID = "0123456789abcdef01234567"
VERSION_1 = b"ultra-capture 1\n" + b64decode(
    "rEJ37wgyYsrzteJ9acVF85nn/PNpdDQrQp/AkIFSvaQh1L53Wa4WbgnnOKqhp+l5/+n4xk4oC/xFZMAmtFKyxjL57q5YD04a2X3Pv1+7WU/oGTXE"
    "vLW99AXIgArnF1UZjnI58xrWFwrNhyqkBA/P10/64yoD/GRv+/9bWu1QHTg1ntc5WpUi0ZTPNFA9dPFEkLSRlxnpw0xkz4/RvkM06iyvGDMXoTga"
    "QIxpIKLxNxhSr2Gp8grT6pVbfTeALyyel5C5w4oiodwOoLGuSOwkyFNuQNn4fHENQcNcrmuserYuoFfowblxbvdL490PA6xWjm86wGYy7PTc616w"
    "FJxx4THGxOjFocbxIrJx54tw/Y5pTQ6lQJA/nka/1GSynmFO7mmL2drZcUUGH5BTw/Qjk8jCKtZKXvD3sVDjQ23vJzHE7RBnIdPM0fY7iX+UHQvg"
    "49wM8AdJfWL+/Quy0YtbmcGrEJlVYXUf"
)
RECORD_1 = {
    "request_id": ID,
    "time": "2027-01-02T03:04:05.678+00:00",
    "task": "q",
    "file": "/srv/q.yaml",
    "reference": "",
    "settings": {"type": "ultra", "view": "document", "body": "parsed"},
    "params": {"tax": 0.1},
    "request": {"method": "POST", "uri": "/q"},
    "is_whole": True,
    "status": 500,
    "step": "price",
    "type": "KeyError",
    "error": "'qty'",
}


def test_format_1_stays_readable_and_others_are_named(monkeypatch):
    monkeypatch.setenv("ULTRA_PREVIEW_KEY", "pinned")
    file = Path(f"{ID}.failure")
    file.write_bytes(VERSION_1)
    capture = captures.Capture.read(file)
    assert (msgspec.to_builtins(capture.record), capture.body) == (RECORD_1, b"a\nb\xff")
    assert capture.stored().startswith(b"ultra-capture 1\n")
    for data, message in [
        (VERSION_1.replace(b" 1\n", b" 2\n", 1), "format version 2.*upgrade"),
        (VERSION_1[:-1], "damaged, or was encrypted with another key"),
        (b"", "not a captured request"),
    ]:
        file.write_bytes(data)
        with pytest.raises(UltraError, match=message):
            captures.Capture.read(file)


@pytest.mark.parametrize(("make", "expected"), [(UltraTask, "ultra"), (TriggeredTask, "triggered")])
async def test_a_capture_and_a_feeds_worker_have_the_type_of_the_task(make, expected):
    task = make(Pipeline([fails], task={"type": "triggered"}), capture="kept")
    file = captures.find((await direct.asgi(task)).json()["request_id"])
    assert captures.Capture.read(file).record.settings["type"] == served(task, b"{}").settings.type == expected
