"""The API's response models, which the service and the client share."""

from collections import defaultdict
from typing import Generic, TypeVar

from ..authority.refusals import Refusal, is_forgery
from ..base.model import Digest, LinkId, Reply, digest_of
from ..base.times import Instant
from ..crypto.attachments import Attachment
from ..crypto.envelope import Envelope
from ..evidence.bundle import Entry, PartialBundle
from ..evidence.checkpoint import Note, Proof
from ..identity.destinations import DestinationStatus
from ..identity.members import Kind, Member, Newcomer
from ..policy import Approval, Need, VoidVote, candidate_votes
from ..protocol.events import Event
from ..protocol.outcomes import Outcome
from ..state.action import ActionRecord
from ..state.grant import Grant
from ..state.handoff import Handoff
from ..terms.budgets import Balance
from ..terms.reports import Calls
from .waits import Blocker, wait_of

T = TypeVar("T")


class RecordedVotes(Reply):
    needed: tuple[Need, ...]
    approvals: tuple[Approval, ...]
    void_votes: tuple[VoidVote, ...]


class Status(Handoff):
    """The current state of a handoff."""

    waiting_for: str | None
    """Who must do what next, here or in the action or handoff that blocks this one."""
    state_hash: Digest
    """A hash of the whole state, which shows that a refusal changed nothing."""
    cursor: int
    """The position of its last event in the event stream."""
    group: tuple[str, ...] = ()
    """While it waits for approval: the group's current members, whom an approval must name."""
    recorded: RecordedVotes | None = None
    """The votes as of its last event, if a recount gives a different result."""
    blocked_by: Blocker | None = None
    """The wait of the action or handoff below it that holds it up."""

    @classmethod
    def from_handoff(
        cls,
        handoff: Handoff,
        cursor: int,
        group: tuple[str, ...] = (),
        recounted: Handoff | None = None,
        blocked_by: Blocker | None = None,
    ) -> "Status":
        shown = recounted or handoff
        own = wait_of(shown)
        own_wait = own.waiting_for if own else None
        votes = {name: getattr(handoff, name) for name in RecordedVotes.model_fields}
        return cls.model_construct(
            **shown.fields(),
            waiting_for=str(blocked_by) if blocked_by else own_wait,
            blocked_by=blocked_by,
            state_hash=digest_of(handoff),
            cursor=cursor,
            group=group,
            recorded=None if shown == handoff else RecordedVotes(**votes),
        )

    @property
    def wait(self) -> str | None:
        return self.waiting_for

    @property
    def handoff(self) -> Handoff:
        """The state before the recount. A recount never adds votes, so added ones stay visible."""
        fields, recorded = self.fields(), self.recorded
        given = candidate_votes(recorded.approvals, recorded.void_votes) if recorded else []
        if recorded and all(each in given for each in self.approvals):
            fields |= recorded.fields()
        return Handoff.model_construct(**fields)


class GrantStatus(Grant):
    budget: dict[str, Balance]


class Branch(Reply):
    """A summary of one link in a tree."""

    id: LinkId
    parent: LinkId | None
    giver: str
    holder: str
    owner: str
    mode: str | None
    state: str
    due: Instant | None
    budget: dict[str, Balance]
    goal: str | None
    """Set only for a handoff that the reader may see in full, or that is higher in the chain."""


class Tree(Reply):
    above: tuple[Branch, ...]
    """From the root grant down to the link that was asked about."""
    below: tuple[Branch, ...]
    """Each comes after its parent."""
    more: bool
    """Whether some were left out: the deepest, and among those the oldest."""

    def children(self) -> dict[str | None, list[Branch]]:
        """Return each link's children by its id, oldest first. The root grant is under None."""
        children: dict[str | None, list[Branch]] = defaultdict(list)
        for branch in (*self.above, *reversed(self.below)):
            children[branch.parent].append(branch)
        return children


class ChainStatus(Reply):
    """The status of a delegation chain, which a guard watches for revocation."""

    as_of: Instant
    halt: Refusal | None
    """Why no new action is allowed, if the chain has stopped."""
    pause: Refusal | None = None
    """Why no action is allowed for now, if the chain is paused."""
    state: str
    claim: Digest | None = None
    due: Instant | None
    policy: Digest


class Update(Reply):
    index: int
    """The item's position in the `Watchlist`."""
    done: bool
    """Whether this is its last update: its wait is over, its chain has halted, or it is refused."""
    status: ChainStatus | None = None
    refusal: Refusal | None = None


class Updates(Reply):
    as_of: Instant
    items: tuple[Update, ...]


class Balances(Reply):
    budget: dict[str, Balance]


