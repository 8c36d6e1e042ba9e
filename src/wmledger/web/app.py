"""Puts the API and the console together around one `Ledger`."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from wmledger.ledger import Ledger
from wmledger.model.errors import LedgerError
from wmledger.web.access import RateLimit
from wmledger.web.api import commands, evidence, operations, queries
from wmledger.web.api.wire import answer, gather_schemas
from wmledger.web.console import analyst, auditor, engineer, login
from wmledger.web.console.pages import problem_page
from wmledger.web.inputs import refuse_nul
from wmledger.web.middleware import Envelope, Metrics
from wmledger.web.problems import explain
from wmledger.web.settings import Settings

API = (commands.router, queries.router, evidence.router, operations.router)
CONSOLE = (login.router, engineer.router, analyst.router, auditor.router)


async def _refuse(request: Request, error: Exception) -> Response:
    problem = explain(error)
    if request.scope["path"].startswith(("/v1/", "/health", "/metrics")):
        response = answer(problem, problem.status)
    else:
        response = await run_in_threadpool(problem_page, request, problem)
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def create_app(ledger: Ledger, settings: Settings | None = None) -> FastAPI:
    """The ASGI application. The caller keeps `ledger` open while it runs."""
    settings, metrics = settings or Settings(), Metrics()
    app = FastAPI(
        title="wmledger",
        summary="A ledger of AI watermark keys, generations and detections, on two time axes.",
        version=version("wmledger"),
        openapi_url="/v1/openapi.json",
        # FastAPI's documentation pages load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(refuse_nul)],
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((LedgerError, HTTPException, RequestValidationError), _refuse),
    )
    app.state.ledger, app.state.settings, app.state.metrics = ledger, settings, metrics
    app.state.public_limit = RateLimit(settings.public_rate)
    for router in API:
        app.include_router(router)
    for router in CONSOLE:
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("wmledger.web", "static")]))
    app.add_middleware(Envelope, metrics, settings.https)
    document = gather_schemas(app.openapi())
    app.openapi = lambda: document  # type: ignore[method-assign]
    return app
