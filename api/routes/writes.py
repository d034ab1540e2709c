"""Receiving commands: a dry run, then a commit or a signal to the handoff's workflow."""

import time
from contextlib import nullcontext
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from ...activities.reporting import report
from ...core.base.errors import InvalidInput
from ...core.base.model import Digest
from ...core.protocol import batch as wire
from ...core.protocol.commands import Erase, RevokeKey, RotateService
from ...core.protocol.outcomes import Outcome, Verdict
from ...core.rules.decision_context import CheckResult
from ...core.views.replies import Outcomes
from ...ledger import lookups
from ...ledger.db.wakeups import command_topic
from ...ledger.write import uploads
from ...ledger.write.commit import commit_directly
from ...monitoring import metrics
from ..auth import TheReader
from ..dry_run import DryRun, dry_run
from ..erasing import finish_erasure
from ..openapi import body_of
from ..responses import documented, problem, reply, reply_problem
from ..results import ReplyBuilder, with_subject
from ..service import Service, TheService
from ..signalling import refuse_early, send_to_workflow, wait_for_outcomes

router = APIRouter(tags=["Commands"])

_RESPONSES = documented(403, 404, 409, 413, 422) | {
    202: {"model": Outcomes, "description": "No outcome yet. Ask at the `Location`."}
}


@router.post(
    "/v1/commands",
    response_model=Outcomes,
    responses=_RESPONSES,
    openapi_extra=body_of(wire.Request),
)
async def send_commands(request: Request, service: TheService) -> Response:
    """Send signed commands. The signature is the authentication, so no token is needed.

    Each payload is one of the commands under `Command`, of type
    `application/vnd.handoff-workbench.command.v1+json`. Sending the same request again is safe.
    With a read token, the reply also has the handoff, action, grant or identity in its new state,
    unless the request has `Prefer: return=minimal`.
    """
    began = time.time_ns()
    run = await dry_run(request, service)
    batch = run.batch
    is_minimal = request.headers.get("Prefer") == "return=minimal"
    authorization = "" if is_minimal else request.headers.get("Authorization", "")
    builder = ReplyBuilder(service, run.batch, authorization)
    if run.is_repeat:
        result = await service.ledger.look_up(builder, run.outcomes)
    elif batch.needs_workflow:
        result = await send_to_workflow(service, run, builder)
    else:
        result = await _to_ledger(service, run, builder)
    await _record_telemetry(service, run, result.outcomes, began)
    if isinstance(batch.first, Erase) and result.acknowledgement:
        reader = await service.ledger.look_up(builder.reader)
        if run.is_from_its_signer or (reader and reader.identity.is_admin):
            result = result.replace(remaining=await finish_erasure(service, batch.first))
    return _response(result)


@router.post(
    "/v1/attachments",
    response_model=Outcomes,
    responses=documented(404, 409, 413, 422),
    openapi_extra=body_of(wire.Request),
)
async def upload_attachments(request: Request, service: TheService) -> Response:
    """Store the attachments of a handoff's commands, and apply nothing.

    The same request can then go straight to Temporal without them, so that no history holds them.
    A refusal or a repeat is answered as at `/v1/commands`. Otherwise `outcomes` is empty.
    """
    run = await dry_run(request, service)
    if not run.batch.needs_workflow:
        raise InvalidInput("these commands need no workflow; send them to /v1/commands")
    _, outcomes = await refuse_early(service, run)
    if not outcomes:
        await service.ledger.write(uploads.save, run.batch)
    return _response(Outcomes(outcomes=outcomes))


@router.get("/v1/commands/{digest}", response_model=Outcomes, responses=_RESPONSES)
async def get_outcome(
    digest: Digest,
    reader: TheReader,
    service: TheService,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for one.")] = 0,
) -> Response:
    """Get the outcome of one of your own commands, as the first reply would have given it."""

    def read(db: Connection) -> Outcomes:
        found = lookups.outcomes(db, reader.tenant, reader.identity.name, [digest])
        result = Outcomes(outcomes=tuple(found.values()))
        return with_subject(db, reader, result) if found else result

    with (
        service.streams.holding(reader) if wait else nullcontext(),
        service.ledger.wakeups.watch(command_topic(reader.tenant, digest)) as watch,
    ):
        result = await wait_for_outcomes(service, read, watch, wait)
    if not result.outcomes:
        return reply(result, 202, Location=f"/v1/commands/{digest}")
    return _response(result)


async def _to_ledger(service: Service, run: DryRun, builder: ReplyBuilder) -> Outcomes:
    first, checks = run.batch.first, await service.opa.check(run.opa_inputs)
    if run.would_apply and isinstance(first, RotateService):
        checks[first.key] = CheckResult(allowed=service.keyring.holds(first.keys))
    decisions = await service.ledger.write(commit_directly, run.batch, checks)
    return await service.ledger.look_up(builder, tuple(each.outcome for each in decisions))


async def _record_telemetry(
    service: Service, run: DryRun, outcomes: tuple[Outcome, ...], began_ns: int
) -> None:
    metrics.COMMAND_SECONDS.observe((time.time_ns() - began_ns) / 1e9)
    for each in outcomes:
        metrics.COMMANDS.labels(each.verb, "repeat" if each.repeat else each.verdict).inc()
    if not run.is_from_its_signer:  # or anyone could write into a packet's trace
        return
    first, last = run.batch.first, next((each for each in outcomes if each.refusal), outcomes[-1])
    about = {"tenant": first.tenant, "subject": first.routing_key, "signer": first.signer}
    about["verdict"] = last.verdict.value
    if last.refusal:
        about["code"] = last.refusal.code
    if isinstance(first, RevokeKey):  # log enough to repeat it after a restore
        about |= {"key": first.public_key, "since": first.plain().get("since", "now")}
    await report(service.ledger, run.batch.verbs, began_ns, **about)


def _response(result: Outcomes) -> Response:
    outcomes = result.outcomes
    if pending := next((each for each in outcomes if each.verdict is Verdict.PENDING), None):
        return reply(Outcomes(outcomes=outcomes), 202, Location=f"/v1/commands/{pending.command}")
    if refusal := next((each.refusal for each in outcomes if each.refusal), None):
        details = problem(refusal, outcomes).replace(acknowledgement=result.acknowledgement)
        return reply_problem(details)
    return reply(result)
