"""Sign in through an OpenID Connect provider. A login gives roles and a session, but no key."""

import secrets
from collections.abc import Set
from datetime import timedelta
from enum import Enum, auto
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection

from ...api.responses import problem
from ...client._transport.signer import Signer, now
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import to_base64url
from ...core.base.ids import BY_LOGIN, LOGIN
from ...core.crypto.keys import ED25519, PrivateKey
from ...core.identity.members import Kind, Member
from ...core.policy import Gives, Login
from ...core.protocol.batch import Batch, parse_request
from ...core.protocol.batch import Request as Commands
from ...ledger.auth import expiring_tokens, invitations, logins
from ...ledger.db.locks import lock_tenant
from ...ledger.lookups import SqlRecords
from ...ledger.write.commit import commit_directly
from ..rendering import render
from ..site import Site, SiteDep
from .oidc import Attempt, OidcUser, Provider, login_refused_error
from .sessions import cookie, end_session, open_session, set_cookie
from .sign_in import rate_limit, safe_next_path

router = APIRouter(prefix="/sign-in", dependencies=[Depends(rate_limit)])

_ATTEMPT = expiring_tokens.Kind.LOGIN_ATTEMPT
_TIMEOUT = timedelta(minutes=10)  # to sign in at the provider, and again to create a key


class _Denied(Enum):
    NO_GROUP = auto()
    OLD_AUTHENTICATION = auto()


