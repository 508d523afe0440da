"""What importing beside a pipeline file relies on in Python."""

import os

from ultra_asgi._runtime.local_modules import import_beside


def test_a_late_import_statement_uses_its_own_modules_builtins(tmp_path):
    modules = []
    for name in ("one", "two"):
        (folder := tmp_path / name).mkdir()
        (folder / "rates.py").write_text(f"NAME = {name!r}")
        (folder / "shop.py").write_text("def name():\n    import rates\n    return rates.NAME")
        modules.append(import_beside("shop", folder))
    assert [module.name() for module in modules] == ["one", "two"]


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(tmp_path):
    for rate in (1, 2):
        (tmp_path / "rates.py").write_text(f"RATE = {rate}")
        os.utime(tmp_path / "rates.py", (0, 0))
        assert rate == import_beside("rates", tmp_path).RATE
