"""Unreliable stand-ins for what enrich.yaml calls: `uvicorn example_app.enrich.services:app --port 8001`."""

import secrets
from collections import Counter

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

CUSTOMERS = {"ada": "Ada Lovelace", "alan": "Alan Turing"}
RATES = {"EUR": 1.0, "GBP": 1.17}

uses_left: Counter[str] = Counter()
calls: Counter[str] = Counter()


def is_down(request: Request) -> bool:
    """Every other call for a path fails, beginning with the first."""
    calls[request.url.path] += 1
    return calls[request.url.path] % 2 == 1


async def token(request: Request) -> Response:
    issued = secrets.token_urlsafe()
    uses_left[f"Bearer {issued}"] = 50  # It is revoked long before the hour that it promises.
    return JSONResponse({"access_token": issued, "token_type": "Bearer", "expires_in": 3600})


async def customer(request: Request) -> Response:
    authorization = request.headers.get("authorization", "")
    if not uses_left[authorization]:
        return Response(status_code=401)
    uses_left[authorization] -= 1
    if is_down(request):
        return Response(status_code=503)
    name = CUSTOMERS.get(request.path_params["id"])
    return JSONResponse({"name": name}) if name else Response(status_code=404)


async def rate(request: Request) -> Response:
    if is_down(request):
        return Response(status_code=429, headers={"retry-after": "1"})
    value = RATES.get(request.path_params["currency"])
    return JSONResponse({"rate": value}) if value else Response(status_code=404)


app = Starlette(
    routes=[
        Route("/token", token, methods=["POST"]),
        Route("/customers/{id}", customer),
        Route("/rates/{currency}", rate),
    ]
)
