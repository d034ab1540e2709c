"""Rules for issuing, renewing, topping up and revoking grants, and for narrowing a parent."""

from collections.abc import Callable, Mapping
from datetime import datetime

from ..authority import Authority, Budget, compare
from ..authority.refusals import Code, not_found, refuse
from ..base import versions
from ..base.errors import InvalidInput
from ..base.money import Money
from ..base.times import format_time
from ..identity.members import GrantTerms, Kind, Link, Member
from ..policy import PolicyInput, evaluate, require_policy_allows
from ..protocol import commands, events
from ..protocol.events import EventPayload, moved
from ..state.grant import Grant
from ..terms.budgets import MONEY, Balance, amounts_of, difference, require_budget
from ..terms.chains import Delegation, halt_reason, is_holder_or_principal, require_live
from .decision_context import ChainContext, GrantContext, SystemContext
from .registry import require_admin, require_member


def decide_grant_command(
    command: commands.IssueGrant | commands.GrantCommand,
    signer: Member,
    ctx: GrantContext,
    now: datetime,
) -> EventPayload:
    if isinstance(command, commands.IssueGrant):
        terms = command.terms
        principal = _principal_of(terms, signer, ctx, now)
        policy = _require_no_approval_needed(terms, signer, ctx)
        return events.Granted(type="granted", terms=terms, principal=principal, policy=policy)
    grant = ctx.grant
    if grant is None or not (
        signer.is_admin or is_holder_or_principal(signer.name, (*ctx.chain, grant.delegation))
    ):
        raise not_found(command.grant)
    match command:
        case commands.Renew(expires=expires):
            if expires <= grant.terms.authority.expires:
                detail = f"it holds until {format_time(grant.terms.authority.expires)} already"
                raise refuse(Code.NOT_ALLOWED, detail, "Give a later time; or revoke it.")
            policy = _require_may_widen(grant, signer, ctx, now, expires=expires)
            return events.Renewed(type="renewed", expires=expires, policy=policy)
        case commands.TopUp(budget=more):
            budget = _topped_up(grant.terms.authority, more)
            policy = _require_may_widen(grant, signer, ctx, now, budget=budget)
            return events.ToppedUp(type="topped_up", budget=budget, policy=policy)
        case commands.RevokeGrant(reason=reason):
            above = signer.name == grant.principal or is_holder_or_principal(signer.name, ctx.chain)
            if not (signer.is_admin or above):
                detail = "only an admin, or someone above a grant, may revoke it"
                raise refuse(Code.NOT_ALLOWED, detail, f"Ask {grant.giver}.")
            if grant.state != "live":
                raise refuse(Code.WRONG_STATE, f"it has ended; {grant.last}", "Leave it so.")
            return moved("revoked", reason)
    raise ValueError(f"{command.verb} is not a command for a grant")


def grant_system_transition(
    grant: Grant, ctx: SystemContext, now: datetime
) -> tuple[EventPayload, ...]:
    """Return what happens to a grant without a command."""
    if grant.state != "live":
        return ()
    if now >= grant.terms.authority.expires:
        return (moved("expired"),)
    return revoke_if_chain_halted(grant.delegation, ctx, now)


def revoke_if_chain_halted(
    link: Delegation, ctx: ChainContext, now: datetime
) -> tuple[EventPayload, ...]:
    """Revoke a link once its parent has ended, or an identity or key it depends on is revoked."""
    cause = halt_reason(ctx.chain, ctx.revoked, now, link)
    return (moved("revoked", cause.refusal.detail),) if cause else ()


def require_held_parent(link: Link, holder: str, signer: str, ctx: ChainContext) -> Delegation:
    """Return the parent `link`, if `holder` holds it and `signer` is its holder or principal."""
    parent = ctx.parent
    if (
        parent is None
        or parent.link != link
        or parent.holder != holder
        or signer not in (holder, parent.principal)
    ):
        # One refusal for all four cases, so that nobody learns about another's link.
        raise refuse(
            Code.NO_GRANT,
            f"{holder} holds no {link.id} with that digest which {signer} may use",
            "Sign as its holder or principal; `handoff grants` lists your grants.",
        )
    return parent


