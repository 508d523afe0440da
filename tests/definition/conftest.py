from textwrap import dedent

import pytest


@pytest.fixture
def write(tmp_path):
    """Write a file under the test's folder, and give its path."""

    def write(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write
