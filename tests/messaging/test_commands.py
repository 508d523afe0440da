"""`ultra queue`"""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.messaging.support import Worker, consume, consumer, counts, dead_letters, drain, opened, put, ultra
from ultra_asgi import HTTPError

LINES = '{"id": 1, "name": "Zoë\u2028"}\n{"id": 2}\n'


@pytest.mark.slow
def test_put_run_dead_and_redrive(broker, queue, tmp_path):
    def command(word, *more, **options):
        result = ultra("queue", word, broker.url, queue, *more, **options)
        assert (result.returncode, result.stderr) == (0, b"")
        return [json.loads(line) for line in result.stdout.splitlines()]

    orders = b'{"id": 1}\n{"id": 2, "fail": true}\n'
    assert command("put", "--header", "X-Shop=a=b", stdin=orders) == [{"published": 2}]
    assert Worker(tmp_path, broker, queue, attempts=2).drain() == 0
    [letter] = command("dead")
    assert (letter["body"], letter["headers"]["x-shop"]) == ('{"id": 2, "fail": true}', "a=b")
    assert (letter["step"], letter["error"], letter["attempts"]) == ("store", "no stock", 2)
    assert command("stats") == [{"ready": 0, "in_flight": 0, "dead": 1}]
    assert command("redrive") == [{"redriven": 1}]
    assert command("stats") == [{"ready": 1, "in_flight": 0, "dead": 0}]


@pytest.mark.parametrize(
    "data", [LINES.encode("utf-8-sig"), LINES.encode("utf-16"), f"\n{LINES}".replace("\n", " \r\n\r\n").encode()]
)
async def test_put_reads_files_as_people_save_them(sqlite, tmp_path, data):
    (tmp_path / "orders.ndjson").write_bytes(data)
    assert ultra("queue", "put", "sqlite:///queue.db", "orders", "orders.ndjson", cwd=tmp_path).returncode == 0
    async with opened(sqlite, "orders") as queue:
        assert [each.body async for each in queue.browse()] == LINES.encode().splitlines()


@pytest.mark.parametrize(("line", "reason"), [(b'{"id": ', "malformed JSON"), (b'"caf\xe9"', "UTF-8")])
async def test_put_publishes_nothing_from_a_file_with_a_bad_line(sqlite, line, reason):
    result = ultra("queue", "put", sqlite.url, "orders", stdin=b"1\n" * 2000 + line)
    assert result.returncode == 1
    assert "standard input:2001: " in result.stderr.decode() and reason in result.stderr.decode()
    assert await counts(sqlite, "orders") == (0, 0, 0)


async def test_processes_may_create_one_file_together(sqlite):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: ultra("queue", "put", sqlite.url, "orders", stdin=b"1"), range(4)))
    assert [each.stderr for each in results] == [b""] * 4
    assert await counts(sqlite, "orders") == (4, 0, 0)


@pytest.mark.slow
async def test_redrive_and_purge_take_ids_or_a_filter(broker, queue):
    def command(word, *more, status=0):
        result = ultra("queue", word, broker.url, queue, *more)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)

    def refuse(document):
        raise HTTPError(422)

    await put(broker, queue, *[{"id": id} for id in range(6)], {})
    await drain(consumer(broker, queue, refuse, max_in_flight=1))
    letters = await dead_letters(broker, queue)
    assert command("redrive", "--filter", "$content.id < 2") == {"redriven": 2}
    assert command("purge", letters[2].record.id, letters[4].record.message_id, "unknown", status=1) == {"purged": 2}
    assert await dead_letters(broker, queue) == [letters[3], *letters[5:]]
    assert command("purge", "--all") == {"purged": 3}
    assert await counts(broker, queue) == (2, 0, 0)


@pytest.mark.parametrize("words", [[], ["--all", "an-id"], ["--filter", "$a +"]])
def test_purge_refuses_an_unclear_choice(sqlite, words):
    assert ultra("queue", "purge", sqlite.url, "orders", *words).returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize("batch", [None, {"size": 5}])
async def test_replay_does_not_pass_a_step_that_it_skipped(sqlite, tmp_path, batch):
    def write(field):
        order = "$messages[0].content" if batch else "$content"
        store = {"kind": "sql", "account": "db", "statement": "INSERT INTO t VALUES (:n)", "bind": {"n": order + field}}
        steps = {"orders": consume(sqlite, "orders", attempts=1, batch=batch), "store": store}
        accounts = {"db": {"url": f"sqlite:///{tmp_path}/shop.db"}}
        (tmp_path / "worker.json").write_text(json.dumps({"accounts": accounts, "steps": steps}))

    write(".typo")
    await put(sqlite, "orders", {"n": 7})
    assert ultra("run", "worker.json", "--drain", cwd=tmp_path).returncode == 0
    [letter] = await dead_letters(sqlite, "orders")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("CREATE TABLE t (n)")
        still_wrong = ultra("replay", letter.record.id, "--json", cwd=tmp_path)
        assert still_wrong.returncode == 1 and "typo" in json.loads(still_wrong.stdout)["error"]
        write(".n")
        untried = ultra("replay", letter.record.id, cwd=tmp_path)
        assert untried.returncode == 3 and b"add --run store" in untried.stderr
        assert db.execute("SELECT n FROM t").fetchall() == []
        assert ultra("replay", letter.record.id, "--run", "store", cwd=tmp_path).returncode == 0
        assert db.execute("SELECT n FROM t").fetchall() == [(7,)]
