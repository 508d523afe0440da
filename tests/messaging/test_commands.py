"""`ultra queue`"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.messaging.support import Worker, counts, opened, ultra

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
