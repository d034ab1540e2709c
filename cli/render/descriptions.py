"""Format handoffs, actions, authority, budgets and delegation trees as text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from ...core.authority import ActionScope, Authority
from ...core.authority.display import facets
from ...core.base import limits
from ...core.base.ids import is_grant
from ...core.base.model import digest_of, group_in
from ...core.base.text import quoted
from ...core.base.times import format_duration, format_time
from ...core.policy import Approval, Ruling, VoidVote, describe_needs
from ...core.protocol.events import (
    Completed,
    Created,
    Event,
    Judged,
    Moved,
    Paused,
    Relayed,
    Revised,
    SentBack,
    Voted,
)
from ...core.protocol.packet import Packet
from ...core.state.action import ActionRecord, ActionState
from ...core.state.handoff import Handoff
from ...core.state.lifecycle import NEXT_VERB, State
from ...core.terms.budgets import MONEY, Balance
from ...core.terms.reports import ReportedCall
from ...core.views.brief import fact_text
from ...core.views.changes import Change
from ...core.views.enforcement import (
    authority_note,
    conversation_note,
    counter_note,
    resource_note,
    term_notes,
)
from ...core.views.replies import Branch, LoggedRefusal, Status, Tree
from ...core.views.sentences import sentences
from .output import columns, labelled, one_line


def progress(handoff: Status) -> list[str]:
    """Describe a handoff's state and the command to run next."""
    lines = [f"{handoff.id} is {handoff.state} (version {handoff.version}). {handoff.outlook}"]
    if blocker := handoff.blocked_by:
        shown = blocker.id if blocker.is_readable else f"{handoff.id} --tree"
        lines.append(f"Next: handoff show {shown}")
    elif not handoff.is_final and handoff.state is not State.PAUSED:  # a program resumes that
        verb = NEXT_VERB[handoff.state]
        file = " FILE" if verb in ("revise", "complete") else ""
        awaited = "MEMBER" if group_in(handoff.awaited or "") else handoff.awaited
        who = f" --as {awaited}" if awaited else ""
        lines.append(f"Next: handoff {verb} {handoff.id}{file}{who}")
    return lines


def terms(handoff: Status) -> list[tuple[str, str]]:
    """Return rows for everything in a packet except its authority and context."""
    packet = handoff.packet
    use = packet.template
    quoters = sorted({f"from the {party}" for it in handoff.ruling.attest for party in it.party})
    takes_over = ", who takes the work over" if packet.mode == "transfer" else ""
    verifier = packet.verifier or packet.sender
    filled = f"{use.name}, version {use.version}, with {one_line(use.values)}" if use else ""
    rows = [
        ("goal", quoted(packet.goal, limit=None)),
        ("reason", quoted(packet.reason, limit=None) if packet.reason else ""),
        *_free_text_rows(packet),
        ("sender", f"{packet.sender}, for {handoff.principal}, under {packet.parent.id}"),
        ("receiver", receiver_text(handoff) + takes_over),
        ("until", f"handed back. {conversation_note(packet)}" if packet.until else ""),
        ("members", ", ".join(handoff.group)),
        ("may claim", "" if handoff.group else ", ".join(handoff.members)),
        ("deadline", format_time(packet.due)),
        ("verifier", f"{verifier}, within {format_duration(packet.verify_within)}"),
        ("arbiter", packet.arbiter or ""),
        ("bounds", ", ".join(f"{key} {value}" for key, value in packet.bounds.plain().items())),
        ("work", packet.work + (f", run {packet.run}" if packet.run else "")),
        ("trace", packet.trace.id if packet.trace else ""),
        ("template", filled),
        ("approval", approval_text(handoff.ruling, handoff.approvals, handoff.void_votes)),
        ("quote", ", ".join(quoters)),
        ("digest", digest_of(packet)),
    ]
    return [row for row in rows if row[1]]


def receiver_text(handoff: Handoff) -> str:
    group = handoff.packet.group
    return f"{handoff.claimer} (of {group})" if group and handoff.claimer else handoff.receiver


