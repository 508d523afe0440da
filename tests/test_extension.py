"""tests/plugin is built and installed as any package is, and found by its entry points alone."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

COUNT = """
accounts: {mine: {file: diary.txt, pin: "4711"}}
steps:
  numbers: {kind: count_down, start: 4}
  write: {kind: note, account: mine, text: $n, only_if: $n % 2 == 0}
  send: {kind: publish, url: "memory://here", queue: evens}
"""
STORE = """
accounts: {mine: {file: diary.txt, pin: "4711"}}
steps:
  evens: {kind: consume, url: "memory://here", queue: evens, max_in_flight: 1}
  write: {kind: note, account: mine, text: "'got ' + $content.n"}
"""
BOTH = """
import asyncio
from ultra_asgi import Pipeline

async def main():
    for file in ("count.yaml", "store.yaml"):
        async with Pipeline.load(file).running(drain=True):
            pass

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-t", target, ROOT / "tests/plugin"], check=True)
    return target


@pytest.fixture
def python(installed, tmp_path):
    (tmp_path / "count.yaml").write_text(COUNT)
    (tmp_path / "store.yaml").write_text(STORE)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(installed)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_all_five_work_together(python, tmp_path):
    assert python("-c", BOTH).stderr == ""
    assert (tmp_path / "diary.txt").read_text().split("\n") == ["4", "2", "got 4", "got 2", ""]


def test_their_settings_are_checked(python, tmp_path):
    (tmp_path / "count.yaml").write_text(COUNT.replace("start", "strt").replace("pin", "pn").replace("% 2", "% _two"))
    mistakes = python("-m", "ultra_asgi.cli", "check", "count.yaml").stdout
    assert all(part in mistakes for part in ('did you mean "start"', 'did you mean "pin"', 'only_if: no param "_two"'))


def test_an_accounts_secret_is_hidden_also_where_it_fails_to_open(python, tmp_path):
    (tmp_path / "count.yaml").write_text(COUNT.replace("4711", "47-11"))
    ran = python("-m", "ultra_asgi.cli", "run", "count.yaml", "--drain")
    assert ran.returncode == 1
    assert "*** is no PIN" in ran.stderr


def test_the_schema_describes_them(python):
    described = json.loads(python("-m", "ultra_asgi.cli", "schema").stdout)["$defs"]
    assert {"kind.note", "kind.count_down"} <= described.keys()
    assert "only_if" in described["options"]["properties"]
