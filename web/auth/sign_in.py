"""Sign in with a one-time link, which enrols a key for the browser, and later with that key."""

import hashlib
import re
import secrets
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy import Connection

from ...client._transport.signer import CommandDraft, now
from ...core.authority.refusals import Code, refuse
from ...core.base.encoding import from_base64, to_base64url
from ...core.base.errors import NotVerified
from ...core.base.model import Frozen, Label
from ...core.crypto.keys import KeyId
from ...core.crypto.passkeys import ALGORITHMS
from ...core.identity.members import Member
from ...core.policy import Policy
from ...core.protocol.authentication import require_usable_key
from ...core.protocol.batch import Request as Commands
from ...core.protocol.batch import parse_request
from ...core.protocol.logins import login_expired_error
from ...ledger import lookups
from ...ledger.auth import invitations, logins
from ...ledger.auth.expiring_tokens import Kind, consume, issue
from ...ledger.auth.sign_ins import note_sign_in
from ...ledger.lookups import SqlRecords
from ...ledger.read import Reader
from ..drafting import signing_request, unsigned
from ..forms import FormDep, read_json
from ..rendering import render
from ..request_context import require_own_page
from ..site import Site, SiteDep
from .new_keys import NewKey
from .sessions import (
    close_session,
    cookie,
    needs_only_confirmation,
    open_session,
    set_cookie,
    signed_in,
)

_CHALLENGE_LIFE = timedelta(minutes=5)

router = APIRouter()


class _Link(Frozen):
    invitation: KeyId


class _JoinRequest(_Link):
    key: NewKey


class _ChallengeResponse(Frozen):
    challenge: Label
    handle: str
    signature: str


@router.get("/sign-in")
async def page(
    request: Request,
    site: SiteDep,
    next_path: Annotated[str, Query(alias="next")] = "/",
    key: str = "",
) -> Response:
    shown = {"then": safe_next_path(next_path), "refusal": None, "needs_key": key == "needed"}
    confirming = await needs_only_confirmation(request, site)
    return render(request, "sign_in.html", 200, **shown, confirming=confirming)


@router.post("/sign-in/link")
async def read_link(request: Request, site: SiteDep) -> Response:
    """Return who a link is for, and the options for their passkey. The link stays unused."""
    link, reader = await read_json(request, _Link), await signed_in(request, site)
    if reader and reader.identity.invitations.get(link.invitation) == reader.token.signer_key:
        return JSONResponse({"isSignedIn": True})  # by this link, in another tab

    def load(db: Connection) -> dict[str, Any]:
        invite = invitations.find_invite(db, link.invitation)
        stored, trust = SqlRecords(db, invite.tenant), lookups.trust(db, invite.tenant)
        member, policy = stored.members([invite.identity]).get(invite.identity), stored.policy()
        assert trust
        assert policy
        # Passkeys that are being replaced must not stop the browser from creating a new one.
        remaining = map(member.key, member.current_keys) if member and not invite.replacing else ()
        user = hashlib.sha256(f"{trust.fingerprint} {invite.identity}".encode()).digest()
        who = member or invite.newcomer
        needs_passkey = "passkey" in policy.keys.approvers or (
            bool(who and who.login) and _cannot_reauthenticate(site)
        )
        return {
            "name": invite.identity,
            "user": to_base64url(user),
            "algorithms": ALGORITHMS,
            "passkeys": [key.credential for key in remaining if key.origin == site.origin],
            "mayKeepAKey": not needs_passkey,
            "isReplacing": invite.replacing,
            "isSignedIn": reader is not None
            and not invite.replacing
            and (reader.tenant, reader.identity) == (trust.tenant, member)
            and _has_good_key(reader, policy, cookie(request, site, "key")),
        }

    return JSONResponse(await site.service.ledger.read(load))


@router.post("/sign-in/draft")
async def draft_rotation(request: Request, site: SiteDep) -> Response:
    """Draft the command that replaces the link's key with the browser's."""
    body = await read_json(request, _JoinRequest)
    invite = await site.service.ledger.read(invitations.find_invite, body.invitation)
    key = body.key.public(site.origin, challenge=from_base64(invite.public_key.id, url=True))
    old = invite.public_key
    rotate = CommandDraft("rotate", identity=invite.identity, replaces=old.id, public_key=key)
    return signing_request(unsigned(rotate, invite.tenant, invite.identity, old), old)


