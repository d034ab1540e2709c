"""The first step of every write: authenticate it, and predict its outcome."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from fastapi import Request
from sqlalchemy import Connection

from ..activities.intake import SMALL_REQUEST_BYTES, without_blocking
from ..core.base.errors import InvalidInput
from ..core.base.ids import is_sandbox
from ..core.identity.members import Member
from ..core.protocol.batch import Batch, read_batch, require_no_secrets
from ..core.protocol.commands import HandoffCommand, Invite, LinkCommand, Proposal
from ..core.protocol.commands.stopping import stops_work
from ..core.protocol.outcomes import Outcome
from ..core.rules.decide import Decision, events_of
from ..core.rules.decision_context import DecisionContext
from ..core.rules.veto import OpaInputs, is_new, opa_inputs
from ..core.state.handoff import Handoff
from ..ledger import sandboxes
from ..ledger.lookups import SqlRecords
from ..ledger.write import commit, uploads
from .responses import before_deciding, read_body
from .service import Service


@dataclass(frozen=True)
class DryRun:
    batch: Batch
    handoff: Handoff | None
    signer: Member | None
    opa_inputs: OpaInputs
    """The inputs for actions. For a handoff, the workflow's activity asks OPA."""
    decisions: tuple[Decision, ...]
    """Empty for new, authentic actions: they are committed next, so a dry run would add nothing."""

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(each.outcome for each in self.decisions)

    @property
    def would_apply(self) -> bool:
        return bool(events_of(self.decisions))

    @property
    def is_repeat(self) -> bool:
        return bool(self.decisions) and all(each.repeat for each in self.outcomes)

    @property
    def is_from_its_signer(self) -> bool:
        """Return whether the signer sent it. Anyone can replay a command from a bundle."""
        return all(each.authentic for each in self.decisions) and not self.is_repeat


async def dry_run(request: Request, service: Service) -> DryRun:
    """Dry-run a request, count it against its sender's limits, and refuse it if it has a secret."""
    body = await read_body(request)
    batch = await without_blocking(partial(read_batch, body), len(body))
    if isinstance(batch.first, Invite):  # or its key would stay enrolled and unused
        raise InvalidInput("an invite applies only once it is taken up; see /v1/invitations")
    tenant, name, key = batch.first.tenant, batch.first.signer, batch.first.signer_key
    stops = stops_work(each.verb for each in batch.commands)
    service.rate.require_allowance(tenant, name, stops)

    read = service.ledger.look_up if _is_light(batch, len(body)) else service.ledger.read
    with before_deciding():
        run = await read(_run, batch)
    signer = run.signer
    if signer and key in signer.invitations:  # only that route checks for a withdrawal
        raise InvalidInput("an invitation is taken up only at /v1/invitations")
    if run.is_from_its_signer and signer and signer.may_sign_with(key):
        service.rate.count(tenant, name, stops)
        if batch.has_content:
            await without_blocking(partial(require_no_secrets, run.batch), run.batch.request.size)
    if is_sandbox(tenant) and run.is_from_its_signer:
        with before_deciding():
            await service.ledger.write(sandboxes.charge, tenant, len(body))
    return run


def _is_light(batch: Batch, size: int) -> bool:
    """Return whether a dry run is cheap: it has no packet, grant or policy, and loads no upload."""
    return size < SMALL_REQUEST_BYTES and all(
        isinstance(each.command, HandoffCommand | LinkCommand)
        and not isinstance(each.command, Proposal)
        and (each.attachments or not each.command.attached)
        for each in batch.submissions
    )


def _run(db: Connection, batch: Batch) -> DryRun:
    if isinstance(batch.first, LinkCommand):
        ctx = DecisionContext(SqlRecords(db, batch.first.tenant), datetime.now(UTC), batch)
        skips_opa = ctx.signer and ctx.policy and not ctx.policy.veto
        if skips_opa and all(is_new(each, ctx) for each in batch.submissions):
            return DryRun(batch, None, ctx.signer, {}, ())
    whole = uploads.with_attachments(db, batch) if batch.needs_workflow else batch
    handoff, ctx, decisions = commit.dry_run(db, whole)
    inputs = opa_inputs(ctx) if isinstance(batch.first, LinkCommand) else {}
    return DryRun(whole, handoff, ctx.signer, inputs, decisions)
