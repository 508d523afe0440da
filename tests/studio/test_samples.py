"""The sample editor's request is the one that a task would hand to the pipeline."""

import hashlib
import hmac

import httpx
import pytest

from ultra_asgi import HTTPError, Pipeline, Preview, UltraTask
from ultra_asgi.studio.samples import SampleForm, Upload, first_sample, input_for

ECHO = {"kind": "mapper", "map": {"$content": "[$method, $path_info, $query, $['x-tag'], $.get('content')]"}}


@pytest.mark.parametrize(
    ("path", "kind", "body"),
    [
        ("/a b/é?q=1&q=x+y&r=%26", "application/json", '{"n": 1.50}'),
        ("/", "application/x-www-form-urlencoded", "a=1&b=%C3%A9"),
        ("/?", "text/plain", "héllo"),
        ("/x", "application/json", ""),
    ],
)
async def test_the_response_is_the_served_one(tmp_path, path, kind, body):
    pipeline = Pipeline([ECHO])
    sample = SampleForm(method="PUT", path=path, headers=f"Content-Type: {kind}\n\nX-Tag:  a:b ", body=body)
    report = await Preview(tmp_path).run(pipeline, input_for(pipeline, sample, None))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(UltraTask(pipeline)), base_url="http://test") as client:
        served = await client.put(path, content=body, headers={"content-type": kind, "x-tag": "a:b"})
    assert (report.response.status, report.response.body) == (200, served.content)


async def test_a_signature_is_checked_against_the_body_as_typed(tmp_path):
    body = '{"a":   1}'
    pipeline = Pipeline([{"kind": "verify_signature", "header": "x-signature", "secrets": ["not-a-secret"]}])
    signature = hmac.new(b"not-a-secret", body.encode(), hashlib.sha256).hexdigest()
    sample = SampleForm(method="POST", headers=f"content-type: application/json\nx-signature: {signature}", body=body)
    report = await Preview(tmp_path).run(pipeline, input_for(pipeline, sample, None))
    assert (report.error, report.outputs[0]["content"]) == (None, {"a": 1})


async def test_a_large_sample_file_is_read_from_disk(tmp_path):
    (file := tmp_path / "rows.csv").write_text("n\n" + "1\n" * 100_000)
    pipeline = Pipeline({"rows": {"kind": "csv_parser"}})
    sample = first_sample(pipeline, file)
    assert (sample.body, sample.upload) == ("", Upload("rows.csv"))
    with file.open("rb") as stream:
        report = await Preview(tmp_path).run(pipeline, input_for(pipeline, sample, stream))
    assert report["rows"].documents == [{"n": "1"}] * 50


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.json", '[{"a": "é"}, 2]'.encode("utf-16")), ("a.ndjson", '{"a": "é"}\r\n\r\n2\r\n'.encode("utf-8-sig"))],
)
def test_a_triggered_pipeline_starts_from_a_file_of_documents(tmp_path, name, data):
    (file := tmp_path / name).write_bytes(data)
    pipeline = Pipeline([ECHO], task={"type": "triggered"})
    assert input_for(pipeline, first_sample(pipeline, file), None) == [{"a": "é"}, 2]


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (SampleForm(headers="a: 1\nb"), "line 2 of the headers"),
        (SampleForm("document", document="{'a': 1}"), "malformed JSON"),
    ],
)
def test_a_bad_sample_names_its_cause(sample, cause):
    with pytest.raises(HTTPError, match=cause):
        input_for(Pipeline([ECHO]), sample, None)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("$content.items.reduce((sum, item) => sum + item.qty * item.price, 0)", 1),
        ("$content.user.first + ' ' + $content.user.last.toUpperCase()", "text TEXT"),
        ("$content.filter(row => row.n > 0).map(row => `${row.tags[0]}!`)", ["text!"]),
        ("[$query.page[0], $method]", ["1", "GET"]),
    ],
)
async def test_the_first_sample_has_what_the_first_step_reads(tmp_path, expression, result):
    pipeline = Pipeline([{"kind": "mapper", "map": {"$result": expression}}])
    report = await Preview(tmp_path).run(pipeline, input_for(pipeline, first_sample(pipeline, None), None))
    assert report.outputs == [{"result": result}]


async def test_a_request_with_no_body_is_named_as_the_cause(tmp_path):
    pipeline = Pipeline([{"kind": "mapper", "map": {"$n": "$content.n"}}])
    report = await Preview(tmp_path).run(pipeline, input_for(pipeline, SampleForm(), None))
    assert "the request's body is missing" in report.error
