"""The offline bundle check: replay every signed command through `decide`, and compare.

It proves who signed what, even against a dishonest service. It does *not* prove when (times are
the service's), or that the service left nothing out: that takes `audit`.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, reduce
from itertools import islice, zip_longest

from ..authority.refusals import Code, Refused
from ..base.encoding import from_base64
from ..base.errors import InvalidInput, NotVerified
from ..base.ids import is_handoff, is_under_policy
from ..base.scratch import IN_MEMORY, Scratch
from ..base.text import quoted, visible
from ..base.times import format_time
from ..crypto.envelope import Envelope, PayloadType, unverified, verify_from_service
from ..crypto.merkle import verify_inclusion
from ..identity.members import Member
from ..identity.trust import Trust
from ..policy import Policy
from ..protocol.events import Event
from ..state.handoff import Handoff, evolve
from ..terms.chains import Delegation, Revocations
from .acknowledgement import Acknowledgement
from .bundle import Bundle, Entry, Logged, PartialBundle, Seal
from .checkpoint import Checkpoint, leaf_of, open_checkpoint
from .prefixes import Prefix, complete_bundle
from .receipt import Receipt
from .replay import Replay
from .statement import Statement, require_covers_what_is_shown, require_same_ending
from .tally import Tally, is_own_rotation


class Check(IntEnum):
    """The checks on a bundle. The first seven are made on each entry in turn."""

    SIGNATURES = 1
    ENROLMENTS = 2
    NARROWING = 3
    APPROVALS = 4
    TRANSITIONS = 5
    BUDGETS = 6
    DEVICES = 7
    SEAL = 8
    RECEIPTS = 9
    LOG = 10
    ATTACHMENTS = 11
    REVOCATIONS = 12
    ACKNOWLEDGEMENTS = 13
    STATEMENTS = 14


_BY_CODE: dict[str, Check] = {
    Code.BAD_SIGNATURE: Check.SIGNATURES,
    Code.COMMAND_EXPIRED: Check.SIGNATURES,
    Code.WEAK_KEY: Check.SIGNATURES,
    Code.UNKNOWN_SIGNER: Check.ENROLMENTS,
    Code.UNKNOWN_IDENTITY: Check.ENROLMENTS,
    Code.EXCEEDS_AUTHORITY: Check.NARROWING,
    Code.NO_GRANT: Check.NARROWING,
    Code.EXCEEDS_BUDGET: Check.BUDGETS,
    Code.UNATTESTED: Check.DEVICES,
}
_ENROLMENT_EVENTS = ("enrolled", "amended", "invited", "rotated", "service_rotated")
_BY_EVENT = dict.fromkeys(_ENROLMENT_EVENTS, Check.ENROLMENTS)
_BY_EVENT |= dict.fromkeys(("voted", "approved", "approved_by_policy"), Check.APPROVALS)


@dataclass(frozen=True)
class CheckedBundle:
    """A bundle that passed its check. Only this module creates one."""

    bundle: Bundle
    replay: Replay
    seal: Seal
    receipts: Mapping[str, Receipt]
    statements: Mapping[str, Statement]
    checkpoint: Checkpoint | None
    left_out: int
    """The number of attachments that its commands name, and that it does not hold."""
    acknowledged: int = 0

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.bundle.entries)

    @property
    def unverified(self) -> list[str]:
        """The subjects that are handoffs with no receipt: they are open, or ended without one."""
        return [it for it in self.bundle.subjects if is_handoff(it) and it not in self.receipts]


@dataclass(frozen=True)
class VerifiedChain:
    """What one link's bundle proves, and all that a guard needs."""

    chain: tuple[Delegation, ...]
    """From the root grant down to the link itself."""
    identities: dict[str, Member]
    revoked: Revocations
    policy: Policy | None


