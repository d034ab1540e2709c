"""The one way to write: a dry run, then a commit or a signal to the handoff's workflow."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from ..activities.intake import without_blocking
from ..activities.reporting import report
from ..core import batch as wire
from ..core import limits
from ..core.acknowledgement import acknowledgement_of
from ..core.authentication import require_usable_key, require_valid
from ..core.batch import Batch, read_batch, require_no_secrets
from ..core.commands import Create, Erase, Invite, RevokeKey, RotateService
from ..core.decide import Decision, events_of
from ..core.envelope import PayloadType, sign
from ..core.errors import InvalidInput
from ..core.handoff import Handoff
from ..core.handoff_rules import is_overdue
from ..core.ids import is_sandbox
from ..core.model import Digest
from ..core.outcomes import Outcome, Verdict
from ..core.refusals import Code, Refused
from ..core.replies import Outcomes
from ..core.standing import Finding, Standing
from ..ledger import lookups, sandboxes, uploads
from ..ledger.commit import commit_directly, commit_refusals, dry_run
from ..ledger.reads import Reader
from ..ledger.wakeups import Watch, command_topic
from ..monitoring import metrics
from ..workflows import nudge, send_signal
from .auth import TheReader, reader_in
from .erasing import finish_erasure
from .openapi import body_of
from .responses import documented, problem, read_body, reply, reply_no
from .results import with_subject
from .service import Service, TheService

router = APIRouter(tags=["Commands"])

_POLLING_AT_ONCE = 25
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
    With a read token, the reply also has the handoff, action, grant or identity as it then is.
    """
    began = time.time_ns()
    batch, handoff, standing, decisions = await _dry_run(request, service)
    repeated = all(each.outcome.repeat for each in decisions)
    if repeated:
        outcomes = _outcomes(decisions)
    elif batch.needs_workflow:
        outcomes = await _to_handoff(service, batch, handoff, decisions)
    else:
        outcomes = await _to_ledger(service, batch, standing, allowed=bool(events_of(decisions)))
    await _account_for(service, batch, outcomes, decisions[0].authentic and not repeated, began)
    answer, reader = await service.ledger.read(
        _completed, service, batch, outcomes, _token(request)
    )
    # A repeat may come from anyone who has a bundle.
    may_see_the_rest = not repeated or (reader and reader.identity.is_admin)
    if isinstance(batch.first, Erase) and answer.acknowledgement and may_see_the_rest:
        answer = answer.but(remaining=await finish_erasure(service, batch.first))
    return _response(answer)


@router.post(
    "/v1/attachments",
    response_model=Outcomes,
    responses=documented(413),
    openapi_extra=body_of(wire.Request),
)
async def upload_attachments(request: Request, service: TheService) -> Response:
    """Store the attachments of a handoff's commands, and decide nothing.

    The same request can then go straight to Temporal without them, so that no history holds them.
    """
    batch, _, standing, decisions = await _dry_run(request, service)
    if not decisions[0].authentic:
        return _response(Outcomes(outcomes=_outcomes(decisions)))
    if not batch.needs_workflow:
        raise InvalidInput("these commands need no workflow; send them to /v1/commands")
    assert standing.signer, "it is authentic"
    for command in batch.commands:
        require_usable_key(standing.signer, command.signer_key, standing.as_of)
        require_valid(command, standing.as_of, limits.COMMAND_VALIDITY)
    await service.ledger.write(uploads.keep, batch)
    return reply(Outcomes(outcomes=()))


@router.get("/v1/commands/{digest}", response_model=Outcomes, responses=_RESPONSES)
async def get_outcome(
    digest: Digest,
    reader: TheReader,
    service: TheService,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for one.")] = 0,
) -> Response:
    """How one of your own commands ended, as the first reply would have said."""
    with service.ledger.wakeups.watch(command_topic(reader.tenant, digest)) as watch:
        found = await _stored(service, reader.tenant, reader.identity.name, [digest], watch, wait)
    if not found:
        return reply(Outcomes(outcomes=()), 202, Location=f"/v1/commands/{digest}")
    said = Outcomes(outcomes=(found[digest],))
    return _response(await service.ledger.read(with_subject, reader, said))


async def _dry_run(
    request: Request, service: Service
) -> tuple[Batch, Handoff | None, Standing, tuple[Decision, ...]]:
    """Also counts the request against its sender's limits, and refuses one that holds a secret."""
    with service.rate.refusals_counted(request):
        body = await read_body(request)
        batch = await without_blocking(partial(read_batch, body), len(body))
        if isinstance(batch.first, Invite):  # or its key would be left lying in wait
            raise InvalidInput("an invite applies only once it is taken up; see /v1/invitations")
    tenant, signer = batch.first.tenant, batch.first.signer
    service.rate.require_room(tenant, signer)

    def run(db: Connection) -> tuple[Batch, Handoff | None, Standing, tuple[Decision, ...]]:
        whole = uploads.attached_to(db, batch) if batch.needs_workflow else batch
        return whole, *dry_run(db, whole)

    batch, handoff, standing, decisions = await service.ledger.read(run)
    if standing.signer and batch.first.signer_key in standing.signer.invitations:
        service.rate.count_stranger(request)  # only that route knows whether it was withdrawn
        raise InvalidInput("an invitation is taken up only at /v1/invitations")
    # Anyone can replay a command from a bundle, so a repeat proves no more than a forgery.
    repeated = all(each.outcome.repeat for each in decisions)
    revoked = standing.signer and not standing.signer.may_sign_with(batch.first.signer_key)
    if repeated or revoked or not decisions[0].authentic:
        service.rate.count_stranger(request)
    else:
        service.rate.count(tenant, signer)
        await without_blocking(partial(require_no_secrets, batch), len(body))
    if is_sandbox(tenant) and decisions[0].authentic and not repeated:
        await service.ledger.write(sandboxes.charge, tenant, len(body))
    return batch, handoff, standing, decisions


