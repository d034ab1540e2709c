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
from ..core.rules.decision_context import CheckResult, DecisionContext
from ..core.rules.loading import assume_checks_pass
from ..core.rules.results import Returned, result_problems
from ..core.rules.veto import is_new
from ..core.state.handoff import Handoff, evolve
from .schema_pool import SchemaPool

_MAX_FINISHED = 1000  # finished inspections to keep until their activity is retried


class Inspector:
    """Runs inspections. One outlives an activity that times out, and the retry awaits it.

    Otherwise each retry would start again at the back of the queue, and a burst would never drain.
    """

    def __init__(self) -> None:
        self._schemas = SchemaPool()
        self._inspections: dict[tuple[str, ...], asyncio.Task[CheckResult]] = {}

    async def check(
        self, batch: Batch, handoff: Handoff | None, ctx: DecisionContext
    ) -> dict[str, CheckResult]:
        """Inspect each result in the batch, against the handoff as earlier commands leave it."""
        found: dict[str, CheckResult] = {}
        for index, submission in enumerate(batch.submissions):
            command = submission.command
            if not (isinstance(command, Complete) and is_new(submission, ctx)):
                continue
            if command.valid_until < ctx.as_of:  # it will be refused
                continue
            target = _handoff_after(Batch(batch.submissions[:index]), handoff, ctx, found)
            if target and (target.tenant, target.receiver) == (command.tenant, command.signer):
                witness = ctx.members.get(target.packet.evidence.signed_by or "")
                found[command.key] = await self._inspect_once(submission, command, target, witness)
        return found

    async def _inspect_once(
        self, submission: Submission, command: Complete, handoff: Handoff, witness: Member | None
    ) -> CheckResult:
        attached = submission.manifest or ()
        key = (submission.digest, handoff.digest, digest_of(witness) if witness else "", *attached)
        if key not in self._inspections:
            for old in [k for k, task in self._inspections.items() if task.done()][:-_MAX_FINISHED]:
                del self._inspections[old]
            inspecting = self._inspect(handoff, _returned(submission, command), witness)
            self._inspections[key] = asyncio.create_task(inspecting)
        inspection = self._inspections[key]
        await asyncio.wait([inspection])  # unlike `await`, does not pass on a cancellation
        self._inspections.pop(key, None)
        return inspection.result()

    async def _inspect(
        self, handoff: Handoff, returned: Returned, witness: Member | None
    ) -> CheckResult:
        found = await asyncio.to_thread(
            list, islice(result_problems(handoff, returned, witness), 10)
        )
        if schema := handoff.packet.output_schema:
            found += await self._schemas.faults(schema, returned.output)
        return CheckResult(
            allowed=not found, reason=visible("; ".join(found))[: limits.TEXT_LENGTH]
        )


def _handoff_after(
    batch: Batch, handoff: Handoff | None, ctx: DecisionContext, found: dict[str, CheckResult]
) -> Handoff | None:
    if not batch.submissions:
        return handoff
    assumed = ctx.replace(check_results=assume_checks_pass(batch) | found)
    return reduce(evolve, events_of(decide(handoff, batch, assumed, ctx.as_of)), handoff)


def _returned(submission: Submission, command: Complete) -> Returned:
    contents = {each.digest: each.content for each in submission.attachments or ()}
    evidence = [contents.get(each) for each in dict.fromkeys(command.evidence)]  # each once
    return Returned(contents.get(command.output), evidence, contents.get(command.notes or ""))
