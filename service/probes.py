"""Health probes and Prometheus metrics, on a port separate from the API's."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TypeVar

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from temporalio.service import RPCError

from ..core.state.lifecycle import OPEN
from ..ledger import LedgerError
from ..ledger.backlog import Backlog, backlog
from ..ledger.lookups import service_keys
from ..monitoring import metrics
from .components import Dependencies
from .serving import http_server, listen

R = TypeVar("R")

_TIMEOUT = 2  # seconds
_NEEDS = {
    "api": ("ledger", "keys"),  # reads and guards need no Temporal
    "worker": ("ledger", "keys", "temporal"),
}


@asynccontextmanager
async def serving_probes(deps: Dependencies, *roles: str) -> AsyncIterator[None]:
    """Serve the probes. A process is ready while the dependencies of its `roles` respond."""
    needs = {part for role in roles for part in _NEEDS[role]}
    for role in roles:
        metrics.UP.labels(role).set(1)

    async def is_alive(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def is_ready(_: Request) -> Response:
        parts = await _reachable(deps)
        return JSONResponse(parts, 200 if all(map(parts.get, needs)) else 503)

    async def scrape(_: Request) -> Response:
        for part, answers in (await _reachable(deps)).items():
            metrics.REACHABLE.labels(part).set(answers)
        with suppress(TimeoutError, LedgerError):  # keep the previous values
            _gauge(await asyncio.wait_for(deps.ledger.read(backlog), _TIMEOUT))
        return Response(generate_latest(metrics.REGISTRY), media_type=CONTENT_TYPE_LATEST)

    if (port := deps.settings.metrics_port) is None:
        yield
        return
    routes = {"/healthz": is_alive, "/readyz": is_ready, "/metrics": scrape}
    app = Starlette(routes=[Route(*each) for each in routes.items()])
    with listen(port, deps.settings.listen, "HANDOFF_METRICS_PORT") as listener:
        async with http_server(app, listener):
            yield


async def _reachable(deps: Dependencies) -> dict[str, bool]:
    async def answer(question: Awaitable[R]) -> R | None:
        with suppress(TimeoutError, LedgerError, RPCError):
            return await asyncio.wait_for(question, _TIMEOUT)
        return None

    keys, temporal = await asyncio.gather(
        answer(deps.ledger.read(service_keys, deps.tenant)),
        answer(deps.temporal.service_client.check_health()),
    )
    lacks_keys = keys is not None and not deps.keyring.holds(keys)  # after a rotation
    return {"ledger": keys is not None, "temporal": bool(temporal), "keys": not lacks_keys}


def _gauge(found: Backlog) -> None:
    def age(moment: datetime | None) -> float:
        return max((datetime.now(UTC) - moment).total_seconds(), 0) if moment else 0

    for state in OPEN:
        count, since = found.open.get(state, (0, None))
        metrics.OPEN.labels(state).set(count)
        metrics.WAIT.labels(state).set(age(since))
    metrics.LEDGER_LAG.set(age(found.oldest_undispatched))
    metrics.LOG_LAG.set(age(found.oldest_unlogged))
