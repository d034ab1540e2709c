"""The first step of every write: who sent it, and how it would end if it were decided now."""

from dataclasses import dataclass
from functools import partial

from fastapi import Request
from sqlalchemy import Connection

from ..activities.intake import without_blocking
from ..core.batch import Batch, read_batch, require_no_secrets
from ..core.commands import Invite
from ..core.decide import Decision, events_of
from ..core.errors import InvalidInput
from ..core.handoff import Handoff
from ..core.ids import is_sandbox
from ..core.outcomes import Outcome
from ..core.standing import Standing
from ..ledger import commit, sandboxes, uploads
from .responses import read_body
from .service import Service


@dataclass(frozen=True)
class DryRun:
    batch: Batch
    handoff: Handoff | None
    standing: Standing
    decisions: tuple[Decision, ...]

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(each.outcome for each in self.decisions)

    @property
    def would_apply(self) -> bool:
        return bool(events_of(self.decisions))

    @property
    def is_repeat(self) -> bool:
        return all(each.repeat for each in self.outcomes)

    @property
    def is_from_its_signer(self) -> bool:
        """Anyone can replay a command from a bundle, so a repeat proves no more than a forgery."""
        return self.decisions[0].authentic and not self.is_repeat


async def dry_run(request: Request, service: Service) -> DryRun:
    """Also counts the request against its sender's limits, and refuses one that holds a secret."""
    with service.rate.refusals_counted(request):
        body = await read_body(request)
        batch = await without_blocking(partial(read_batch, body), len(body))
        if isinstance(batch.first, Invite):  # or its key would be left lying in wait
            raise InvalidInput("an invite applies only once it is taken up; see /v1/invitations")
    tenant, name, key = batch.first.tenant, batch.first.signer, batch.first.signer_key
    service.rate.require_room(tenant, name)

    run = await service.ledger.read(_run, batch)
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


def _run(db: Connection, batch: Batch) -> DryRun:
    whole = uploads.attached_to(db, batch) if batch.needs_workflow else batch
    return DryRun(whole, *commit.dry_run(db, whole))
