"""The state of one grant, and how events change it."""

from functools import cached_property
from typing import Literal

from ..base.model import Digest, GrantId, Name, Reply, digest_of
from ..base.times import Instant
from ..crypto.keys import KeyId
from ..identity.members import GrantTerms, Link
from ..protocol.events import Event, Granted, Moved, Renewed, ToppedUp
from ..terms.chains import Delegation
from .last_change import Deed


class Grant(Reply):
    """Authority given to an identity outside any handoff."""

    id: GrantId
    digest: Digest
    """The digest of its first terms. Renewals and top-ups only widen, so children stay valid."""
    giver: Name
    principal: Name
    """The person at the top of the chain."""
    terms: GrantTerms
    state: Literal["live", "revoked", "expired"]
    keys: dict[KeyId, Instant]
    """The keys that signed or widened it, and when each last did."""
    last: Deed

    @property
    def link(self) -> Link:
        return Link(id=self.id, digest=self.digest)

    @cached_property
    def delegation(self) -> Delegation:
        terms, live = self.terms, self.state == "live"
        return Delegation.model_construct(
            id=self.id,
            digest=self.digest,
            parent=terms.parent.id if terms.parent else None,
            giver=self.giver,
            holder=terms.holder,
            principal=self.principal,
            owner=terms.holder,
            state=self.state,
            live=live,
            due=terms.authority.expires if live else None,
            claim=None,
            keys={**self.keys},
            last=str(self.last),
            authority=terms.authority,
        )


def evolve_grant(grant: Grant | None, event: Event) -> Grant:
    change = Deed.from_event(event)
    match grant, event.fact:
        case None, Granted(terms=terms, principal=principal):
            return Grant(
                id=event.subject,
                digest=digest_of(terms),
                giver=event.actor,
                principal=principal,
                terms=terms,
                state="live",
                keys={event.actor_key: event.at},
                last=change,
            )
        case Grant(), Renewed(expires=expires):
            return _widened(grant, event, expires=expires)
        case Grant(), ToppedUp(budget=budget):
            return _widened(grant, event, budget=budget)
        case Grant(), Moved(type="revoked" | "expired" as state):
            return grant.replace(state=state, last=change)
    raise ValueError(f"{event.fact.type} does not happen to this grant")


def _widened(grant: Grant, event: Event, **changes: object) -> Grant:
    return grant.replace(
        terms=grant.terms.replace(authority=grant.terms.authority.replace(**changes)),
        keys={**grant.keys, str(event.actor_key): event.at},
        last=Deed.from_event(event),
    )
