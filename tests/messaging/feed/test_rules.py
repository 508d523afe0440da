"""What is particular to a feed. The rules of HTTP are held by the adapter's suite, which runs through one."""

import asyncio
import datetime
import hashlib
import hmac
import random
import subprocess
import sys
import uuid

import httpx
import nats
import pytest
from starlette.applications import Starlette

from tests.messaging.feed.conftest import until
from tests.serving.direct import asgi, parts
from tests.support import free_port
from ultra_asgi import DefinitionError, Feed, TriggeredTask, UltraTask
from ultra_asgi.connectors.brokers.contract import BrokerError
from ultra_asgi.messaging.feed.feed import REOPEN_SECONDS

slow = pytest.mark.slow

FILES = {
    "locked": """
task: {token: sesame, timeout: 0.5}
params: {tax: 1, fee: 2}
steps:
  work: {kind: python, call: "tests.messaging.feed.jobs:work"}
""",
    "rows": """
steps:
  parse: {kind: csv_parser}
  write: {kind: csv_formatter}
""",
    "all": """
task: {type: triggered, query_params: [add]}
params: {add: 1}
steps:
  add: {kind: mapper, map: {$n: $n + _add}}
""",
    "several": """
steps:
  each: {kind: split, path: $content}
""",
    "rescued": """
steps:
  work: {kind: python, call: "tests.messaging.feed.jobs:work"}
  sorry: {kind: mapper, map: {$content: "'sorry'", $status: 409}}
connections:
  - {from: work, to: {error: sorry}}
""",
    "signed": """
steps:
  verify: {kind: verify_signature, scheme: github, secrets: ["${SECRET}"]}
  answer: {kind: mapper, map: {$content: $content}}
""",
}


async def emptied(site):
    """Wait until the broker stores nothing."""
    async with await nats.connect(site.url) as operator, asyncio.timeout(30):
        while any(each.state.messages for each in await operator.jetstream().streams_info()):
            await asyncio.sleep(0.01)


@pytest.fixture
async def files(site):
    (folder := site.folder / "pipelines").mkdir()
    for name, text in FILES.items():
        (folder / f"{name}.yaml").write_text(text)
    await site.worker(folder, starts=len(FILES), SECRET="hush-hush")


@slow
async def test_a_front_that_has_never_seen_the_file_obeys_it(site, files):
    locked, key = site.front("locked"), {"authorization": "Bearer sesame"}
    assert (await locked.post("/a", json=1)).status_code == 401
    assert (await locked.post("/b", json=2**70, headers=key)).json()["body"] == 2**70
    late = await locked.get("/c?s=60", headers=key)
    assert (late.status_code, "0.5 s" in late.text) == (504, True)

    table = b"name\r\n" + (b"x" * 998 + b"\r\n") * 20_000
    assert (await site.front("rows").post("/", content=table)).content.split() == table.split()
    assert (await site.front("all").post("/?add=5", json=[{"n": 1}, {"n": 2}])).json() == [{"n": 6}, {"n": 7}]
    rescued = await site.front("rescued").get("/d?fail=1")
    assert (rescued.status_code, rescued.json()) == (409, "sorry")
    several = site.front("several")
    assert ((await several.post("/", json=[1, 2, 3])).json(), several.task.stats.dropped_outputs) == (1, 2)
    assert (await several.post("/", content=table)).status_code == 413

    body, signed = b'{ "id" : 1 }', site.front("signed")
    signature = hmac.new(b"hush-hush", body, hashlib.sha256).hexdigest()
    headers = {"content-type": "application/json", "x-hub-signature-256": f"sha256={signature}"}
    assert (await signed.post("/", content=body, headers=headers)).json() == {"id": 1}
    assert (await signed.post("/", content=b'{"id":1}', headers=headers)).status_code == 401


