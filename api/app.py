"""The application, and its health checks."""

from datetime import timedelta
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from sqlalchemy import select

from ..core.views.replies import Health
from . import auth
from .openapi import complete_openapi
from .responses import documented, handle_errors, reply
from .routes import (
    actions,
    chains,
    evidence,
    fleet,
    handoffs,
    joining,
    registry,
    report,
    review,
    search,
    stream,
    watch,
    writes,
)
from .service import Service, TheService

NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)

_health = APIRouter(tags=["Health"])


def build_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Handoff Workbench",
        version=version("handoff-workbench"),
        summary="Every write is a signed command. Every read needs a token, obtained by signing.",
        docs_url=None,  # both pages load scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        telemetry=NO_TELEMETRY,
    )
    app.state.service = service
    for part in (auth, joining, writes, handoffs, stream, chains, actions, registry, evidence):
        app.include_router(part.router)
    for part in (search, fleet, report, review, watch):
        app.include_router(part.router)
    app.include_router(_health)
    handle_errors(app)
    complete_openapi(app)
    return app


@_health.get("/healthz", response_model=Health)
async def is_alive() -> Response:
    """Check that the process responds."""
    return reply(Health(status="ok"))


@_health.get("/readyz", response_model=Health, responses={503: documented()[503]})
async def is_ready(service: TheService) -> Response:
    """Check that the ledger and Temporal respond too."""
    await service.ledger.read(lambda db: db.scalar(select(1)))
    await service.temporal.service_client.check_health(timeout=timedelta(seconds=2))
    return reply(Health(status="ok"))