@dataclass(frozen=True)
class Verified(VerifiedChain):
    """What one handoff's bundle proves."""

    handoff: Handoff
    events: tuple[Event, ...]
    receipt: Receipt | None

    def state_at(self, number: int) -> Handoff | None:
        """Return the handoff as it was after that many events."""
        if number == len(self.events):
            return self.handoff
        return reduce(evolve, self.events[:number], None)


def check_record(bundle: Bundle, trust: Trust, scratch: Scratch = IN_MEMORY) -> CheckedBundle:
    """Check that the record is what was signed. Raise `NotVerified` at the first failure."""
    # 1 to 7. Each entry is what the rules give for its signed command, after those before it.
    # They start from the trust file, so no key in the bundle vouches for itself.
    replay = Replay(trust, bundle.tree_set, scratch)
    _check_entries(replay, bundle.entries, 0)
    return _check_replayed(bundle, replay)


def check_partial(
    sent: PartialBundle, trust: Trust, known: Mapping[str, Prefix]
) -> tuple[CheckedBundle, Prefix | None]:
    """Run `check_record`, resuming after a prefix that an earlier call returned for this `trust`.

    Also returns the prefix to keep: all that comes before the handoff's own first event, since
    other handoffs share it. For a grant that is the whole record.
    """
    bundle, prefix = complete_bundle(sent, known)
    entries, own = bundle.entries, set(filter(is_handoff, bundle.subjects))
    replay = prefix.replay.copy() if prefix else Replay(trust, trees=frozenset())
    done = len(prefix.entries) if prefix else 0
    shared = next((n for n, it in enumerate(entries) if it.events[0].subject in own), len(entries))
    if shared > done:
        _check_entries(replay, entries[:shared], done)
        prefix, done = Prefix(entries[:shared], replay.copy()), shared
    _check_entries(replay, entries, done)
    return _check_replayed(bundle, replay), prefix


def _check_entries(replay: Replay, entries: Iterable[Entry], done: int) -> None:
    for number, entry in enumerate(islice(entries, done, None), start=done + 1):
        check_entry(replay, entry, number)


def _check_replayed(bundle: Bundle, replay: Replay) -> CheckedBundle:
    # 8. Nothing was dropped, added or moved since the service's current key sealed it.
    with _checking(Check.SEAL):
        keys = [replay.service_keys().key]
        seal = verify_from_service(bundle.seal, PayloadType.SEAL, Seal, keys, replay.trust.tenant)
        if not (bundle.subjects and all(map(replay.delegation_chain, bundle.subjects))):
            raise NotVerified("the bundle is empty: it holds no event of what it is for")
        if seal.contents != bundle.digest or not bundle.tree_set <= bundle.subject_set:
            raise NotVerified("this is not what was sealed: something is missing, added or moved")

    # 9. Each receipt says what the events say.
    receipts = replay.scratch.mapping()
    for name in sorted({*bundle.receipts, *bundle.subject_set.intersection(replay.receipts)}):
        with _checking(Check.RECEIPTS, f"the receipt of {name}"):
            receipts[name] = _check_receipt(name, bundle, replay)

    # 10. Each event is in the log, in this order.
    checkpoint = _check_log(bundle.log, bundle.events, replay) if bundle.log else None

    # 11. Each attachment is one that a signed command names.
    held = replay.scratch.mapping()
    for number, attachment in enumerate(bundle.attachments, start=1):
        with _checking(Check.ATTACHMENTS, f"attachment {number}"):
            if attachment.digest not in replay.attached:
                raise NotVerified("no signed command names it")
        held[attachment.digest] = None

    # 14. Each statement says what the events say.
    statements = replay.scratch.mapping()
    for name in sorted(bundle.statements):
        with _checking(Check.STATEMENTS, f"the statement of {name}"):
            statements[name] = _check_statement(name, bundle, replay, checkpoint)
    left_out = len(replay.attached) - len(held)
    return CheckedBundle(bundle, replay, seal, receipts, statements, checkpoint, left_out)


