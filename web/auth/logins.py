"""Sign in through an OpenID Connect provider. A login gives roles and a session, but no key."""

import hmac
import logging
import secrets
from collections.abc import Set
from datetime import timedelta
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection

from ...api.responses import problem
from ...client._transport.signer import Signer, now
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import to_base64url
from ...core.base.ids import BY_LOGIN, LOGIN
from ...core.base.text import quoted
from ...core.crypto.keys import PrivateKey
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
from .claims import UnknownGroups
from .oidc import Attempt, OidcUser, Provider, login_refused_error
from .sessions import (
    cookie,
    cookie_purposes,
    end_session,
    open_session,
    session_since,
    set_cookie,
    signed_in,
)
from .sign_in import safe_next_path

router = APIRouter(prefix="/sign-in")

_log = logging.getLogger(__name__)
_ATTEMPT = expiring_tokens.Kind.LOGIN_ATTEMPT
_TIMEOUT = timedelta(minutes=10)  # to sign in at the provider, and again to create a key
_MAX_ATTEMPTS = 20  # in one browser, which sends the cookie of each with every request
_ATTEMPT_COOKIE = "login-"
_BROWSER = "browser"  # a cookie with a secret that all the sign-ins in one browser share


class _Cookies(NamedTuple):
    session: str = ""
    browser: str = ""


class _Denied(Enum):
    NO_GROUP = auto()
    OLD_AUTHENTICATION = auto()
    NEEDS_KEY = auto()


@router.get("/provider")
async def start_login(
    request: Request,
    site: SiteDep,
    next_path: Annotated[str, Query(alias="next")] = "/",
    switch: bool = False,
) -> Response:
    """With `switch`, the provider asks who the user is, and does not go by its own session."""
    try:
        return await _redirect_to_provider(request, site, safe_next_path(next_path), switch)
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
    request: Request, site: Site, next_path: str, reauthenticate: bool = False
) -> Response:
    state, nonce, verifier, secret = (secrets.token_urlsafe(32) for _ in range(4))
    attempt = Attempt(
        state=state, nonce=nonce, verifier=verifier, then=next_path, reauthenticate=reauthenticate
    )
    url = await _provider(site).authorization_url(attempt, _callback_url(site))
    response, until = RedirectResponse(url, 303), now() + _TIMEOUT
    await site.service.ledger.write(expiring_tokens.issue, _ATTEMPT, secret, until, attempt.text())
    for oldest in cookie_purposes(request, site, _ATTEMPT_COOKIE)[: 1 - _MAX_ATTEMPTS]:
        set_cookie(site, response, "", timedelta(), oldest)
    set_cookie(site, response, secret, _TIMEOUT, _attempt_cookie(state))
    shared = cookie(request, site, _BROWSER) or secrets.token_urlsafe(32)
    set_cookie(site, response, shared, _TIMEOUT, _BROWSER)
    return response


def _attempt_cookie(state: str) -> str:
    """Name a cookie for each attempt, since several tabs may need a confirmation at once."""
    return _ATTEMPT_COOKIE + state[:6]


async def _finish(request: Request, site: Site, attempt: Attempt, code: str) -> Response:
    user = await _provider(site).authenticate(attempt, code, _callback_url(site))
    cookies = _Cookies(cookie(request, site), cookie(request, site, _BROWSER))
    match await site.service.ledger.write(_admit, site, user, cookies, attempt.reauthenticate):
        case UnknownGroups() as unknown:
            told = (user.name, unknown.detail, quoted(", ".join(user.claim_names), 500))
            _log.warning("The login of %s is refused: %s. The claims were %s", *told)
            advice = f"No role of yours has changed. An admin can {unknown.fix}."
            raise refuse(Code.NOT_ALLOWED, unknown.detail, advice)
        case _Denied.NEEDS_KEY:
            query = urlencode({"next": attempt.then, "key": "needed"})
            return RedirectResponse(f"/sign-in?{query}", 303)
        case _Denied.OLD_AUTHENTICATION if not attempt.reauthenticate:
            return await _redirect_to_provider(request, site, attempt.then, reauthenticate=True)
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
            reader = await signed_in(request, site)
            # Keep a session that still works: other tabs may have requests on their way with it.
            if not (reader and reader.identity.login == member.login):
                await open_session(site, response, site.tenant, member.name, key)
                await end_session(site, request)
            return response
    _log.warning("The login of %s is refused: the policy lists none of their groups", user.name)
    detail = "you are in none of the groups that may sign in here"
    raise refuse(Code.NOT_ALLOWED, detail, "Ask an admin.")