def _token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None


def _completed(
    db: Connection, service: Service, batch: Batch, outcomes: tuple[Outcome, ...], token: str | None
) -> tuple[Outcomes, Reader | None]:
    """With the acknowledgement and, for a reader, the subject. A signature alone reads nothing."""
    tenant, answer = batch.first.tenant, Outcomes(outcomes=outcomes)
    if (said := acknowledgement_of(batch.submissions, outcomes)) is None:
        return answer, None
    key = service.signer(db, tenant).log_key
    answer = answer.but(acknowledgement=sign(PayloadType.ACKNOWLEDGEMENT, said, key))
    with suppress(Refused, InvalidInput):  # a bad token must not hide the outcome
        if token and (reader := reader_in(db, service, token)).tenant == tenant:
            return with_subject(db, reader, answer), reader
    return answer, None


async def _to_ledger(
    service: Service, batch: Batch, standing: Standing, allowed: bool
) -> tuple[Outcome, ...]:
    first, findings = batch.first, await service.engine.findings(batch, standing)
    if allowed and isinstance(first, RotateService):
        findings[first.key] = Finding(allowed=service.keyring.holds(first.keys))
    decisions = await service.ledger.write(commit_directly, batch, findings)
    return _outcomes(decisions)


async def _to_handoff(
    service: Service, batch: Batch, handoff: Handoff | None, decisions: tuple[Decision, ...]
) -> tuple[Outcome, ...]:
    # It may be a copy of a result that came in time and is being inspected. The workflow knows.
    refusal = decisions[0].outcome.refusal
    if handoff and batch.verbs == "complete" and refusal and refusal.code == Code.DEADLINE_PASSED:
        return await _by_signal(service, batch, handoff)
    if events_of(decisions):
        return await _by_signal(service, batch, handoff)
    refused = await service.ledger.write(commit_refusals, batch)
    handoff, decisions = refused.handoff, refused.decisions
    if not decisions:  # it can apply by now
        return await _by_signal(service, batch, handoff)
    # Its workflow should have expired it by now, unless someone terminated that.
    if handoff and handoff.tenant == batch.first.tenant and is_overdue(handoff, datetime.now(UTC)):
        await nudge(service.temporal, service.task_queue, handoff)
    return _outcomes(decisions)


async def _by_signal(
    service: Service, batch: Batch, handoff: Handoff | None
) -> tuple[Outcome, ...]:
    first, digests = batch.first, [each.digest for each in batch.submissions]
    packet = (
        handoff.packet
        if handoff
        else next(it.packet for it in batch.commands if isinstance(it, Create))
    )
    if any(each.attachments for each in batch.submissions):
        await service.ledger.write(uploads.keep, batch)
    with service.ledger.wakeups.watch((first.tenant, first.venue)) as watch:
        await send_signal(service.temporal, service.task_queue, batch, packet)
        await watch.change(at_most=service.outcome_wait)
        found = await _stored(
            service, first.tenant, first.signer, digests, watch, service.outcome_wait
        )
    return tuple(
        found.get(each.digest) or Outcome.for_(each, Verdict.PENDING) for each in batch.submissions
    )


async def _stored(
    service: Service, tenant: str, signer: str, digests: list[str], watch: Watch, patience: float
) -> dict[str, Outcome]:
    give_up = time.monotonic() + patience
    while True:
        found = await service.ledger.read(lookups.outcomes, tenant, signer, digests)
        left = give_up - time.monotonic()
        if len(found) == len(digests) or left <= 0 or service.closing:
            return found
        service.waiting += 1
        try:  # or the polls of a burst would take the time that its commands need
            await watch.change(at_most=left, slower=max(1, service.waiting / _POLLING_AT_ONCE))
        finally:
            service.waiting -= 1


async def _account_for(
    service: Service, batch: Batch, outcomes: tuple[Outcome, ...], proven: bool, began_ns: int
) -> None:
    metrics.COMMAND_SECONDS.observe((time.time_ns() - began_ns) / 1e9)
    for each in outcomes:
        metrics.COMMANDS.labels(each.verb, "repeat" if each.repeat else each.verdict).inc()
    if not proven:  # or anyone could write into a packet's trace
        return
    first, last = batch.first, next((each for each in outcomes if each.refusal), outcomes[-1])
    about = {"tenant": first.tenant, "subject": first.venue, "signer": first.signer}
    about["verdict"] = last.verdict.value
    if last.refusal:
        about["code"] = last.refusal.code
    if isinstance(first, RevokeKey):  # enough to do it again after a restore
        about |= {"key": first.public_key, "since": first.plain().get("since", "now")}
    await report(service.ledger, batch.verbs, began_ns, **about)


def _outcomes(decisions: tuple[Decision, ...]) -> tuple[Outcome, ...]:
    return tuple(decision.outcome for decision in decisions)


def _response(said: Outcomes) -> Response:
    outcomes = said.outcomes
    if pending := next((each for each in outcomes if each.verdict is Verdict.PENDING), None):
        return reply(Outcomes(outcomes=outcomes), 202, Location=f"/v1/commands/{pending.command}")
    if refusal := next((each.refusal for each in outcomes if each.refusal), None):
        return reply_no(problem(refusal, outcomes).but(acknowledgement=said.acknowledgement))
    return reply(said)
