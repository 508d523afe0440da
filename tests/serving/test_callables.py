import asyncio
import contextvars
import functools
import subprocess
import sys
import threading

import pytest

from tests.serving.direct import asgi, wsgi
from ultra_asgi import Context, DefinitionError, Pipeline, TriggeredTask, UltraTask, inline
from ultra_asgi._runtime.bytecode import fields_read


class Greeter:
    async def __call__(self, doc):
        return {"method": doc["method"]}

    def greet(self, doc):
        return {"method": doc["method"]}


async def annotated(doc, run: Context):
    return {"method": run.scope.get("method") or run.scope["REQUEST_METHOD"]}


def keyword(doc, *, context):
    return {"method": context.user or doc["method"]}


def first(context, doc):
    return {"method": doc["method"]}


def with_extra(key, doc):
    return {key: doc["method"]}


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (Greeter(), "Greeter"),
        (Greeter().greet, "greet"),
        (inline(Greeter().greet), "greet"),
        (annotated, "annotated"),
        (keyword, "keyword"),
        (first, "first"),
        (functools.partial(with_extra, "method"), "with_extra"),
        (lambda doc: Greeter()(doc), "lambda"),
        (lambda doc: ({"method": doc["method"]} for _ in range(9)), "lambda"),
    ],
)
def test_any_callable(function, name):
    task = UltraTask(function)
    assert task.name == name
    assert asyncio.run(asgi(task)).json() == wsgi(task.wsgi).json() == {"method": "GET"}


async def test_where_sync_functions_run():
    variable = contextvars.ContextVar("variable")
    variable.set("the request's")

    def where(doc):
        return [threading.current_thread() is threading.main_thread(), variable.get()]

    assert (await asgi(UltraTask(where))).json() == [False, "the request's"]
    assert (await asgi(UltraTask(inline(where)))).json() == [True, "the request's"]


def test_async_functions_share_one_loop_under_wsgi():
    loops = []

    async def note(doc):
        loops.append(asyncio.get_running_loop())
        return {}

    for _ in range(2):
        wsgi(UltraTask(note).wsgi)
    assert loops[0] is loops[1]
    assert loops[0].is_running()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"token": token}, "token") for token in (None, "", [], ["a", ""], " ")),
        ({"token": "${ULTRA_UNSET_TOKEN}"}, "ULTRA_UNSET_TOKEN"),
        ({"name": "a b"}, 'try "a-b"'),
        ({"name": "a/b"}, "URL"),
        ({"view": "stream"}, "view"),
        ({"timeout": 0}, "timeout"),
        ({"max_in_flight": 0}, "max_in_flight"),
        ({"echo_headers": 1}, "echo_headers"),
        ({"timout": 1}, 'did you mean "timeout"'),
    ],
)
def test_mistaken_settings(settings, message):
    with pytest.raises(DefinitionError, match=message):
        UltraTask(first, **settings)


@pytest.mark.parametrize("function", [3, with_extra, lambda: 1])
def test_mistaken_callables(function):
    with pytest.raises(DefinitionError, match="one document"):
        UltraTask(function)


async def test_token_from_the_environment(monkeypatch):
    monkeypatch.setenv("ULTRA_SOME_TOKEN", "abc")
    task = UltraTask(first, token="${ULTRA_SOME_TOKEN}")
    assert (await asgi(task, headers=[(b"authorization", b"Bearer abc")])).status == 200
    assert (await asgi(task, headers=[(b"authorization", b"Bearer ${ULTRA_SOME_TOKEN}")])).status == 401


async def test_the_log_has_what_the_client_does_not(caplog):
    answer = await asgi(UltraTask(lambda doc: {"content": "a post", "status": "draft"}))
    [record] = caplog.records
    assert (record.name, record.request_id) == ("ultra_asgi", answer.json()["request_id"])
    assert '{"content": record}' in record.getMessage()
    assert record.exc_info


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        (lambda doc: 1, set()),
        (lambda doc: (doc["a"]["b"], doc.get("c"), doc.get("d", 1), doc.get("e", {})), {"a", "c", "d", "e"}),
        (lambda doc, other: (other, doc["a"]), {"a"}),
        (Greeter().greet, {"method"}),
        (lambda doc: doc, None),
        (lambda doc, other: (doc, other["a"]), None),
        (lambda doc: {**doc}, None),
        (lambda doc: "a" in doc, None),
        (lambda doc, key: doc["x-" + key], None),
        (lambda doc, key: doc.get("x-" + key), None),
        (lambda doc: doc.pop("a"), None),
        (lambda doc: lambda: doc["a"], None),
        (lambda doc: [doc[key] for key in "ab"], None),
        (lambda doc: locals(), None),
        (lambda *arguments: arguments[0], None),
    ],
)
def test_fields_read(function, fields):
    assert fields_read(function) == fields


@pytest.mark.parametrize("field", ["uri", "query", "x-id", "x_id", "cookie", "client_ip", "status", "content-type"])
def test_building_fewer_fields_changes_nothing(field):
    narrow, whole = UltraTask(eval(f"lambda doc: [doc.get({field!r})]")), UltraTask(lambda doc: [doc.get(field)])
    headers = [(b"X-Id", b"1"), (b"cookie", b"a"), (b"cookie", b"b"), (b"status", b"1")]
    scope = {"headers": headers, "query_string": b"a=1", "client": ("127.0.0.1", 1)}
    assert asyncio.run(asgi(narrow, **scope)) == asyncio.run(asgi(whole, **scope))
    environ = {"HTTP_X_ID": "1", "HTTP_STATUS": "1", "QUERY_STRING": "a=1", "CONTENT_TYPE": "a/b"}
    assert wsgi(narrow.wsgi, **environ) == wsgi(whole.wsgi, **environ)


def test_importing_the_package_loads_few_libraries():
    code = "import sys; old = set(sys.modules); import ultra_asgi; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert packages <= {"ultra_asgi", "msgspec", "typing_extensions"}


@pytest.mark.parametrize("kind", [UltraTask, TriggeredTask])
@pytest.mark.parametrize("wrap", [lambda function: function, lambda function: Pipeline([function])])
def test_what_a_run_changes_in_its_params_does_not_reach_the_next(kind, wrap):
    def meddle(doc, context):
        context.params["rules"]["seen"].append(1)
        return [context.params["rules"], context.params["lock"] is lock]

    task = kind(wrap(meddle), params={"rules": {"seen": []}, "lock": (lock := threading.Lock())})
    for answer in (wsgi(task.wsgi), asyncio.run(asgi(task)), wsgi(task.wsgi)):
        assert b'[{"seen":[1]},true]' in answer.body


def test_a_wrong_choice_is_named_and_one_name_needs_no_list():
    with pytest.raises(DefinitionError, match='view: "binry" is not a choice; did you mean "binary"'):
        UltraTask(len, view="binry")
    assert UltraTask(len, echo_headers="x-id").settings.echo_headers == ("x-id",)