def check_export(
    bundle: Bundle,
    trust: Trust,
    acknowledgements: Iterable[Envelope] = (),
    scratch: Scratch = IN_MEMORY,
) -> CheckedBundle:
    """Run `check_record`, and then the checks that only an auditor needs."""
    checked = check_record(bundle, trust, scratch)

    # 12. No key signed after the moment from which it has since been revoked.
    if any(each.disowned for each in checked.replay.identities.values()):
        _require_none_disowned(bundle.events, checked.replay)

    # 13. It holds all that the service told a party it had accepted. The party's client checked
    # each signature, which may be by a later key than the bundle knows.
    with _checking(Check.ACKNOWLEDGEMENTS):
        return replace(checked, acknowledged=_check_acknowledgements(checked, acknowledgements))


def check_chain(bundle: Bundle, trust: Trust) -> VerifiedChain:
    return as_verified_chain(check_record(bundle, trust))


def check_bundle(bundle: Bundle, trust: Trust) -> Verified:
    return as_verified_handoff(check_record(bundle, trust))


def as_verified_chain(checked: CheckedBundle) -> VerifiedChain:
    replay = checked.replay
    chain = replay.delegation_chain(checked.bundle.subjects[0])
    return VerifiedChain(chain, replay.identities, replay.revoked, replay.policy())


def as_verified_handoff(checked: CheckedBundle) -> Verified:
    name = checked.bundle.subjects[0]
    if (handoff := checked.replay.handoff(name)) is None:
        raise NotVerified("it is a grant's bundle, and holds no handoff")
    own = (event for event in checked.bundle.events if event.subject == name)
    events = tuple(checked.replay.proposals.get(event.hash, event) for event in own)
    chain, receipt = as_verified_chain(checked), checked.receipts.get(name)
    return Verified(**vars(chain), handoff=handoff, events=events, receipt=receipt)


def check_entry(replay: Replay, entry: Entry, number: int) -> None:
    first = entry.events[0]
    usual = _BY_EVENT.get(first.fact.type, Check.TRANSITIONS)
    where = f"entry {number}, {_describe_event(first)}"
    try:
        with _checking(usual, where):
            replay.apply(entry)
    except Refused as error:
        causes = [error.refusal.detail, *(each.message for each in error.refusal.violations[:1])]
        raise _failed(_BY_CODE.get(error.code, usual), where, "; ".join(causes)) from None


def describe_compromised_use(event: Event, replay: Replay) -> str | None:
    signer = replay.identities.get(event.actor or "")
    since = signer.disowned.get(event.actor_key or "") if signer else None
    if since is None or event.at < since:
        return None
    signed, revoked = format_time(event.at), format_time(since)
    return f"{event.actor}'s key signed it at {signed}, and is revoked from {revoked}"


def _require_none_disowned(events: Iterable[Event], replay: Replay) -> None:
    """Reject what a compromised key signed.

    A registry change that it signed taints the work that follows, until another replaces it.
    """
    doubts: dict[tuple[str, str], NotVerified] = {}
    for event in events:
        kind = event.fact.type
        what = ("" if kind == "policy_set" else event.subject, kind)
        # A revocation only stops things, and the rightful holder also recovers by rotating.
        harmless = kind in ("key_revoked", "revoked") or is_own_rotation(event)
        if not harmless and (doubt := describe_compromised_use(event, replay)):
            doubts[what] = _failed(Check.REVOCATIONS, _describe_event(event), doubt)
        elif kind in ("amended", "policy_set", "service_rotated"):  # each replaces the last
            doubts.pop(what, None)
        if doubts and is_under_policy(event.subject):
            raise next(iter(doubts.values()))


