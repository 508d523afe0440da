import io
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
import xlsxwriter

from tests.formats.running import pipeline, written
from ultra_asgi import Binary, PipelineError
from ultra_asgi.formats import excel_writer

TEXTS = ["007", "=1+1", "12345678901234567890", " a <b> & ", "line\r\nbreak\x01", "_x0041_", "雏😀"]
VALUES = [0, -1.5, False, date(2030, 1, 31), datetime(2030, 1, 31), time(8, 30), timedelta(hours=30), None]


async def parsed(data, **settings):
    return await pipeline({"kind": "excel_parser", **settings}).run(Binary({}, data))


def saved(*rows, **options):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"strings_to_formulas": False, **options}) as workbook:
        sheet = workbook.add_worksheet("Data")
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        workbook.add_worksheet("Other").write_column(0, 0, ["x", 1])
    return file.getvalue()


async def test_values_come_back_as_they_were():
    documents = [{"n": number, "v": value} for number, value in enumerate(TEXTS + VALUES)]
    data = await written(documents, "excel_formatter", title="All kinds")
    assert repr(await parsed(data)) == repr(documents)
    assert openpyxl.load_workbook(io.BytesIO(data)).active["B5"].data_type == "s"


async def test_a_number_that_excel_would_round_becomes_text():
    row = {"a": Decimal("19.90"), "b": Decimal("0.1234567890123456789"), "c": 2**63, "d": {"e": [1]}}
    expected = {"a": 19.9, "b": "0.1234567890123456789", "c": str(2**63), "d": '{"e":[1]}'}
    assert await parsed(await written([row], "excel_formatter")) == [expected]


@pytest.mark.parametrize("options", [{}, {"constant_memory": True}])
async def test_another_writers_text_stays_text(options):
    assert await parsed(saved(["v"], *([text] for text in TEXTS), **options)) == [{"v": text} for text in TEXTS]


async def test_a_title_a_margin_and_empty_cells():
    data = saved(["Sales in May"], [], [None, "a", "b", "c"], [None, 1, None, 3], [], [None, 0])
    assert await parsed(data) == [{"a": 1, "b": None, "c": 3}, {"a": 0, "b": None, "c": None}]


async def test_sheets_by_name_or_position():
    assert await parsed(saved(), sheet="other") == await parsed(saved(), sheet=2) == [{"x": 1}]
    with pytest.raises(PipelineError, match='no sheet "May"; it has "Data", "Other"'):
        await parsed(saved(), sheet="May")


def bomb():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(9 << 20))
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"a,b\n1,2\n", "not an Excel workbook"),
        (lambda: b"\xd0\xcf\x11\xe0", "old .xls"),
        (bomb, "zip bomb"),
        (lambda: saved(["a", "a"], [1, 2]), 'Excel row 1 names two columns "a"'),
        (lambda: saved(["a", "b"], [1, 2], [1, 2, 0]), "Excel row 3 has 3 cells"),
    ],
)
async def test_refusals(make, message):
    with pytest.raises(PipelineError, match=message) as raised:
        await parsed(make())
    assert raised.value.__cause__.is_refusal


async def test_a_sheet_has_a_last_row(monkeypatch):
    monkeypatch.setattr(excel_writer, "MAX_ROWS", 3)
    assert len(await parsed(await written([{"a": 1}] * 2, "excel_formatter"))) == 2
    with pytest.raises(Exception, match="at most 3 rows"):
        await written([{"a": 1}] * 3, "excel_formatter")
