"""The application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from . import auth, health
from .openapi import complete_openapi
from .responses import handle_errors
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
from .service import Service

NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)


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
    for part in (search, fleet, report, review, watch, health):
        app.include_router(part.router)
    handle_errors(app)
    complete_openapi(app)
    return app
