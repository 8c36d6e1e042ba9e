"""For load balancers and monitoring."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from wmledger.model.errors import LedgerError
from wmledger.web.api.wire import Staff, answer, described

router = APIRouter(tags=["operations"])


class Health(Struct):
    status: Literal["up", "down"]


def _either_way() -> dict[str, Any]:
    arguments = described(Health)
    arguments["responses"][503] = {**arguments["responses"][200], "description": "The database does not answer"}
    return arguments


@router.get("/health", **_either_way())
def health(request: Request) -> Response:
    """Whether this replica reaches its database. It needs no token."""
    try:
        request.app.state.ledger.now()
    except LedgerError:
        return answer(Health("down"), 503)
    return answer(Health("up"))


@router.get("/metrics", response_class=PlainTextResponse, **described())
def metrics(request: Request, caller: Staff) -> Response:
    """This replica's counters, in Prometheus's text format."""
    request.app.state.metrics.position.set(caller.ledger.point().known_position)
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