def _admit(
    db: Connection, site: Site, user: OidcUser, cookies: _Cookies, reauthenticated: bool = False
) -> Member | PrivateKey | UnknownGroups | _Denied:
    """Return the member, a new one's invitation key, or a denial, which must be committed too."""
    lock_tenant(db, tenant := site.tenant)
    stored, member = SqlRecords(db, tenant), logins.find_member(db, tenant, user.login)
    rules, signer = _rules(stored), Signer(tenant, LOGIN, site.service.signer(db, tenant).key)
    if member and member.revoked:
        raise refuse(Code.REVOKED, f"the identity {member.name} is revoked", "Ask an admin.")
    gives = user.given_by(rules)
    if isinstance(gives, UnknownGroups):
        # The provider may be set up wrongly, so the roles stay. But many providers leave the claim
        # out for someone who has left their last group, so the roles cannot be used.
        logins.suspend(db, tenant, user.login)
        return gives
    if member and (changes := _changes(member, gives or Gives())):
        (decision,) = commit_directly(db, _signed(signer, "amend", identity=member.name, **changes))
        if decision.outcome.refusal:
            raise Refused(decision.outcome.refusal)
    if gives is None:
        logins.end(db, tenant, user.login)
        return _Denied.NO_GROUP
    after = logins.must_authenticate_after(db, tenant, member) if member else None
    # `auth_time` is rounded down to a second. Allow for that only after a forced authentication.
    is_old = after and not user.authenticated_after(after, leeway=1 if reauthenticated else 0)
    if is_old and not _provider(site).is_google:
        return _Denied.OLD_AUTHENTICATION
    logins.begin(db, tenant, user.login, rules, now())
    if member and after and is_old:  # only their key can show that this browser is still theirs
        opened = session_since(db, site, cookies.session, member)
        return member if opened and opened >= after else _Denied.NEEDS_KEY
    if member:  # a login adds no second key, so a stolen password still approves nothing
        return member
    link_key, new = _link_key(db, user, cookies.browser), {"kind": Kind.PERSON, "login": user.login}
    named = {"identity": _unused_name(stored, user), "newcomer": new | gives.plain()}
    invite = _signed(signer, "invite", life=_TIMEOUT, public_key=link_key.public, **named)
    invitations.save(db, invite)
    return link_key


def _link_key(db: Connection, user: OidcUser, browser: str) -> PrivateKey:
    """Give each tab of a browser the same link, since a new one would end that of the first tab.

    Neither the cookie nor the database is enough to work out the key.
    """
    browser = browser or secrets.token_urlsafe(32)
    kind, secret = expiring_tokens.Kind.LINK_SALT, f"{user.login} {browser}"
    salt = expiring_tokens.find(db, kind, secret) or secrets.token_urlsafe(32)
    expiring_tokens.issue(db, kind, secret, now() + _TIMEOUT, salt, holder=user.login)
    return PrivateKey(hmac.digest(salt.encode(), secret.encode(errors="replace"), "sha256"))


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
    shown = {"then": next_path, "refusal": error.refusal, "confirming": False, "needs_key": False}
    return render(request, "sign_in.html", problem(error.refusal).status, **shown)
