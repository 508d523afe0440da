import inspect
import re
from typing import Annotated

import jsonschema_rs
import pytest
from msgspec import Meta, defstruct

from tests.definition.generated import generated
from tests.support import ROOT
from ultra_asgi.connectors.accounts import Account
from ultra_asgi.definition.files import read_file, read_text
from ultra_asgi.definition.model import CONNECTION_KEYS, TOP_LEVEL_KEYS
from ultra_asgi.definition.reference import steps_page
from ultra_asgi.definition.schema import file_schema
from ultra_asgi.settings.conversion import description_of, fields_of
from ultra_asgi.steps.contract import KINDS, POLICIES, Step


@pytest.fixture(scope="module")
def schema():
    return file_schema(KINDS.load(built_in_only=True), POLICIES.load())


def problems(schema, data):
    return [error.message for error in jsonschema_rs.validator_for(schema).iter_errors(data)]


def test_the_generated_docs_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python -m tests.definition.generated"


def test_every_declared_kind_is_registered():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "ultra_asgi").rglob("*.py"))
    assert set(re.findall(r'^@step\("(\w+)"\)', sources, re.MULTILINE)) == set(KINDS.load(built_in_only=True))


def test_the_schema_has_the_loaders_keys(schema):
    assert {*schema["properties"]} == {*TOP_LEVEL_KEYS, "$schema"}
    assert {*schema["properties"]["connections"]["items"]["properties"]} == {*CONNECTION_KEYS}


def test_each_kind_is_described_and_its_example_fits_the_schema(schema):
    for name, kind in KINDS.load(built_in_only=True).items():
        assert [each for each, field in fields_of(kind).items() if not description_of(field.type)] == [], name
        for example in re.findall(r"```yaml\n(.*?)```", inspect.cleandoc(kind.__doc__), re.DOTALL):
            fragment = read_text(example)
            data = fragment.data if "steps" in fragment.data else {"steps": fragment.data}
            assert (fragment.mistakes, problems(schema, data)) == ([], []), name


def test_the_examples_fit_the_schema(schema):
    files = list((ROOT / "example_app").rglob("*.yaml"))
    assert files
    assert {file.name: problems(schema, read_file(file).data) for file in files} == {file.name: [] for file in files}


@pytest.mark.parametrize(
    "text",
    [
        "steps: {a: {kind: split, pat: $a}}",
        "steps: {a: {kind: python}}",
        "steps: {a: {kind: split, retry: {count: -1}}}",
        "steps: {a: {}}",
        "{name: no-steps, task: {timeout: 1}}",
        "{steps: {}, task: {timeout: soon}}",
        "{steps: {}, connections: [{from: a}]}",
    ],
)
def test_the_schema_refuses(schema, text):
    assert problems(schema, read_text(text).data)


def test_account_types_are_described_and_may_hold_variables(schema):
    class Mail(Account):
        host: Annotated[str, Meta(description="The relay.")]

    assert "| `host` | text | required | The relay. |" in steps_page({}, {}, {"mail": Mail})
    assert file_schema({}, {}, {"mail": Mail})["$defs"]["account.mail"]["required"] == ["host"]
    assert {"$ref": "#/$defs/account.sql"} in schema["properties"]["accounts"]["additionalProperties"]["anyOf"]
    assert problems(schema, {"steps": {}, "accounts": {"db": {"url": "${URL}", "pool_size": "${SIZE}"}}}) == []


def test_shared_types_are_named_by_class_and_namesakes_stay_apart():
    def schema_in(module):
        first, second = (defstruct("Limits", [(field, int)], module=module) for field in "ab")

        class Own(Step):
            x: first
            y: second

        return file_schema({"own": Own}, {})

    assert schema_in("here") == schema_in("moved.there")
    step = {"kind": "own", "x": {"a": 1}, "y": {"b": 1}}
    assert problems(schema_in("here"), {"steps": {"s": step}}) == []
    assert problems(schema_in("here"), {"steps": {"s": step | {"y": {"a": 1}}}})
