"""Chains of grants and handoffs, and whether the authority at the end of one is still live."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise

from ..authority import Authority
from ..authority.refusals import Code, Refused, refuse
from ..base.ids import identity_subject
from ..base.model import Digest, LinkId, Name, Receiver, Reply, Text
from ..base.times import Instant, format_time
from ..crypto.keys import KeyId
from ..identity.members import Link
from .contract import InheritedTerms, Mode, Until

_STOP = "Stop this work. Only a new handoff or grant can allow it again."
_NOT_YET = "Its authority is live only once its receiver has claimed, accepted and started it."
_BEFORE_THE_START = ("created", "approved", "offered", "claimed", "accepted")


class Revocation(Reply):
    cause: str
    """Who revoked it, and why."""
    since: Instant | None = None
    """Signatures that the key made before this time stay valid."""


Revocations = Mapping[str, Revocation]
"""Revocations by an identity's subject or by a key's id."""


class LinkState(Reply):
    """The state that grants and handoffs share. Links below one depend only on this."""

    id: LinkId
    digest: Digest
    parent: LinkId | None
    giver: Name
    """Who delegated the authority. For a handoff, this is the sender."""
    holder: Receiver
    principal: Name
    owner: Name
    mode: Mode | None = None
    """None for a grant."""
    until: Until | None = None
    state: str
    live: bool
    due: Instant | None
    """The deadline, or None once the link is final."""
    claim: Digest | None
    claimers: tuple[Name, ...] = ()
    """Everyone who has ever claimed it."""
    under: Digest | None = None
    """The claim by which its giver held the parent."""
    keys: dict[KeyId, Instant | None]
    """When each key last signed or approved the terms. The claiming key counts as still in use."""
    last: str

    @property
    def link(self) -> Link:
        return Link(id=self.id, digest=self.digest)

    @property
    def is_open(self) -> bool:
        return self.due is not None

    @property
    def depends_on(self) -> dict[str, datetime | None]:
        """Identities and keys whose revocation halts it, unless dated after the time given here."""
        return dict.fromkeys(map(identity_subject, (self.holder, self.principal))) | self.keys


class Delegation(LinkState):
    """A link with the terms that its children and its actions are checked against."""

    authority: Authority
    inherited_terms: InheritedTerms | None = None
    reason: Text | None = None

    @property
    def summary(self) -> LinkState:
        fields = {name: getattr(self, name) for name in LinkState.model_fields}
        return LinkState.model_construct(**fields)


def halt_reason(
    chain: Sequence[LinkState], revoked: Revocations, now: datetime, below: LinkState | None = None
) -> Refused | None:
    """Return why nothing new may be done at the end of `chain`: the cause nearest to its root.

    `below` is a direct child of the last link. It need not be live, but its parent's claim, its
    identities and its keys must still be valid.
    """
    for above, link in pairwise((None, *chain, below)):
        if link is None:
            break
        if above and link.under != above.claim:
            return refuse(Code.NOT_LIVE, f"{above.id} has been claimed anew", _STOP)
        if link is not below and (ended := _ending(link, now)):
            return ended
        if withdrawn := revocation_refusal(link.depends_on, revoked):
            return withdrawn
    return None


def revocation_refusal(
    dependencies: Mapping[str, datetime | None], revoked: Revocations
) -> Refused | None:
    for dependency, signed_at in dependencies.items():
        if (it := revoked.get(dependency)) and not (
            it.since and signed_at and signed_at < it.since
        ):
            return refuse(Code.REVOKED, it.cause, _STOP)
    return None


def require_live(
    chain: Sequence[LinkState], revoked: Revocations, now: datetime, below: LinkState | None = None
) -> None:
    if halted := halt_reason(chain, revoked, now, below):
        raise halted


def _ending(link: LinkState, now: datetime) -> Refused | None:
    if not link.live:
        code = Code.REVOKED if link.state == "revoked" else Code.NOT_LIVE
        advice = _NOT_YET if link.state in _BEFORE_THE_START else _STOP
        return refuse(code, f"{link.id} is {link.state}; {link.last}", advice)
    if link.due and now >= link.due:
        return refuse(Code.NOT_LIVE, f"{link.id} ran out at {format_time(link.due)}", _STOP)
    return None


def pause_refusal(link: LinkState) -> Refused | None:
    """Return why nothing new may be done under the link itself. What is below it goes on."""
    if link.state != "paused":
        return None
    return refuse(Code.NOT_LIVE, f"{link.id} is paused", f"{link.holder} must resume it first.")


def require_not_paused(link: LinkState) -> None:
    if refusal := pause_refusal(link):
        raise refusal


def is_holder_or_principal(name: str, chain: Sequence[LinkState]) -> bool:
    """Return whether `name` is the holder or the principal of a link in `chain`."""
    return any(name in (link.holder, link.principal) for link in chain)


def require_claim(link: LinkState, claim: str | None) -> None:
    """Check that the command names the current claim, which fences out earlier holders."""
    if claim != link.claim:
        raise refuse(
            Code.STALE_CLAIM,
            f"the command names another claim than {link.id} has",
            "Only the process that holds the present claim may act under it.",
            expected=link.claim or "none",
            got=claim or "none",
        )
