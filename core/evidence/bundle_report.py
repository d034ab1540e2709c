"""Describe what a bundle check proved, and what it had to take on trust."""

from collections.abc import Iterator

from ..base.text import listed
from .bundle_check import Check, CheckedBundle, describe_compromised_use


def checks_made(checked: CheckedBundle) -> dict[Check, str]:
    bundle, replay, log = checked.bundle, checked.replay, checked.checkpoint
    seen, signed = checked.tally.events, checked.tally.commands
    approvals = seen["voted"] + seen["approved"] + seen["approved_by_policy"]
    proposals = seen["granted"] + seen["created"] + seen["revised"] + seen["requested"]
    actions, quotes = seen["requested"], replay.quotes
    by_passkey = sum(signed[each] for each in _passkeys(checked))
    logged = f"every event is in the log of {log.size:,} entries" if log else "no proofs given"
    made = {
        Check.SIGNATURES: f"{signed.total()} commands, each by an enrolled key that could sign then"
        + f"; {by_passkey} by a passkey that verified its user" * bool(by_passkey),
        Check.ENROLMENTS: f"{len(replay.identities)} identities, each back to the first admin",
        Check.NARROWING: f"{proposals} grants, packets and actions, each within its parent",
        Check.APPROVALS: f"{approvals}, each as the policy then in force demands",
        Check.TRANSITIONS: f"{seen.total()} events, each as the rules give it",
        Check.BUDGETS: f"no link's children and actions ({actions} here) come to more than it had",
        Check.DEVICES: f"{quotes} quotes; one holds wherever the policy demanded it",
        Check.SEAL: "by the trusted service, over everything here",
        Check.RECEIPTS: f"{len(checked.receipts)}, each as the events have it",
        Check.LOG: logged,
        Check.ATTACHMENTS: f"{len(bundle.attachments)}, each as it was signed",
        Check.REVOCATIONS: "no key signed after a moment from which it is revoked",
        Check.ACKNOWLEDGEMENTS: f"{checked.acknowledged} given for this record, and all are here",
    }
    if count := len(checked.statements):
        made[Check.STATEMENTS] = f"{count}, of unverified work, each as the events have it"
    return made


def taken_on_trust(checked: CheckedBundle) -> Iterator[str]:
    bundle, replay, tally = checked.bundle, checked.replay, checked.tally
    yield "the service's clock"
    if left_out := checked.left_out:
        yield f"that the attachments left out or erased ({left_out}) matched their digests"
    if tally.events["completed"] or tally.events["failed_inspection"]:
        yield "the service's inspection of each result"
    if tally.has_service_reason:
        yield "the wording of the reasons that the service gave"
    if partial := len(bundle.subject_set - bundle.tree_set):
        signed = "receipts and statements" if checked.statements else "receipts"
        yield f"what lies below {partial} of its subjects, and what their {signed} say of that"
    if any(each.done.count for each in checked.statements.values()):
        yield "that each action was settled as it really ended"
    if any(each.unknown.count or each.below.count for each in checked.statements.values()):
        yield "that nothing was settled or spent since the export; a new one has a new statement"
    if any(each.packet.facts for each in replay.handoffs.values()):
        yield "that no source had reported a change"
    yield "that the links above had budget left beside their other work, and that rates had room"
    if tally.has_veto:
        yield "that the outside policy engine vetoed nothing"
    used = set(tally.commands)
    if by_login := [name for name, it in replay.identities.items() if it.login]:
        yield f"the keys and roles of {listed(by_login, 'and')}, for which only a login vouches"
        yield "that the provider had just confirmed them, and which of their logins had lapsed"
    own = (name for name, it in replay.identities.items() if used & set(it.self_signed))
    if names := [name for name in own if name not in by_login]:
        yield f"the keys of {listed(names, 'and')}, for which only their own earlier keys vouch"
    if used & _passkeys(checked):
        yield "that the page showed what each passkey signed, which its device does not"
    for event in tally.own_rotations:
        if describe_compromised_use(event, replay):
            yield f"that {event.actor}, and no thief, added a key with one that was by then stolen"
    if bundle.refusals:
        yield "the refusals"
    if not checked.checkpoint:
        yield "that its events are in the audit log"
    yield "that no event or policy was left out, which `handoff audit --bundle` checks"


def _passkeys(checked: CheckedBundle) -> set[str]:
    members = checked.replay.identities.values()
    return {key.id for member in members for key in member.keys if key.is_passkey}
