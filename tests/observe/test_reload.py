import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.observe.support import serve, total, write
from tests.support import wait_until

pytestmark = pytest.mark.slow


def version(number, more=""):
    return f"{more}\nsteps: {{answer: {{kind: mapper, map: {{$version: {number}}}}}}}"


def wait_for_version(http, path, number):
    wait_until(lambda: http.get(path).json().get("version") == number)


def wait_for_log(text, times=1):
    wait_until(lambda: Path("server.log").read_text().count(text) >= times)


@pytest.mark.parametrize("workers", [1, 2])
def test_no_request_is_dropped_and_a_broken_edit_changes_nothing(workers):
    write("p.yaml", version(1))
    stop, broken = threading.Event(), ["steps: {answer: {kind: maper}}", "steps: [", ""]
    with serve("p.yaml", "--reload", "--workers", workers) as http, ThreadPoolExecutor(2) as pool:
        wait_for_log("startup complete", workers)

        def load():
            return [http.get("/p").status_code for _ in iter(lambda: stop.wait(0.002), True)]

        loads = [pool.submit(load) for _ in range(2)]
        try:
            for number, text in enumerate(broken, 1):
                write("p.yaml", text)
                wait_for_log("the last good version keeps serving", number * workers)
                assert http.get("/p").json() == {"version": number}
                write("p.yaml", version(number + 1))
                wait_for_log("is reloaded", number * workers)
                assert http.get("/p").json() == {"version": number + 1}
        finally:
            stop.set()
        statuses = [status for each in loads for status in each.result()]
        assert set(statuses) == {200}
        assert total(http.get("/metrics").text, "ultra_requests_total", task="p") == len(statuses) + 6
    assert 'p.yaml:1: steps.answer.kind: no kind "maper"; did you mean "mapper"?' in Path("server.log").read_text()


def test_a_request_in_flight_ends_on_its_own_version_with_its_resources():
    code = """
        import asyncio, os

        async def hold(doc):
            open("held", "w").close()
            while not os.path.exists("released"):
                await asyncio.sleep(0.01)
            return {}
    """
    write("app/slow.py", code)
    text = """
        accounts: {db: {url: "sqlite://"}}
        steps:
          hold: {call: "slow:hold"}
          read: {kind: sql, account: db, statement: SELECT 1 AS version, output: row}
    """
    write("app/p.yaml", text)
    with serve("app", "--reload") as http, ThreadPoolExecutor(1) as pool:
        held = pool.submit(http.get, "/p")
        wait_until(Path("held").exists)
        write("app/p.yaml", version(2))
        wait_for_log("is reloaded")
        assert http.get("/p").json() == {"version": 2}
        write("released", "")
        assert held.result().json() == {"version": 1}


def test_modules_packages_and_children():
    write("shop/__init__.py", "")
    write("shop/numbers.py", "VERSION = 1")
    write("shop/answers.py", "from shop import numbers\ndef answer(doc):\n    return {'version': numbers.VERSION}")
    write("app/beside.py", "def answer(doc):\n    return {'version': 1}")
    write("app/_child.yaml", version(1))
    write("app/package.yaml", "steps: {answer: {call: 'shop.answers:answer'}}")
    write("app/module.yaml", "steps: {answer: {call: 'beside:answer'}}")
    write("app/parent.yaml", "steps: {child: {kind: pipeline, file: _child.yaml}}")
    with serve("app", "--reload") as http:
        write("shop/numbers.py", "VERSION = 2")
        wait_for_version(http, "/package", 2)
        write("app/beside.py", "def answer(doc:")
        wait_for_log("SyntaxError")
        assert http.get("/module").json() == {"version": 1}
        write("app/beside.py", "def answer(doc):\n    return {'version': 3}")
        wait_for_version(http, "/module", 3)
        write("app/_child.yaml", version(4))
        wait_for_version(http, "/parent", 4)
    assert Path("server.log").read_text().count("is reloaded") == 3


def test_files_come_and_go():
    write("app/a.yaml", version(1))
    with serve("app", "--reload") as http:
        write("app/b.yaml", version(2, "name: a"))
        wait_for_log("/a is taken by")
        write("app/b.yaml", version(2, "name: c"))
        wait_for_version(http, "/c", 2)
        Path("app/a.yaml").unlink()
        wait_until(lambda: http.get("/a").status_code == 404)
        assert list(http.get("/openapi.json").json()["paths"]) == ["/c"]