@slow
async def test_a_fronts_settings_replace_the_files(site, files):
    client = site.front("locked", token="ours", timeout=20, params={"tax": 2**70})
    answer = (await client.get("/a?s=0.7", headers={"authorization": "Bearer ours"})).json()
    assert (answer["params"], answer["has_scope"]) == ({"tax": 2**70, "fee": 2}, False)
    misfit = await site.front("all", kind=TriggeredTask, query_params=["ad"]).get("/")
    assert misfit.status_code == 500
    await until(lambda: 'did you mean "add"' in site.log)


@slow
@pytest.mark.parametrize(("name", "length", "status"), [("locked", 5, 401), ("several", 20_000_000, 413)])
async def test_a_body_that_the_worker_refuses_stays_unread(site, files, name, length, status):
    task, unread = site.front(name).task, parts(b"12345")
    for _ in ("before it knows its workers", "after"):
        answer = await asgi(task, unread, method="POST", headers=[(b"content-length", b"%d" % length)])
        assert (answer.status, len(unread)) == (status, 2)


@slow
async def test_a_front_opens_again_on_each_loop(site):
    await site.worker()
    task = site.front().task
    for _ in range(2):
        assert (await asyncio.to_thread(asyncio.run, asgi(task, path="/a"))).status == 200


@slow
async def test_the_workers_log_has_the_cause_under_the_clients_id(site):
    await site.worker()
    response = await site.front().get("/a?fail=1")
    assert (response.status_code, "swordfish" in response.text) == (500, False)
    assert f"request {response.json()['request_id']}: RuntimeError: the password is swordfish" in site.log


@slow
async def test_path_parameters_keep_their_types(site):
    await site.worker("types")
    site.front().task.mount(app := Starlette(), "/{a:uuid}/{b:int}/{c:float}/{d}")
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
    answer = (await client.get(f"/{uuid.UUID(int=1)}/{2**70}/1.5/7")).json()
    assert answer == {"a": ["UUID", str(uuid.UUID(int=1))], "b": ["int", 2**70], "c": ["float", 1.5], "d": ["str", "7"]}


@slow
async def test_without_a_worker_503_and_nothing_runs_later(site):
    client = site.front(timeout=5)
    refused = await client.post("/before")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    worker = await site.worker()
    assert (await client.post("/during")).status_code == 200
    worker.kill()
    worker.wait()
    responses = await asyncio.gather(client.post("/unnoticed"), client.get("/unnoticed"))
    assert [each.status_code for each in [*responses, await client.get("/after")]] == [503] * 3
    await site.worker()
    assert (await client.post("/again")).status_code == 200
    assert site.count_runs() == {"during": 1, "again": 1}


@slow
async def test_a_full_queue_refuses_the_newest(site):
    await site.worker("single")
    async with await nats.connect(site.url) as operator:
        config = (await operator.jetstream().stream_info("ultra-feed-work")).config
        await operator.jetstream().update_stream(config, max_msgs=3)
    client = site.front()
    first = asyncio.create_task(client.get("/first?s=2"))
    await until(lambda: site.runs)
    await emptied(site)
    responses = await asyncio.gather(first, *(client.get(f"/{key}") for key in range(5)))
    assert [each.status_code for each in responses] == [200] * 4 + [503] * 2


@slow
async def test_a_request_past_its_deadline_never_starts(site):
    await site.worker("single")
    first = asyncio.create_task(site.front().get("/first?s=1"))
    await until(lambda: site.runs)
    hasty = site.front(timeout=0.2)
    assert [(await hasty.request(method, "/late")).status_code for method in ("GET", "POST")] == [504, 504]
    await first
    await site.front().get("/last")
    assert site.count_runs() == {"first": 1, "last": 1}


@slow
async def test_a_fronts_first_requests_wait_only_as_long_as_the_workers_timeout(site):
    await site.worker("thread")
    blocking = asyncio.create_task(site.front(timeout=20).get("/first?s=2"))
    await until(lambda: site.runs)
    client = site.front()
    responses = await asyncio.gather(client.get("/a?s=0"), client.post("/b?s=0", json=1))
    assert [(each.status_code, "0.3 s" in each.text) for each in responses] == [(504, True)] * 2
    assert (await blocking).status_code == 200


