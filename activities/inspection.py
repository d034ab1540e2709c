"""Inspecting a result before it reaches the sender."""

import asyncio
from functools import reduce
from itertools import islice
from typing import NamedTuple

from ..core.base import limits
from ..core.base.model import digest_of
from ..core.base.text import visible
from ..core.identity.members import Member
from ..core.protocol.batch import Batch, Submission
from ..core.protocol.commands import Complete
from ..core.rules.decide import decide, events_of
from ..core.rules.decision_context import (
    CheckResult,
    CheckResults,
    DecisionContext,
    assume_checks_pass,
)
from ..core.rules.results import Returned, result_problems
from ..core.rules.veto import is_new
from ..core.state.handoff import Handoff, evolve
from .schema_pool import SchemaPool

_MAX_FINISHED = 1000  # finished inspections to keep until their activity is retried


class Inspection(NamedTuple):
    """A result to inspect, with the handoff as the commands before it leave it."""

    submission: Submission
    returned: Returned
    handoff: Handoff
    witness: Member | None


def next_inspection(
    handoff: Handoff | None, ctx: DecisionContext, done: CheckResults
) -> Inspection | None:
    """Return the batch's first result that needs an inspection and is not `done`."""
    ctx.check_results = assume_checks_pass(ctx.batch) | done
    for index, submission in enumerate(ctx.batch.submissions):
        command, target = submission.command, handoff
        if not isinstance(command, Complete) or command.key in done or not is_new(submission, ctx):
            continue
        if command.valid_until < ctx.as_of:  # it will be refused
            continue
        if earlier := ctx.batch.submissions[:index]:
            events = events_of(decide(handoff, Batch(earlier), ctx, ctx.as_of))
            target = reduce(evolve, events, handoff)
        if target and (target.tenant, target.receiver) == (command.tenant, command.signer):
            witness = ctx.member(target.packet.evidence.signed_by)
            return Inspection(submission, _returned(submission, command), target, witness)
    return None


class Inspector:
    """Runs inspections. One outlives an activity that times out, and the retry awaits it.

    Otherwise each retry would start again at the back of the queue, and a burst would never drain.
    """

    def __init__(self) -> None:
        self._schemas = SchemaPool()
        self._inspections: dict[tuple[str, ...], asyncio.Task[CheckResult]] = {}

    async def check(self, asked: Inspection) -> CheckResult:
        submission, returned, handoff, witness = asked
        attached = submission.manifest or ()
        key = (submission.digest, handoff.digest, digest_of(witness) if witness else "", *attached)
        if key not in self._inspections:
            for old in [k for k, task in self._inspections.items() if task.done()][:-_MAX_FINISHED]:
                del self._inspections[old]
            inspecting = self._inspect(handoff, returned, witness)
            self._inspections[key] = asyncio.create_task(inspecting)
        inspection = self._inspections[key]
        await asyncio.wait([inspection])  # unlike `await`, does not pass on a cancellation
        self._inspections.pop(key, None)
        return inspection.result()

    async def _inspect(
        self, handoff: Handoff, returned: Returned, witness: Member | None
    ) -> CheckResult:
        problems = islice(result_problems(handoff, returned, witness), 10)
        found = await asyncio.to_thread(list, problems)
        if schema := handoff.packet.output_schema:
            found += await self._schemas.faults(schema, returned.output)
        reason = visible("; ".join(found))[: limits.TEXT_LENGTH]
        return CheckResult(allowed=not found, reason=reason)


def _returned(submission: Submission, command: Complete) -> Returned:
    contents = {each.digest: each.content for each in submission.attachments or ()}
    evidence = [contents.get(each) for each in dict.fromkeys(command.evidence)]  # each once
    return Returned(contents.get(command.output), evidence, contents.get(command.notes or ""))
