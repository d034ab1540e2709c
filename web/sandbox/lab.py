"""The lab: run the six attempts and the eight scenarios in the visitor's sandbox."""

from fastapi import APIRouter, Request, Response

from ...core.authority.refusals import Code, refuse
from ...scenarios.attempts import STORIES, run_attempts
from ...scenarios.lab import SCENARIOS
from ...scenarios.traces import run_scenario
from ..rendering import render
from ..request_context import RequestDep
from .lifecycle import SandboxesDep

router = APIRouter(prefix="/lab")

_SCENARIOS = {each.__name__: each for each in SCENARIOS}


@router.get("")
async def show_lab(request: Request, req: RequestDep) -> Response:
    stories = {name: each.__doc__ for name, each in _SCENARIOS.items()}
    return render(request, "lab.html", attempts=STORIES, scenarios=stories)


@router.post("/{kind}/{name}")
async def run(
    request: Request, kind: str, name: str, req: RequestDep, sandboxes: SandboxesDep
) -> Response:
    assert req.sandbox, "the lab is served only there"
    async with sandboxes.participants(req.sandbox) as participants:
        if kind == "attempts" and name in STORIES:
            (trial,) = await run_attempts(participants, [name])
            return render(request, "parts/trial.html", trial=trial)
        if kind == "scenarios" and name in _SCENARIOS:
            return render(
                request,
                "parts/trace.html",
                trace=await run_scenario(_SCENARIOS[name], participants),
            )
    raise refuse(Code.NOT_FOUND, "the lab has no such run", "Load the lab again.")
