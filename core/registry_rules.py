"""Who may enrol an identity, give a grant or set the policy, and what a parent allows."""

from datetime import datetime
from difflib import get_close_matches

from .authority import Authority, compare
from .commands import Command, Enrol, IssueGrant, SetPolicy
from .events import Enrolled, Event, Fact, Granted, PolicySet
from .model import digest_of
from .refusals import Code, refuse
from .registry import Grant, GrantTerms, Identity, Kind, Link, Role
from .standing import Standing
from .times import spoken

_SUGGESTED = 20


def registry_fact(command: Command, signer: Identity, standing: Standing, now: datetime) -> Fact:
    match command:
        case Enrol(identity=identity):
            _require_admin(signer, "enrol an identity")
            _require_new(identity, standing)
            return Enrolled(type="enrolled", identity=identity)
        case IssueGrant(terms=terms):
            principal = _principal_of(terms, signer, standing, now)
            return Granted(type="granted", terms=terms, principal=principal)
        case SetPolicy(policy=policy):
            _require_admin(signer, "set the policy")
            if standing.policy is not None:
                raise refuse(Code.ALREADY_EXISTS, "the tenant has its policy", "Leave it as it is.")
            return PolicySet(type="policy_set", policy=policy)
    raise ValueError(f"{command.verb} is not a command of the registry")


def grant_from(event: Event, fact: Granted) -> Grant:
    return Grant(
        id=event.subject,
        digest=digest_of(fact.terms),
        issuer=event.actor,
        principal=fact.principal,
        terms=fact.terms,
    )


def held_parent(link: Link, holder: str, signer: str, standing: Standing) -> Grant:
    """The grant that `link` names, if `holder` holds it and `signer` is it or its principal."""
    parent = standing.parent
    if (
        parent is None
        or parent.link != link
        or parent.terms.holder != holder
        or signer not in (holder, parent.principal)
    ):
        # One answer for all four, so that nobody learns about a grant that is not theirs.
        raise refuse(
            Code.NO_GRANT,
            f"{holder} holds no grant {link.id} with that digest which {signer} may use",
            "Sign as the grant's holder or principal; `handoff grants` lists yours.",
        )
    return parent


def require_within(parent: Grant, authority: Authority, asker: str, what: str) -> None:
    holder = parent.terms.holder
    if violations := compare(parent.terms.authority, authority, holder, asker):
        raise refuse(
            Code.EXCEEDS_AUTHORITY,
            f"the {what} asks for more than {holder} holds",
            f"Narrow the authority, or ask {parent.issuer} for a wider grant.",
            violations=violations,
        )


def require_future(moment: datetime, now: datetime, what: str) -> None:
    if moment <= now:
        raise refuse(
            Code.DEADLINE_PASSED,
            f"{what} is {spoken(moment)}, which has passed",
            "Give it a later time, under a grant that has not expired.",
        )


def require_member(name: str, part: str, standing: Standing, besides: str = "") -> Kind:
    if name in standing.members:
        return standing.members[name]
    others = sorted(standing.members.keys() - {besides})
    likeliest = get_close_matches(name, others, n=_SUGGESTED, cutoff=0)
    raise refuse(
        Code.UNKNOWN_IDENTITY,
        f"there is no identity {name} to be the {part}",
        "Name one that is enrolled; `handoff identity list` shows them all.",
        expected=f"one of {', '.join(likeliest)}" if likeliest else None,
        got=name,
    )


def _principal_of(terms: GrantTerms, signer: Identity, standing: Standing, now: datetime) -> str:
    kind = require_member(terms.holder, "holder", standing)
    require_future(terms.authority.expires, now, "the grant's expiry")
    if terms.parent is None:
        _require_admin(signer, "sign a root grant")
        # A person always answers for a chain: for an agent at its root, the admin who signed.
        return terms.holder if kind is Kind.PERSON else signer.name
    parent = held_parent(terms.parent, signer.name, signer.name, standing)
    require_within(parent, terms.authority, terms.holder, "grant")
    return parent.principal


def _require_admin(signer: Identity, deed: str) -> None:
    if Role.ADMIN not in signer.roles:
        raise refuse(
            Code.NOT_ALLOWED,
            f"only an admin may {deed}, and {signer.name} is not one",
            "Ask an admin.",
        )


def _require_new(identity: Identity, standing: Standing) -> None:
    if identity.name in standing.members:
        raise refuse(
            Code.ALREADY_EXISTS,
            f"{identity.name} is already enrolled",
            "Its keys and roles stay; choose another name.",
        )
    # One key under two names would let a sender approve its own handoff.
    if standing.key_holder:
        raise refuse(
            Code.ALREADY_EXISTS,
            f"that key is already enrolled as {standing.key_holder}",
            "Make a new key for each identity.",
        )
