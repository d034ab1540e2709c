"""Health probes and Prometheus metrics, on a port separate from the API's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..api import health
from ..api.app import NO_TELEMETRY
from ..api.responses import handle_errors
from ..core.state.lifecycle import OPEN
from ..ledger import LedgerError
from ..ledger.backlog import Backlog, backlog
from ..monitoring import metrics
from .components import Dependencies
from .serving import http_server, listen

_TIMEOUT = 2  # seconds


@asynccontextmanager
async def serving_probes(deps: Dependencies, *roles: str) -> AsyncIterator[None]:
    for role in roles:
        metrics.UP.labels(role).set(1)
    if (port := deps.settings.metrics_port) is None:
        yield
        return
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    app.state.find_faults = deps.readiness.faults
    app.include_router(health.router)
    handle_errors(app)

    @app.get("/metrics")
    async def scrape() -> Response:
        faults = await deps.readiness.faults(health.PARTS)
        for part in health.PARTS:
            metrics.REACHABLE.labels(part).set(part not in faults)
        with suppress(TimeoutError, LedgerError):  # keep the previous values
            _gauge(await asyncio.wait_for(deps.ledger.read(backlog), _TIMEOUT))
        return Response(generate_latest(metrics.REGISTRY), media_type=CONTENT_TYPE_LATEST)

    with listen(port, deps.settings.listen, "HANDOFF_METRICS_PORT") as listener:
        async with http_server(app, listener):
            yield


def _gauge(found: Backlog) -> None:
    def age(moment: datetime | None) -> float:
        return max((datetime.now(UTC) - moment).total_seconds(), 0) if moment else 0

    for state in OPEN:
        count, since = found.open.get(state, (0, None))
        metrics.OPEN.labels(state).set(count)
        metrics.WAIT.labels(state).set(age(since))
    metrics.LEDGER_LAG.set(age(found.oldest_undispatched))
    metrics.LOG_LAG.set(age(found.oldest_unlogged))
