"""Format the result of a bundle check."""

from collections.abc import Iterator, Sequence

from ...core.base.text import quoted
from ...core.evidence.bundle_check import CheckedBundle
from ...core.evidence.bundle_report import checks_made, taken_on_trust
from ...core.views.enforcement import authority_note
from .descriptions import approval_text, receiver_text
from .output import columns
from .statements import statement_lines


def summary_lines(checked: CheckedBundle) -> list[str]:
    bundle, replay = checked.bundle, checked.replay
    first = replay.handoff(bundle.subjects[0])
    if first and len(bundle.subjects) == 1:
        heading = f"Verified: the record of {first.id}, with its receipt."
        if checked.unverified:
            why = f"it ended as {first.state}" if first.is_final else f"it is still {first.state}"
            heading = f"The record of {first.id} is authentic. Its work was NOT verified: {why}."
        rows: list[Sequence[str]] = [
            ("goal", quoted(first.packet.goal, limit=200)),
            ("parties", f"{first.packet.sender} to {receiver_text(first)}, for {first.principal}"),
            ("approval", approval_text(first.ruling, first.approvals, first.void_votes)),
        ]
        rows += [("authority", authority_note(first.packet))] * first.packet.is_observed
    else:
        heading = f"Verified: the record of {len(bundle.subjects)} handoffs and grants."
        links = (replay.delegation_chain(each)[-1] for each in bundle.subjects)
        if checked.unverified:
            heading = f"The record of {len(bundle.subjects)} handoffs and grants is authentic."
            heading += f" The work of {len(checked.unverified)} was NOT verified."
        rows = []
        for it in links:
            goal = quoted(handoff.packet.goal, 60) if (handoff := replay.handoff(it.id)) else ""
            rows.append((it.id, it.state, f"{it.giver} > {it.holder}", goal))
    return [heading, *columns(rows, indent="  ")]


def report_lines(checked: CheckedBundle) -> Iterator[str]:
    yield from summary_lines(checked)
    for statement in checked.statements.values():
        yield from statement_lines(statement)
    yield "Checked:"
    checks = [(f"{check}.", check.name.lower(), it) for check, it in checks_made(checked).items()]
    yield from columns(checks, indent="  ")
    refusals = checked.bundle.refusals.values()
    if kept := sum(len(each.kept) for each in refusals):
        dropped = sum(each.dropped for each in refusals)
        yield f"The service refused {kept + dropped} commands; {dropped} are only counted."
    if guarded := checked.tally.refused_by_guards:
        calls = f"{guarded:,} call{'s' * (guarded > 1)}"
        yield f"Guards refused {calls} by themselves; a full export has each."
    yield "Taken on trust:"
    yield from (f"  - {each}" for each in taken_on_trust(checked))