def require_within_parent(
    parent: Delegation,
    asked: Authority,
    had: Authority | None,
    asker: str,
    what: str,
    load_balances: Callable[[], Mapping[str, Balance]],
    rules: int = versions.CURRENT,
) -> None:
    """Check that `asked` fits the parent's authority and budget. A child keeps what it `had`."""
    if violations := compare(parent.authority, asked, parent.holder, asker, rules):
        wider = "grant" if parent.mode is None else "handoff"
        raise refuse(
            Code.EXCEEDS_AUTHORITY,
            f"the {what} asks for more than {parent.holder} holds",
            f"Narrow the authority, or ask {parent.giver} for a wider {wider}.",
            violations=violations,
        )
    more = difference(amounts_of(asked.budget), amounts_of(had.budget if had else None))
    require_budget(parent, load_balances(), more)


def require_future(moment: datetime, now: datetime, what: str) -> None:
    if moment <= now:
        raise refuse(
            Code.DEADLINE_PASSED,
            f"{what} is {format_time(moment)}, which has passed",
            "Give it a later time, under a grant that has not expired.",
        )


def _principal_of(terms: GrantTerms, signer: Member, ctx: GrantContext, now: datetime) -> str:
    holder = require_member(terms.holder, "holder", ctx)
    ctx.require_effective_limits(terms.authority)
    require_future(terms.authority.expires, now, "the grant's expiry")
    if terms.parent is None:
        require_admin(signer, "sign a root grant")
        # A chain's principal is always a person: if an agent holds the root, the admin who signed.
        return holder.name if holder.kind is Kind.PERSON else signer.name
    parent = require_held_parent(terms.parent, signer.name, signer.name, ctx)
    ctx.require_live(now)
    require_within_parent(
        parent, terms.authority, None, terms.holder, "grant", lambda: ctx.balances, ctx.rules
    )
    return parent.principal


def _require_may_widen(
    grant: Grant, signer: Member, ctx: GrantContext, now: datetime, **changes: object
) -> int | None:
    """Check that the signer could have issued the wider grant in the first place."""
    parent, had = ctx.parent, grant.terms.authority
    if parent is None:
        require_admin(signer, "renew or top up a root grant")
    elif signer.name not in (parent.holder, parent.principal):
        detail = "only its giver or its principal may renew or top up a grant"
        raise refuse(Code.NOT_ALLOWED, detail, f"Ask {grant.giver}.")
    require_live((*ctx.chain, grant.delegation), ctx.revoked, now)
    wider = grant.terms.replace(authority=had.replace(**changes))
    if parent:
        require_within_parent(
            parent, wider.authority, had, wider.holder, "grant", lambda: ctx.balances, ctx.rules
        )
    return _require_no_approval_needed(wider, signer, ctx)


def _require_no_approval_needed(terms: GrantTerms, signer: Member, ctx: GrantContext) -> int | None:
    """Check that an equivalent handoff would need no approval, since nobody approves a grant.

    This applies only to agents. Returns the version of the policy that was evaluated.
    """
    if signer.kind is Kind.PERSON:
        return None
    policy = ctx.current_policy
    request = PolicyInput.handoff(signer.name, terms.holder, None, "delegation", terms.authority)
    ruling = evaluate(policy, request.received_by(ctx.member(terms.holder)), ctx.rules)
    require_policy_allows(policy, ruling, signer.name, {})
    if ruling.needs and (ruling.rules or ctx.rules >= versions.GRANTS_NEED_AN_ALLOW_RULE):
        raise refuse(
            Code.DENIED,
            f"{ruling.source} has a person approve such a handoff, and a grant would bypass that",
            "Create a handoff, ask a person to give the grant, or have the policy allow it.",
        )
    if ruling.rates or ruling.attest or "handoffs" in policy.veto:
        raise refuse(
            Code.DENIED,
            f"policy {policy.version} restricts such a handoff, and a grant would bypass that",
            "Create a handoff, or ask a person to give the grant.",
        )
    return policy.version


def _topped_up(had: Authority, more: Budget) -> Budget:
    totals, added = amounts_of(had.budget), amounts_of(more)
    if not any(added.values()):
        raise InvalidInput("the top-up adds nothing")
    if unknown := sorted(added.keys() - totals.keys()):
        detail = f"the grant's budget has no {unknown[0]}"
        raise refuse(Code.NOT_ALLOWED, detail, "To change what is counted, give a new grant.")
    if more.money and had.money and more.money.currency != had.money.currency:
        detail = f"the grant's money is in {had.money.currency}, and nothing is converted"
        raise refuse(Code.NOT_ALLOWED, detail, f"Top it up in {had.money.currency}.")
    sums: dict[str, object] = {name: total + added.get(name, 0) for name, total in totals.items()}
    if had.money:
        sums[MONEY] = Money(totals[MONEY] + added.get(MONEY, 0), had.money.currency)
    return Budget.of(sums)
