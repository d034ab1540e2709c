"""Inspecting a result before it reaches the sender."""

import asyncio
from functools import reduce
from itertools import islice

from ..core.base import limits
from ..core.base.model import digest_of
from ..core.base.text import visible
from ..core.identity.members import Member
from ..core.protocol.batch import Batch, Submission
from ..core.protocol.commands import Complete
from ..core.rules.decide import decide, events_of
from ..core.rules.decision_context import Finding, Standing
from ..core.rules.loading import favourable
from ..core.rules.results import Returned, shortcomings
from ..core.rules.veto import is_new
from ..core.state.handoff import Handoff, evolve
from .schema_pool import SchemaPool

_KEPT = 1000  # finished inspections whose activity has not come back for them


class Inspector:
    """An inspection outlives an activity that times out, and the retry waits for the same one.

    Otherwise each retry would start again at the back of the queue, and a burst would never drain.
    """

    def __init__(self) -> None:
        self._schemas = SchemaPool()
        self._inspections: dict[tuple[str, ...], asyncio.Task[Finding]] = {}

    async def findings(
        self, batch: Batch, handoff: Handoff | None, standing: Standing
    ) -> dict[str, Finding]:
        """For each result in the batch, against the handoff as the commands before it leave it."""
        found: dict[str, Finding] = {}
        for place, submission in enumerate(batch.submissions):
            command = submission.command
            if not (isinstance(command, Complete) and is_new(submission, standing)):
                continue
            if command.valid_until < standing.as_of:  # it will be refused
                continue
            then = _after(Batch(batch.submissions[:place]), handoff, standing, found)
            if then and (then.tenant, then.receiver) == (command.tenant, command.signer):
                witness = standing.members.get(then.packet.evidence.signed_by or "")
                found[command.key] = await self._once(submission, command, then, witness)
        return found

    async def _once(
        self, submission: Submission, command: Complete, handoff: Handoff, witness: Member | None
    ) -> Finding:
        attached = submission.manifest or ()
        key = (submission.digest, handoff.digest, digest_of(witness) if witness else "", *attached)
        if key not in self._inspections:
            for old in [k for k, task in self._inspections.items() if task.done()][:-_KEPT]:
                del self._inspections[old]
            inspecting = self._inspect(handoff, _returned(submission, command), witness)
            self._inspections[key] = asyncio.create_task(inspecting)
        inspection = self._inspections[key]
        await asyncio.wait([inspection])  # which, if it is cancelled, leaves the task running
        self._inspections.pop(key, None)
        return inspection.result()

    async def _inspect(
        self, handoff: Handoff, returned: Returned, witness: Member | None
    ) -> Finding:
        found = await asyncio.to_thread(list, islice(shortcomings(handoff, returned, witness), 10))
        if schema := handoff.packet.output_schema:
            found += await self._schemas.faults(schema, returned.output)
        return Finding(allowed=not found, reason=visible("; ".join(found))[: limits.TEXT_LENGTH])


def _after(
    batch: Batch, handoff: Handoff | None, standing: Standing, found: dict[str, Finding]
) -> Handoff | None:
    if not batch.submissions:
        return handoff
    assumed = standing.but(findings=favourable(batch) | found)
    return reduce(evolve, events_of(decide(handoff, batch, assumed, standing.as_of)), handoff)


def _returned(submission: Submission, command: Complete) -> Returned:
    contents = {each.digest: each.content for each in submission.attachments or ()}
    evidence = [contents.get(each) for each in dict.fromkeys(command.evidence)]  # each once
    return Returned(contents.get(command.output), evidence, contents.get(command.notes or ""))
