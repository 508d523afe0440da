import os
from unittest.mock import patch

import pytest

from ultra_asgi.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "p.yaml").write_text(
        "params: {all: ['${ONE}', '${TWO}', '${THREE}']}\nsteps: {a: {kind: mapper, map: {$all: _all}}}"
    )

    def run(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.env").write_text(text)
        with patch.dict(os.environ, ONE="set"), pytest.raises(SystemExit):
            main(["run", "p.yaml", *(f"--env-file={number}.env" for number in range(len(texts)))])
        return capsys.readouterr()

    return run


def test_the_environment_wins_and_then_the_last_file(run):
    out, _ = run("ONE=first\nTWO=first\nexport THREE='a ${HOME}' # A note.", "TWO=last")
    assert out == '{"all":["set","last","a ${HOME}"]}\n'


@pytest.mark.parametrize("line", ["hunter two", "hunter", "A='hunter"])
def test_a_bad_line_is_named_and_not_shown(run, line):
    assert run(f"TWO=2\n\n{line}\n").err == "0.env:3: expected NAME=value\n"