@router.get("/provider")
async def start_login(
    request: Request, site: SiteDep, next_path: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    try:
        return await _redirect_to_provider(site, safe_next_path(next_path))
    except Refused as error:
        return _refusal_page(request, error, safe_next_path(next_path))


@router.get("/callback")
async def finish_login(
    request: Request, site: SiteDep, state: str = "", code: str = "", error: str = ""
) -> Response:
    secret = cookie(request, site, _attempt_cookie(state))
    stored = await site.service.ledger.write(expiring_tokens.consume, _ATTEMPT, secret)
    attempt = Attempt.model_validate_json(stored) if stored else None
    if attempt is None or attempt.state != state:
        detail = "that sign-in is used or too old, or began in another browser"
        return _refusal_page(request, refuse(Code.NOT_ALLOWED, detail, "Try again."), "/")
    try:
        if error or not code:
            raise login_refused_error(error or "nothing")
        response = await _finish(request, site, attempt, code)
    except Refused as refused:
        response = _refusal_page(request, refused, attempt.then)
    set_cookie(site, response, "", timedelta(), _attempt_cookie(state))
    return response


@router.get("/confirmed")
async def confirmed(request: Request) -> Response:
    """Show the last page of a confirmation pop-up, which closes itself."""
    return render(request, "confirmed.html")


async def _redirect_to_provider(
    site: Site, next_path: str, reauthenticate: bool = False
) -> Response:
    state, nonce, verifier, secret = (secrets.token_urlsafe(32) for _ in range(4))
    attempt = Attempt(
        state=state, nonce=nonce, verifier=verifier, then=next_path, reauthenticate=reauthenticate
    )
    url = await _provider(site).authorization_url(attempt, _callback_url(site))
    response, until = RedirectResponse(url, 303), now() + _TIMEOUT
    await site.service.ledger.write(expiring_tokens.issue, _ATTEMPT, secret, until, attempt.text())
    set_cookie(site, response, secret, _TIMEOUT, _attempt_cookie(state))
    return response


def _attempt_cookie(state: str) -> str:
    """Name a cookie for each attempt, since several tabs may need a confirmation at once."""
    return f"login-{state[:6]}"


async def _finish(request: Request, site: Site, attempt: Attempt, code: str) -> Response:
    user = await _provider(site).authenticate(attempt, code, _callback_url(site))
    match await site.service.ledger.write(_admit, site, user, attempt.reauthenticate):
        case _Denied.OLD_AUTHENTICATION if not attempt.reauthenticate:
            return await _redirect_to_provider(site, attempt.then, reauthenticate=True)
        case _Denied.OLD_AUTHENTICATION:
            detail = (
                "after a sign-out or a lost key the provider must authenticate you again,"
                " and the `auth_time` of its token does not say that it did"
            )
            raise refuse(Code.NOT_ALLOWED, detail, "Try again, or tell an admin.")
        case PrivateKey() as link_key:  # the sign-in page has them create a key
            query = urlencode({"next": attempt.then})
            return RedirectResponse(f"/sign-in?{query}#{to_base64url(link_key.seeds)}", 303)
        case Member() as member:
            response, key = RedirectResponse(attempt.then, 303), _browser_key(request, site, member)
            await open_session(site, response, site.tenant, member.name, key)
            await end_session(site, request)  # the session that this one replaces
            return response
    detail = "you are in none of the groups that may sign in here"
    raise refuse(Code.NOT_ALLOWED, detail, "Ask an admin.")


def _admit(
    db: Connection, site: Site, user: OidcUser, reauthenticated: bool = False
) -> Member | PrivateKey | _Denied:
    """Return the member, a new one's invitation key, or a denial, which must be committed too."""
    lock_tenant(db, tenant := site.tenant)
    stored, member = SqlRecords(db, tenant), logins.find_member(db, tenant, user.login)
    rules, signer = _rules(stored), Signer(tenant, LOGIN, site.service.signer(db, tenant).key)
    if member and member.revoked:
        raise refuse(Code.REVOKED, f"the identity {member.name} is revoked", "Ask an admin.")
    gives = rules.gives(user.groups)
    if member and (changes := _changes(member, gives or Gives())):
        (decision,) = commit_directly(db, _signed(signer, "amend", identity=member.name, **changes))
        if decision.outcome.refusal:
            raise Refused(decision.outcome.refusal)
    if gives is None:
        logins.end(db, tenant, user.login)
        return _Denied.NO_GROUP
    after = logins.must_authenticate_after(db, tenant, member) if member else None
    # `auth_time` is rounded down to a second. Allow for that only after a forced authentication.
    if after and not user.authenticated_after(after, leeway=1 if reauthenticated else 0):
        return _Denied.OLD_AUTHENTICATION
    logins.begin(db, tenant, user.login, rules, now())
    if member:  # a login adds no second key, so a stolen password still approves nothing
        return member
    link_key, new = PrivateKey.generate(ED25519), {"kind": Kind.PERSON, "login": user.login}
    named = {"identity": _unused_name(stored, user), "newcomer": new | gives.plain()}
    invite = _signed(signer, "invite", life=_TIMEOUT, public_key=link_key.public, **named)
    invitations.save(db, invite)
    return link_key


def _changes(member: Member, gives: Gives) -> dict[str, list[str]]:
    changes: dict[str, Set[str]] = {
        "add_roles": {*gives.roles} - {*member.roles},
        "drop_roles": {*member.roles} - {*gives.roles},
        "add_groups": {*gives.groups} - {*member.groups},
        "drop_groups": {*member.groups} - {*gives.groups},
    }
    return {name: sorted(items) for name, items in changes.items() if items}


def _unused_name(stored: SqlRecords, user: OidcUser) -> str:
    usual = user.name + BY_LOGIN
    known = stored.members([user.name, usual])
    # This is probably the same person, who would get a second vote or undo a revocation.
    if (same := known.get(user.name)) and same.kind is Kind.PERSON and not same.login:
        detail = f"an admin has enrolled {same.name} already, and no login takes that over"
        raise refuse(Code.ALREADY_EXISTS, detail, "Sign in with your passkey, or ask an admin.")
    invited = {it.name: it.newcomer for it in invitations.list_open(stored.db, stored.tenant)}
    if (new := invited.get(user.name)) and new.kind is Kind.PERSON:
        detail = f"an admin has invited {user.name}"
        raise refuse(Code.ALREADY_EXISTS, detail, "Use that link, or have them withdraw it.")
    return f"{user.name}-{user.login[-6:]}{BY_LOGIN}" if usual in known else usual


def _browser_key(request: Request, site: Site, member: Member) -> str:
    """Pick the key that this browser used last, or else the newest, preferring a passkey."""
    keys = [member.key(each) for each in member.current_keys]
    if not keys:
        detail = f"you have no key left as {member.name}"
        raise refuse(Code.NOT_ALLOWED, detail, "Ask an admin for an invitation.")
    last = cookie(request, site, "key")
    return max(reversed(keys), key=lambda key: (key.id == last, key.origin == site.origin)).id


def _signed(signer: Signer, verb: str, **fields: Any) -> Batch:
    return parse_request(Commands(commands=(signer.command(verb, **fields),)))


def _rules(stored: SqlRecords) -> Login:
    if (policy := stored.policy()) and policy.login:
        return policy.login
    detail = "nobody may sign in this way until the policy has a `login`"
    raise refuse(Code.NOT_ALLOWED, detail, "Tell an admin.")


def _provider(site: Site) -> Provider:
    if site.provider is None:
        raise refuse(Code.NOT_FOUND, "this service has no provider", "Sign in with your passkey.")
    return site.provider


def _callback_url(site: Site) -> str:
    return f"{site.origin}/sign-in/callback"


def _refusal_page(request: Request, error: Refused, next_path: str) -> Response:
    shown = {"then": next_path, "refusal": error.refusal, "confirming": False}
    return render(request, "sign_in.html", problem(error.refusal).status, **shown)