@slow
async def test_a_thread_keeps_its_slot_past_the_timeout(site):
    await site.worker("thread")
    client = site.front()
    assert [(await client.get(path)).status_code for path in ("/slow?s=2", "/behind?s=0")] == [504, 504]
    assert (await site.front(timeout=20).get("/later?s=0")).status_code == 200
    assert site.count_runs() == {"slow": 1, "later": 1}


@slow
async def test_sizes_around_a_small_max_payload(bare_site):
    (config := bare_site.folder / "nats.conf").write_text("max_payload: 4096")
    bare_site.start_broker("-c", config)
    await bare_site.worker("echo")
    client = bare_site.front()
    bodies = [random.Random(size).randbytes(size) for size in [*range(0, 9000, 257), 1024, 2048, 4096, 1_000_000]]
    responses = await asyncio.gather(*(client.put("/", content=body) for body in bodies))
    assert [each.content for each in responses] == bodies
    assert (await client.get("/", headers={"x-long": "x" * 5000})).status_code == 431
    assert "lost the connection" not in bare_site.log


@slow
async def test_a_large_reply_keeps_its_length_and_leaves_nothing(site):
    await site.worker()
    response = await site.front().post("/a?pad=20000000", json="y" * 5_000_000)
    assert int(response.headers["content-length"]) == len(response.content) > 25_000_000
    await emptied(site)


@slow
async def test_a_stray_message_stops_nothing(site):
    await site.worker()
    client = site.front()
    await client.task.open()
    async with await nats.connect(site.url) as stranger:
        for subject in ("requests", "to.workers", "to.fronts"):
            await stranger.publish(f"ultra-feed.work.{subject}", b"hello")
    assert (await client.get("/a")).status_code == 200


@slow
async def test_a_broker_that_refuses_the_front_fails_its_start(bare_site):
    bare_site.start_broker("--user", "me", "--pass", "sesame")
    with pytest.raises(BrokerError, match="Authorization"):
        await bare_site.front().task.open()


@slow
async def test_a_broker_that_starts_late(site, caplog):
    site.broker.kill()
    client = site.front(url=site.url.replace("//", "//me:hunter2@"))
    await client.task.open()
    assert (await client.get("/a")).status_code == 503
    assert site.url in caplog.text and "hunter2" not in f"{caplog.text} {client.task.pipeline!r}"
    site.broker.start()
    await site.worker()
    await asyncio.sleep(REOPEN_SECONDS)
    assert (await client.get("/b")).status_code == 200


@pytest.mark.parametrize(
    ("url", "name", "message"),
    [
        ("redis://host", "a", "needs NATS"),
        ("host:4222", "a", "needs NATS"),
        (None, "a", "needs NATS"),
        ("${NO_SUCH_FEED}", "a", "NO_SUCH_FEED"),
        ("nats://host?replicas=many", "a", "replicas"),
        ("nats://host", "a b", "a-b"),
        ("nats://host", None, "name"),
    ],
)
def test_mistakes(url, name, message):
    with pytest.raises(DefinitionError, match=message):
        Feed(url, name)


def test_a_missing_extra_is_named_where_a_feed_is_made():
    code = "import sys; sys.modules['nats'] = None; from ultra_asgi import *; print('imported'); Feed('nats://a', 'b')"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.stdout, "ultra-asgi[nats]" in ran.stderr) == ("imported\n", True)


@pytest.mark.parametrize("value", [b"bytes", datetime.date(2024, 1, 1), object()])
def test_params_that_would_arrive_changed_are_refused(value):
    with pytest.raises(DefinitionError, match="JSON"):
        UltraTask(Feed(f"nats://127.0.0.1:{free_port()}", "a"), params={"a": [value]})
