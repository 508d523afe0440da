"""The example that enriches orders, as its page runs it."""

import pytest

from tests.steps.test_examples import EXAMPLES, serving, ultra_serve
from tests.support import free_port


@pytest.mark.slow
def test_orders_are_enriched_though_every_other_call_fails(tmp_path):
    port = free_port()
    (tmp_path / "enrich.yaml").write_text((EXAMPLES / "enrich/enrich.yaml").read_text().replace(":8001", f":{port}"))
    names = {"ada": "Ada Lovelace", "alan": "Alan Turing"} | {f"stranger{number}": None for number in range(40)}
    orders = [{"customer": customer, "currency": "GBP"} for customer in [*names, *names]]
    with ultra_serve(tmp_path / "enrich.yaml", CRM_SECRET="a-secret") as client:
        with serving(["uvicorn", "example_app.enrich.services:app", "--port", port], port):
            response = client.post("/enrich", json=orders)
        assert response.json() == [order | {"name": names[order["customer"]], "rate": 1.17} for order in orders]
        # The services are gone now.
        assert client.post("/enrich", json=orders).json() == response.json()
        assert client.post("/enrich", json=[*orders, {"customer": "new", "currency": "GBP"}]).status_code == 502
        assert client.post("/enrich", json=[]).json() == []
        assert client.post("/enrich", json=[{}]).status_code == 422
