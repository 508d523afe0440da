import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.observe.support import served, total, ultra
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.slow


def test_the_example_app_shows_each_feature_and_leaves_its_folder_alone():
    shutil.copytree(ROOT / "example_app", "example_app", ignore=shutil.ignore_patterns("__pycache__"))
    files = set(Path("example_app").rglob("*"))
    variables = ["OTEL_TRACES_EXPORTER=console", "SERVICES_URL=http://127.0.0.1:PORT/services"]
    command = ["env", *variables, sys.executable, "-B", "-m", "uvicorn", "example_app.main:app", "--port", "PORT"]
    with served(command, "/health") as http:
        assert http.get("/page?user=ada").json()["degraded"] is False
        assert http.get("/orders/7c9e6679-7425-40de-944b-e07fc1f90ae7?limit=2").status_code == 200
        assert http.post("/csv-upload", content="sku,qty,price\ntea,2,4.35").status_code == 200
        assert http.post("/share", json={"total": 10, "tip": 2, "people": 2}).json() == {"each": 6}
        problem = http.post("/share", json={"total": 10, "people": 2}).json()
        assert total(http.get("/metrics").text, "ultra_step_errors_total", task="share", step="divide") == 1
        wait_until(lambda: '"ultra.step": "divide"' in Path("server.log").read_text())
    assert json.loads(ultra("replay", problem["request_id"], "--json").stdout)["failed_step"] == "divide"
    assert set(Path("example_app").rglob("*")) == files
