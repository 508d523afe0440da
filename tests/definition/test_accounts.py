import logging
import traceback
from dataclasses import dataclass
from urllib.parse import quote

import httpx
import pytest

from ultra_asgi import DefinitionError, Pipeline, PipelineError, UltraTask
from ultra_asgi.definition.accounts import load_accounts
from ultra_asgi.definition.files import read_text
from ultra_asgi.redaction import Secrets

SECRET = "Zq9/+x\\7Kp"
TEXT = """
accounts:
  api:
    headers:
      x-key: Key ${SHOP_KEY}
    url: ${SHOP_URL}
steps:
  work: {kind: work}
  tell: {kind: mapper, map: {$content: $error}}
connections:
  - {from: work, to: {error: [tell]}}
"""


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    monkeypatch.setenv("SHOP_URL", "postgresql://shop:Zq9%40inner@localhost/shop")


@dataclass(frozen=True)
class Frozen(Exception):
    key: str


class Opaque(Exception):
    def __str__(self):
        return f"refused {SECRET}"


def test_variables_are_filled_at_any_depth_and_never_shown():
    accounts = load_accounts(read_text(TEXT), Secrets())
    assert accounts["api"]["headers"] == {"x-key": f"Key {SECRET}"}
    assert "Zq9" not in f"{accounts!r} {accounts['api']}"


def test_a_frozen_exception_is_scrubbed():
    load_accounts(read_text(TEXT), secrets := Secrets())
    secrets.scrub(error := Frozen(SECRET))
    assert (error.key, str(error)) == ("***", "***")


def test_each_bad_variable_has_its_line(write):
    text = "accounts:\n  a:\n    b: ${UNSET_ONE}\n    c: ${ SHOP_KEY }\n    d: $SHOP_KEY\n  e: ${SHOP_KEY}\n"
    with pytest.raises(DefinitionError) as caught:
        Pipeline.load(write("p.yaml", text + "steps: {a: {kind: split}}"))
    assert [each.line for each in caught.value.mistakes] == [3, 4, 5, 6]
    assert "UNSET_ONE is not set" in str(caught.value)
    assert "Zq9" not in str(caught.value)


LEAKS = {
    "plain": lambda: ValueError(f"refused {SECRET}"),
    "repr": lambda: KeyError(SECRET),
    "in a URL": lambda: ValueError(f"http://localhost/?key={quote(SECRET, safe='')}"),
    "a URL's password": lambda: ValueError("password Zq9@inner was refused"),
    "file name": lambda: FileNotFoundError(2, "No such file", SECRET),
    "group": lambda: ExceptionGroup("several", [ValueError(SECRET)]),
    "opaque": Opaque,
}


@pytest.mark.parametrize("leak", LEAKS)
async def test_a_failure_carries_no_secret(write, caplog, leak):
    def work(document):
        try:
            raise LEAKS[leak]()
        except Exception as error:
            raise LEAKS[leak]() from error

    pipeline = Pipeline.load(write("p.yaml", TEXT), kinds={"work": work})
    with pytest.raises(PipelineError) as caught:
        await pipeline.run({})
    seen = [repr(caught.value), repr(caught.value.outputs), repr(pipeline), pipeline.source]
    if leak != "opaque":  # Its own `__str__` is beyond reach; only the log, below, can hide that.
        seen += traceback.format_exception(caught.value)
    with caplog.at_level(logging.DEBUG):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(UltraTask(pipeline))) as client:
            response = await client.get("http://test/")
    assert response.status_code == 500
    assert "***" in caplog.text
    assert "Zq9" not in "".join([*seen, response.text, caplog.text])