def change_rows(changes: Iterable[Change]) -> list[tuple[str, str]]:
    return [("revised", "".join(map(str, it))) for change in changes for it in sentences(change)]


def note_rows(packet: Packet) -> list[tuple[str, str]]:
    """Return warnings about terms that read like limits but are not always enforced."""
    terms = [("note", f"{key}: {note}") for key, note in term_notes(packet).items()]
    return [*terms, *counter_rows(packet.authority), ("note", authority_note(packet))]


def counter_rows(authority: Authority) -> list[tuple[str, str]]:
    return [
        ("note", f"{count} {name}: {note}")
        for name, count in authority.counters.items()
        if (note := counter_note(name))
    ]


def approval_text(
    ruling: Ruling, approvals: Sequence[Approval], void: Sequence[VoidVote] = ()
) -> str:
    if ruling.denial or not ruling.needs:
        return f"{'denied' if ruling.denial else 'no person; allowed'} by {ruling.source}"
    votes = f"; approved by {', '.join(each.approver for each in approvals)}" if approvals else ""
    votes += "".join(f"; {each}" for each in void)
    return f"{describe_needs(ruling.needs)}, by {ruling.source}{votes}"


def action_progress(action: ActionRecord) -> list[str]:
    first = f"{action.id} is {action.state}; {action.last}."
    until = format_time(action.due) if action.due else ""
    match action.state:
        case ActionState.WAITING:
            waits = f"It waits for {describe_needs(action.needed)}, until {until}."
            return [f"{first} {waits}", f"Next: handoff approve {action.id}"]
        case ActionState.APPROVED:
            return [f"{first} Its guard may run it once, until {until}."]
        case ActionState.UNKNOWN:
            return [
                f"{first} From {until} it counts as spent.",
                f"Next, if it happened: handoff settle {action.id} --done",
                f"If it did not: handoff settle {action.id} --not-done",
            ]
    return [first]


def action_rows(action: ActionRecord, arguments: Mapping[str, object]) -> list[tuple[str, str]]:
    asked, through = action.terms, f", through {action.guard}" * (action.guard != action.holder)
    rows = [
        ("capability", asked.capability),
        ("tool", quoted(asked.tool, None) if asked.tool else ""),
        ("amount", str(asked.amount or "")),
        *(("resource", _resource_text(each)) for each in asked.resources),
        *(("recipient", quoted(each, None)) for each in asked.recipients),
        ("data", ", ".join(asked.data)),
        ("counts", ", ".join(f"{number} {counter}" for counter, number in asked.counts.items())),
        *(("argument", f"{one_line(name)}: {one_line(it)}") for name, it in arguments.items()),
        ("spent", _spent(action)),
        ("holder", f"{action.holder}, for {action.principal}, under {action.link}{through}"),
        ("approval", approval_text(action.ruling, action.approvals, action.void_votes)),
    ]
    return [row for row in rows if row[1]]


def _resource_text(resource: str) -> str:
    note = resource_note(resource)
    return quoted(resource, None) + f" ({note})" * bool(note)


def targets_text(call: ActionScope | ReportedCall) -> str:
    return ", ".join(quoted(each, 60) for each in (*call.resources, *call.recipients)[:3])


def remaining_text(budget: Mapping[str, Balance]) -> str:
    return ", ".join(
        f"{each.format_part('left', counter).split()[0]}"
        f" of {each.format_amount(each.total, counter)}"
        + (f" ({each.format_part('excess', counter)} excess)" if each.exact("excess") else "")
        for counter, each in budget.items()
    )


def balance_text(counter: str, balance: Balance) -> str:
    """Format a balance, such as "200.00 USD: 12.50 spent, 187.50 left"."""
    parts = ", ".join(f"{number} {part}" for part, number in balance.format_parts().items())
    return f"{balance.format_amount(balance.total, counter)}: {parts}"


def balance_rows(budget: Mapping[str, Balance]) -> list[tuple[str, str]]:
    return labelled("balance", (balance_text(*each) for each in budget.items()))