@router.post("/sign-in/join")
async def join(request: Request, site: SiteDep) -> Response:
    batch = parse_request(await read_json(request, Commands))
    rotate = await site.service.ledger.write(invitations.accept, batch)
    return await _open_with_key(request, site, rotate.tenant, rotate.identity, rotate.public_key.id)


@router.post("/sign-in/challenge")
async def challenge(site: SiteDep) -> Response:
    secret, until = secrets.token_urlsafe(32), now() + _CHALLENGE_LIFE
    await site.service.ledger.write(issue, Kind.CHALLENGE, secret, until, "open")
    return JSONResponse({"challenge": secret})


@router.post("/sign-in")
async def answer(request: Request, site: SiteDep) -> Response:
    given, ledger = await read_json(request, _ChallengeResponse), site.service.ledger
    if not await ledger.write(consume, Kind.CHALLENGE, given.challenge):
        raise refuse(Code.UNAUTHENTICATED, "that sign-in is used or too old", "Try again.")
    signer = await ledger.read(_verify_response, given, site)
    return await _open_with_key(request, site, *signer)


@router.post("/sign-out")
async def sign_out(request: Request, site: SiteDep, form: FormDep) -> Response:
    if form["viewer"] and (reader := await signed_in(request, site)):
        await require_own_page(site, reader, form["viewer"])
    response = RedirectResponse("/sign-in", 303)
    await close_session(site, request, response)
    return response


def safe_next_path(path: str) -> str:
    return path if re.fullmatch(r"/(?!/)[\w/?=&%+.,:*~@-]{0,4000}", path, re.ASCII) else "/"


async def _open_with_key(
    request: Request, site: Site, tenant: str, name: str, key: str
) -> Response:
    browser, response = request.headers.get("user-agent", ""), JSONResponse({})
    await site.service.ledger.write(note_sign_in, tenant, key, browser, now())
    await open_session(site, response, tenant, name, key)
    if site.provider:  # a login does not say which of the user's keys this browser has
        set_cookie(site, response, key, timedelta(days=365), "key")
    return response


def _verify_response(db: Connection, given: _ChallengeResponse, site: Site) -> tuple[str, str, str]:
    # No command has this prefix, so a sign-in signature is never valid for a command.
    message = f"handoff-workbench sign-in v1 {site.origin} {given.challenge}".encode()
    handle = to_base64url(from_base64(given.handle, url=True))
    for tenant, name, key in lookups.keys_with_handle(db, handle):
        member = SqlRecords(db, tenant).members([name])[name]
        try:
            member.key(key).verify(from_base64(given.signature), message)
        except NotVerified:
            continue
        require_usable_key(member, key, now())
        if member.login:
            if _cannot_reauthenticate(site) and not member.key(key).is_passkey:
                _require_no_sign_out(db, tenant, member)
            _require_login(db, tenant, member)
        if key not in member.invitations:
            return tenant, name, key
    raise refuse(
        Code.UNKNOWN_SIGNER,
        f"that key is not one that anybody here has enrolled at {site.origin}",
        "Choose another, or get a sign-in link with `handoff sign-in`.",
    )


def _cannot_reauthenticate(site: Site) -> bool:
    return site.provider is not None and site.provider.is_google


def _require_no_sign_out(db: Connection, tenant: str, member: Member) -> None:
    """Stop the next user of a computer, who has both its browser key and its Google session."""
    if logins.signed_out_at(db, tenant, member):
        detail = "you have signed out before, and neither Google nor this key checks who you are"
        advice = "Sign in with a passkey, or ask an admin for a link to create one."
        raise refuse(Code.UNAUTHENTICATED, detail, advice)


def _require_login(db: Connection, tenant: str, member: Member) -> None:
    if (login := SqlRecords(db, tenant).login(member)) is None:
        raise login_expired_error(member.name)
    after = logins.must_authenticate_after(db, tenant, member)
    if after and after > login.confirmed_at:
        detail = "you have signed out or lost a key since the provider last confirmed you"
        raise refuse(Code.UNAUTHENTICATED, detail, "Sign in through your organisation.")


def _has_good_key(reader: Reader, policy: Policy, last_used: str) -> bool:
    """Check that the session's key is good enough. If not, the link may be meant to upgrade it."""
    key = reader.identity.key(reader.token.signer_key)
    if reader.identity.login and key.id != last_used:  # the key may be on another device
        return False
    needs_admin = "admin_signed" in policy.keys.approvers and key.id in reader.identity.self_signed
    return key.is_passkey and not needs_admin
