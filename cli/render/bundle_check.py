"""Format the result of a bundle check."""

from collections.abc import Iterator, Sequence

from ...core.base.text import quoted
from ...core.evidence.bundle_check import CheckedBundle
from ...core.evidence.bundle_report import checks_made, taken_on_trust
from ...core.views.enforcement import authority_note
from .descriptions import approval_text, receiver_text
from .long_output import long_columns
from .output import columns
from .statements import statement_lines


def summary_lines(checked: CheckedBundle) -> Iterator[str]:
    subjects, unverified = checked.bundle.subjects, len(checked.unverified)
    first = checked.replay.handoff(subjects[0])
    if first and len(subjects) == 1:
        heading = f"Verified: the record of {first.id}, with its receipt."
        if unverified:
            why = f"it ended as {first.state}" if first.is_final else f"it is still {first.state}"
            heading = f"The record of {first.id} is authentic. Its work was NOT verified: {why}."
        rows: list[Sequence[str]] = [
            ("goal", quoted(first.packet.goal, limit=200)),
            ("parties", f"{first.packet.sender} to {receiver_text(first)}, for {first.principal}"),
            ("approval", approval_text(first.ruling, first.approvals, first.void_votes)),
        ]
        rows += [("authority", authority_note(first.packet))] * first.packet.is_observed
        yield from (heading, *columns(rows, indent="  "))
        return
    what = f"record of {len(subjects)} handoffs and grants"
    if unverified:
        yield f"The {what} is authentic. The work of {unverified} was NOT verified."
    else:
        yield f"Verified: the {what}."
    yield from long_columns(_subject_rows(checked), checked.replay.scratch)


def _subject_rows(checked: CheckedBundle) -> Iterator[Sequence[str]]:
    for name in checked.bundle.subjects:
        link, handoff = checked.replay.delegation_chain(name)[-1], checked.replay.handoff(name)
        goal = quoted(handoff.packet.goal, 60) if handoff else ""
        yield name, link.state, f"{link.giver} > {link.holder}", goal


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
