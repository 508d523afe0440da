"""A request's own credentials reach neither its response nor the log, and nothing else is touched."""

import asyncio
import json
import logging

import pytest

from tests.serving.direct import asgi, parts, wsgi
from ultra_asgi import Binary, DefinitionError, HTTPError, Pipeline, TriggeredTask, UltraTask, connect, inline
from ultra_asgi.redaction import CREDENTIALS, current_request

SECRET = "Bearer s3cr3t-t0ken"


@pytest.fixture(params=["asgi", "wsgi"])
def post(request):
    async def through_asgi(task, body, headers):
        answer = await asgi(task, parts(body), headers=[(k.encode(), v.encode()) for k, v in headers.items()])
        assert current_request.get() is None
        return answer

    def send(task, content=None, header="authorization"):
        body = json.dumps(content).encode()
        if request.param == "asgi":
            return asyncio.run(through_asgi(task, body, {"content-type": "application/json", header: SECRET}))
        environ = {"CONTENT_TYPE": "application/json", "CONTENT_LENGTH": str(len(body))}
        answer = wsgi(task.wsgi, body, **environ, **{f"HTTP_{header.upper().replace('-', '_')}": SECRET})
        assert current_request.get() is None
        return answer

    return send


def narrowed(doc):
    return {"echo": doc["content"]}


def whole(doc):
    return {"echo": dict(doc)["content"]}


def test_a_field_that_only_looks_like_a_credential_stays(post):
    output = {"task_name": "pay", "authorization": "approved"}
    assert post(UltraTask(lambda doc: output)).json() == output


@pytest.mark.parametrize("header", sorted(CREDENTIALS))
@pytest.mark.parametrize("function", [narrowed, whole])
def test_the_answer_is_the_same_however_much_was_read(post, function, header):
    content = [{header: SECRET, "n": 1}, {header: "another"}]
    assert post(UltraTask(function), content, header).json() == {"echo": [{"n": 1}, {header: "another"}]}


def test_an_echoed_request_loses_them_at_any_depth(post):
    [[echoed]] = post(UltraTask(lambda doc: {"deep": [[doc]]})).json()["deep"]
    assert "authorization" not in echoed and echoed["method"] == "GET"


def test_a_triggered_tasks_stream_loses_them(post):
    async def slowly(doc):
        for number in range(3):
            yield {"n": number, "authorization": SECRET}
            await asyncio.sleep(0.001)

    assert post(TriggeredTask(slowly), {}).json() == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_stream_knows_its_request_to_its_end(post):
    def stream(doc, context):
        return Binary({}, (current_request.get()["authorization"][:1] for _ in range(3)))

    assert post(UltraTask(stream)).body == b"BBB"


def test_a_run_that_cannot_see_them_is_given_none(post):
    assert post(UltraTask(inline(lambda doc: [current_request.get()]))).json() == [None]


def quotes_its_scope(doc, context):
    raise ValueError(f"{context.scope}\nERROR forged")


def knows_it_otherwise(doc):
    raise HTTPError(400, f"{SECRET}\nERROR forged")


@pytest.mark.parametrize("function", [quotes_its_scope, knows_it_otherwise])
@pytest.mark.parametrize("settings", [{}, {"token": SECRET.split()[1]}])
def test_the_log_holds_no_credential_and_no_forged_line(post, caplog, function, settings):
    caplog.set_level(logging.INFO, "ultra_asgi")
    post(UltraTask(function, **settings))
    assert "forged" in caplog.text and "***" in caplog.text
    assert "s3cr3t" not in caplog.text and "\nERROR forged" not in caplog.text


async def test_a_failure_after_an_early_reply_is_logged_without_them(caplog):
    async def late(doc):
        await answered.wait()
        raise ValueError(f"{doc['authorization']}\nERROR forged")

    answered = asyncio.Event()
    steps = {"start": inline(lambda doc: doc), "reply": inline(lambda doc: {}), "late": late}
    task = UltraTask(Pipeline(steps, [connect("start", success=["reply", "late"])]), reply_early=True)
    assert (await asgi(task, headers=[(b"authorization", SECRET.encode())])).status == 200
    answered.set()
    await task.aclose()
    assert "forged" in caplog.text and "s3cr3t" not in caplog.text and "\nERROR forged" not in caplog.text


def test_a_tasks_token_is_not_its_pipelines_secret():
    pipeline = Pipeline([narrowed])
    task = UltraTask(pipeline, token="order-17")
    assert (pipeline.secrets.hide("no order-17"), task.secrets().hide("no order-17")) == ("no order-17", "no ***")


def test_a_param_that_no_step_could_read_is_a_mistake():
    mapper = {"kind": "mapper", "map": {"$n": "_limit"}}
    for served in (narrowed, Pipeline([mapper, narrowed], params={"limit": 1})):
        with pytest.raises(DefinitionError, match='no step reads a param "limti"'):
            UltraTask(served, params={"limti": 2})
    for served in (quotes_its_scope, Pipeline([quotes_its_scope]), Pipeline([Pipeline([quotes_its_scope])])):
        assert UltraTask(served, params={"any": 2}).params == {"any": 2}