def authority_rows(authority: Authority) -> list[tuple[str, str]]:
    return [row for facet, lines in facets(authority).items() for row in labelled(facet, lines)]


def timeline(events: Iterable[Event], refusals: Iterable[LoggedRefusal]) -> list[str]:
    rows: list[tuple[datetime, str, str, str, str]] = [
        (each.at, f"v{each.version}", each.fact.type, each.actor or "(service)", _detail(each))
        for each in events
    ]
    for each in refusals:
        if refusal := each.outcome.refusal:
            signer = f"(not {each.signer})" if each.is_forgery else each.signer
            rows.append((each.at, "", "refused", signer, f"{each.outcome.verb}: {refusal.code}"))
    rows.sort(key=lambda row: row[0])
    return columns([(format_time(at), *rest) for at, *rest in rows], indent="  ")


def draw_tree(tree: Tree) -> list[str]:
    children = tree.children()

    def rows(branch: Branch, lead: str, indent: str) -> Iterator[tuple[str, ...]]:
        parties = f"{branch.giver} {'grants' if is_grant(branch.id) else '>'} {branch.holder}"
        budget = "; ".join(balance_text(counter, each) for counter, each in branch.budget.items())
        goal = quoted(branch.goal, limit=40) if branch.goal else ""
        yield lead + branch.id, branch.state, branch.owner, parties, budget, goal
        below = children[branch.id]
        for child in below:
            fork, stem = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            yield from rows(child, indent + fork, indent + stem)

    header = ("LINK", "STATE", "OWNER", "PARTIES", "BUDGET", "GOAL")
    lines = columns([header, *rows(tree.above[0], "", "")])
    if tree.more:
        lines.append(f"Only {limits.TREE_LINKS:,} below it are shown. Ask for a link further down.")
    return lines


def _free_text_rows(packet: Packet) -> list[tuple[str, str]]:
    """Return rows for the packet's free-text terms, quoted because the sender wrote them."""
    filtering = packet.filtering
    lists: dict[str, Iterable[str]] = {
        "user's goal": filter(None, [packet.user_goal]),
        "constraint": packet.constraints,
        "criterion": packet.criteria,
        "fact": map(fact_text, packet.facts),
        "question": packet.questions,
        "completed": (" ".join(map(str, each.plain().values())) for each in packet.completed),
        "artifact": (" ".join(each.plain().values()) for each in packet.artifacts),
        "output schema": filter(None, [packet.output_schema]),
        "evidence": packet.evidence.requirements(),
        "return when": packet.return_when,
        "escalate when": packet.escalate_when,
        "item": (
            f"{key}: {', '.join(filter(None, it.fields().values()))}"
            for key, it in filtering.labels.items()
        ),
        "withheld": (f"{each.item}: {each.why}" for each in filtering.withheld),
    }
    return [(label, quoted(text, None)) for label, texts in lists.items() for text in texts]


def _spent(action: ActionRecord) -> str:
    currency = action.terms.amount.currency if action.terms.amount else None
    return ", ".join(
        Balance(currency=currency if counter == MONEY else None).format_amount(number, counter)
        for counter, number in action.spent.items()
    )


def _detail(event: Event) -> str:
    match event.fact:
        case Created(packet=packet) | Revised(packet=packet):
            return f"to {packet.receiver}, digest {digest_of(packet)[:19]}…"
        case Completed(output=output, evidence=evidence):
            return f"output {output[:19]}…, evidence: {len(evidence)}"
        case Paused(for_user=True):
            return "for the user's next message"
        case Relayed(message=message):
            return f"message {message[:19]}…"
        case SentBack(reason=why):
            return quoted(why, limit=None)
        case Voted(type="voted", needed=missing):
            return f"it still needs {describe_needs(missing)}"
        case Judged(ruling=ruling):
            return approval_text(ruling, ())
        case Moved(reason=str(reason), cause=str(cause)):
            return f"{cause}: {quoted(reason, limit=None)}"
        case Moved(reason=str(reason)):
            return quoted(reason, limit=None) if event.actor else reason
    return ""