def _check_receipt(name: str, bundle: Bundle, replay: Replay) -> Receipt:
    expected, envelope = replay.receipts.get(name), bundle.receipts.get(name)
    if envelope is None:
        raise NotVerified("it is missing")
    keys = [it.key for it in replay.lineage if not expected or it.key.id == expected.signer_key]
    stated = verify_from_service(envelope, PayloadType.RECEIPT, Receipt, keys, replay.trust.tenant)
    if expected is None or stated != expected.replace(below=stated.below):
        raise NotVerified("it does not match the events")
    if name in bundle.tree_set and stated.below != expected.below:
        raise NotVerified("its spend or its children do not match the events below it")
    return stated


def open_statement(envelope: Envelope, replay: Replay) -> Statement:
    """Return the payload, after checking only that the service's current key signed it."""
    keys, tenant = [replay.service_keys().key], replay.trust.tenant
    return verify_from_service(envelope, PayloadType.STATEMENT, Statement, keys, tenant)


def _check_statement(
    name: str, bundle: Bundle, replay: Replay, checkpoint: Checkpoint | None
) -> Statement:
    stated = open_statement(bundle.statements[name], replay)
    if name not in bundle.subject_set:  # only a subject comes with its actions
        raise NotVerified("the bundle is not that handoff's record")
    if checkpoint and stated.log_size != checkpoint.size:
        raise NotVerified("it is for another size of the log than the bundle's checkpoint")
    expected = require_same_ending(stated, name, replay)
    if (stated.done, stated.unknown) != (expected.done, expected.unknown):
        raise NotVerified("its actions do not match the events")
    if stated.model_use != expected.model_use:
        raise NotVerified("its model use does not match the events")
    if name not in bundle.tree_set:
        require_covers_what_is_shown(stated, replay.handoffs[name], replay)
    elif stated.below != expected.below:
        raise NotVerified("its spend or its children do not match the events below it")
    return stated


def _check_log(log: Logged, events: Iterable[Event], replay: Replay) -> Checkpoint:
    with _checking(Check.LOG, "the checkpoint"):
        checkpoint = open_checkpoint(log.checkpoint, replay.trust.origin, replay.lineage[-1:])
    last = -1
    for event, it in zip_longest(events, log.inclusions):
        if event is None or it is None or it.index <= last:
            wanted = "it needs one proof for each event, in the order of the log"
            raise _failed(Check.LOG, "the checkpoint", wanted)
        last = it.index
        with _checking(Check.LOG, _describe_event(event)):
            proof = list(map(from_base64, it.proof))
            verify_inclusion(leaf_of(event.hash), it.index, checkpoint.size, proof, checkpoint.root)
    return checkpoint


def _check_acknowledgements(checked: CheckedBundle, envelopes: Iterable[Envelope]) -> int:
    bundle, replay, count = checked.bundle, checked.replay, 0
    places = None
    for envelope in envelopes:
        if places is None:  # only now, since it takes a pass over the entries
            places = replay.scratch.mapping()
            places.update((it.events[-1].hash, n) for n, it in enumerate(bundle.entries))
        acknowledgement = unverified(envelope, PayloadType.ACKNOWLEDGEMENT, Acknowledgement.of)
        for each in acknowledgement.commands:
            if not (replay.head(each.subject) or bundle.covers(each.subject, each.under)):
                continue
            entry = bundle.entries[places[each.head]] if each.head in places else None
            if not (entry and each.matches_entry(acknowledgement.signer, entry)):
                raise NotVerified(
                    f"it lacks {each}, which an acknowledgement to {acknowledgement.signer} has."
                    f" If that came after {format_time(checked.seal.at)}, export it again"
                )
            count += 1
    return count


def _describe_event(event: Event) -> str:
    return f"{event.fact.type} in {quoted(event.subject)}"


def _failed(check: Check, where: str, cause: object) -> NotVerified:
    at = f" at {where}" if where else ""
    return NotVerified(visible(f"check {check} ({check.name.lower()}) fails{at}: {cause}"))


@contextmanager
def _checking(check: Check, where: str = "") -> Iterator[None]:
    try:
        yield
    except (InvalidInput, NotVerified) as error:
        raise _failed(check, where, error) from None
