"""The health probes. The API's port and the metrics port serve these same routes."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Annotated, Literal, NamedTuple, get_args

from fastapi import APIRouter, Query, Request, Response

from ..core.authority.refusals import Code, Refusal
from ..core.views.replies import Health
from .responses import documented, problem, reply

Part = Literal["ledger", "keys", "temporal", "worker"]
PARTS: tuple[Part, ...] = get_args(Part)


class Fault(NamedTuple):
    """Why a part cannot be used. Anyone may read it, so it quotes no address or server's error."""

    detail: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.detail} {self.next_step}"


FindFaults = Callable[[Collection[Part]], Awaitable[Mapping[Part, Fault]]]
"""The type of `app.state.find_faults`, which an application with these routes must set."""

router = APIRouter(tags=["Health"])


@router.get("/healthz", response_model=Health)
async def is_alive() -> Response:
    """Check that the process responds."""
    return reply(Health(status="ok"))


@router.get("/readyz", response_model=Health, responses={it: documented()[it] for it in (400, 503)})
async def is_ready(
    request: Request,
    exclude: Annotated[tuple[Part, ...], Query(description="Parts to leave out.")] = (),
) -> Response:
    """Check that commands and ledger writes can succeed. A 503 says why not, and what to do.

    Revocations, actions and reads need neither Temporal nor a worker, so a load balancer should ask
    with `?exclude=temporal&exclude=worker`.
    """
    find_faults: FindFaults = request.app.state.find_faults
    if not (faults := (await find_faults({*PARTS} - {*exclude})).values()):
        return reply(Health(status="ok"))
    detail, next_step = map(" ".join, zip(*faults, strict=True))
    refusal = Refusal(code=Code.UNAVAILABLE.value, detail=detail, next=next_step)
    return reply(problem(refusal), 503)  # not `reply_problem`, which counts it as a refusal