class Salts(Reply):
    """The HMAC keys of a guard's calls. They are in no event, command or export."""

    link: str | None
    """The salt shared by all who act under the link. None once the link is erased."""
    signer: str
    """The reader's own salt, for calls with an idempotency key. It is kept permanently."""
    has_v1_actions: bool = False
    """Whether the reader took actions under the unsalted keys of release 1."""


class DeliveryStatus(Reply):
    delivered: bool
    """Whether its handoff has since paused, or a guard of the reader closed with it delivered."""


class ActionAttachments(Reply):
    arguments: Attachment
    result: Attachment | None


class CallReport(Calls):
    guard: str
    at: Instant


class Page(Reply, Generic[T]):
    items: tuple[T, ...]
    next: int | None
    """Send it as `page` to get the items that follow."""
    cursor: int
    """The end of the event stream when the page was read. Follow from here to miss nothing."""


class Streamed(Reply):
    cursor: int | None
    """Its position in the audit log, from 1. In a list, it may not have one yet."""
    hash: Digest
    event: Event


class Attachments(Reply):
    """A handoff's attachments. Each is null until it exists and the reader may see it."""

    context: Attachment | None
    output: Attachment | None
    evidence: tuple[Attachment, ...]
    notes: Attachment | None = None
    withheld: bool = False
    """Whether they are hidden because the reader is a group member who does not hold the claim."""


class HandoffRecord(Reply):
    """Everything that a party reads before it accepts a handoff or its result."""

    bundle: PartialBundle
    attachments: Attachments
    actions: tuple[ActionRecord, ...] = ()
    """The last 200 actions, newest first, once there is an `output`."""


class Messages(Reply):
    """The user's later messages, oldest first, with the record that has their signed digests."""

    bundle: PartialBundle
    messages: tuple[Attachment, ...]


class LoggedRefusal(Reply):
    number: int
    """Counts every refusal for the handoff, so a gap shows how many were dropped."""
    at: Instant
    signer: str
    authentic: bool
    """If false, `signer` is only what the command claimed."""
    outcome: Outcome
    version: int | None
    state_hash: Digest | None

    @property
    def is_forgery(self) -> bool:
        return is_forgery(self.outcome.refusal)


class LogHead(Reply):
    checkpoint: Note
    rotations: tuple[Entry, ...] = ()
    """The key rotations that lead from the trust file to the keys that signed the checkpoint."""


class Consistency(Reply):
    proof: Proof


class LogEntries(Reply):
    entries: tuple[Entry, ...]
    next: int | None
    """Send it as `after` to get those that follow."""


class Remaining(Reply):
    """Data that an erasure has not removed yet."""

    where: str
    """`below`, `waiting_actions`, `live_grant`, `sqlite`, `postgresql`, `temporal` or
    `parent_workflow`."""
    detail: str
    """What stays there, and what removes it."""
    until: Instant | None = None
    """When it is removed automatically, if that is known."""
    ids: tuple[str, ...] = ()
    """The first 100 handoffs, grants, actions or workflows that it concerns."""


class Outcomes(Reply):
    outcomes: tuple[Outcome, ...]
    acknowledgement: Envelope | None = None
    # With a read token, one of these four has the new state of the last command's subject.
    handoff: Status | None = None
    action: ActionRecord | None = None
    grant: GrantStatus | None = None
    identity: Member | None = None
    remaining: tuple[Remaining, ...] = ()
    """After an `erase`: the data that is not removed yet."""


class Problem(Refusal):
    """A refusal as RFC 9457 problem details."""

    type: str
    title: str
    status: int
    outcomes: tuple[Outcome, ...] = ()
    """For a write: each command's outcome, since those before the refused one were applied."""
    acknowledgement: Envelope | None = None


class Token(Reply):
    token: str
    valid_until: Instant


class Invitation(Reply):
    page: str
    """A sign-in link is this, `#`, and the seed of the invitation's key in base64url."""
    valid_until: Instant


class Invitee(Reply):
    name: str
    kind: Kind


class OpenInvitation(Reply):
    name: str
    by: str
    valid_until: Instant
    newcomer: Newcomer | None
    replacing: bool

    @property
    def effect(self) -> str:
        if (new := self.newcomer) is None:
            return "replaces every key" if self.replacing else "adds a browser"
        return ", ".join((f"a new {new.kind}", *new.roles, *(f"in {it}" for it in new.groups)))


class OpenInvitations(Reply):
    items: tuple[OpenInvitation, ...]


class Destinations(Reply):
    items: tuple[DestinationStatus, ...]


class WorkflowResult(Reply):
    """The result of a handoff's workflow."""

    handoff: str
    state: str
    receipt: Envelope | None


class Health(Reply):
    status: str
