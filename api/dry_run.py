"""The first step of every write: who sent it, and how it would end if it were decided now."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from fastapi import Request
from sqlalchemy import Connection

from ..activities.intake import SMALL, without_blocking
from ..core.base.errors import InvalidInput
from ..core.base.ids import is_sandbox
from ..core.protocol.batch import Batch, read_batch, require_no_secrets
from ..core.protocol.commands import HandoffCommand, Invite, LinkCommand, Proposal
from ..core.protocol.outcomes import Outcome
from ..core.rules.decide import Decision, events_of
from ..core.rules.decision_context import Standing
from ..core.rules.loading import gather_signer
from ..core.rules.veto import is_new
from ..core.state.handoff import Handoff
from ..ledger import sandboxes
from ..ledger.lookups import Stored
from ..ledger.write import commit, uploads
from .responses import read_body
from .service import Service


@dataclass(frozen=True)
class DryRun:
    batch: Batch
    handoff: Handoff | None
    standing: Standing
    decisions: tuple[Decision, ...]
    """Empty for new and authentic actions: the commit comes next, and a trial would add nothing."""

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
        """Anyone can replay a command from a bundle, so a repeat proves no more than a forgery."""
        return all(each.authentic for each in self.decisions) and not self.is_repeat


async def dry_run(request: Request, service: Service) -> DryRun:
    """Also counts the request against its sender's limits, and refuses one that holds a secret."""
    with service.rate.refusals_counted(request):
        body = await read_body(request)
        batch = await without_blocking(partial(read_batch, body), len(body))
        if isinstance(batch.first, Invite):  # or its key would be left lying in wait
            raise InvalidInput("an invite applies only once it is taken up; see /v1/invitations")
    tenant, name, key = batch.first.tenant, batch.first.signer, batch.first.signer_key
    service.rate.require_room(tenant, name)

    read = service.ledger.look_up if _is_light(batch, len(body)) else service.ledger.read
    run = await read(_run, batch)
    signer = run.standing.signer
    if signer and key in signer.invitations:
        service.rate.count_stranger(request)  # only that route knows whether it was withdrawn
        raise InvalidInput("an invitation is taken up only at /v1/invitations")
    if run.is_from_its_signer and signer and signer.may_sign_with(key):
        service.rate.count(tenant, name)
        if batch.has_content:
            await without_blocking(partial(require_no_secrets, run.batch), run.batch.request.size)
    else:
        service.rate.count_stranger(request)
    if is_sandbox(tenant) and run.is_from_its_signer:
        await service.ledger.write(sandboxes.charge, tenant, len(body))
    return run


def _is_light(batch: Batch, size: int) -> bool:
    """Not a packet, a grant or a policy, whose rules can take long, nor an upload of any size."""
    return size < SMALL and all(
        isinstance(each.command, HandoffCommand | LinkCommand)
        and not isinstance(each.command, Proposal)
        and (each.attachments or not each.command.attached)
        for each in batch.submissions
    )


def _run(db: Connection, batch: Batch) -> DryRun:
    if isinstance(batch.first, LinkCommand):
        standing = gather_signer(Stored(db, batch.first.tenant), batch, datetime.now(UTC))
        asks_no_engine = standing.policy and not standing.policy.veto
        if asks_no_engine and all(is_new(each, standing) for each in batch.submissions):
            return DryRun(batch, None, standing, ())
    whole = uploads.attached_to(db, batch) if batch.needs_workflow else batch
    return DryRun(whole, *commit.dry_run(db, whole))
