"""Signing in: by a one-time link, which gives the browser a key, and from then on by that key."""

import hashlib
import re
import secrets
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy import Connection

from ...client._transport.signer import Signer, now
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
from ...core.protocol.batch import open_request
from ...core.protocol.logins import lapsed
from ...ledger import lookups
from ...ledger.auth import expiring_tokens, invitations, logins
from ...ledger.lookups import Stored
from ...ledger.read import Reader
from ..drafting import Absent, to_sign
from ..forms import TheForm, posted
from ..rendering import render
from ..request_context import require_own_page
from ..site import TheSite
from .new_keys import NewKey
from .sessions import close_session, needs_only_a_confirmation, open_session, signed_in

_CHALLENGE_LIFE = timedelta(minutes=5)


async def counted(request: Request, site: TheSite) -> None:
    site.service.rate.count_stranger(request)


router = APIRouter(dependencies=[Depends(counted)])


class _Link(Frozen):
    invitation: KeyId


class _Joining(_Link):
    key: NewKey


class _Answer(Frozen):
    challenge: Label
    handle: str
    signature: str


@router.get("/sign-in")
async def page(
    request: Request, site: TheSite, then: Annotated[str, Query(alias="next")] = "/"
) -> Response:
    shown = {"then": page_of_ours(then), "refusal": None}
    confirming = await needs_only_a_confirmation(request, site)
    return render(request, "sign_in.html", 200, **shown, confirming=confirming)


@router.post("/sign-in/link")
async def read_link(request: Request, site: TheSite) -> Response:
    """Whom a link is for, and how to make their passkey. This does not use it up."""
    link, reader = await posted(request, _Link), await signed_in(request, site)

    def read(db: Connection) -> dict[str, Any]:
        invite = invitations.waiting(db, link.invitation)
        stored, trust = Stored(db, invite.tenant), lookups.trust(db, invite.tenant)
        member, policy = stored.members([invite.identity]).get(invite.identity), stored.policy()
        assert trust
        assert policy
        # Those that are to be revoked must not stand in the way of a new one.
        staying = map(member.key, member.current_keys) if member and not invite.replacing else ()
        user = hashlib.sha256(f"{trust.fingerprint} {invite.identity}".encode()).digest()
        return {
            "name": invite.identity,
            "user": to_base64url(user),
            "algorithms": ALGORITHMS,
            "passkeys": [key.credential for key in staying if key.origin == site.origin],
            "mayKeepAKey": "passkey" not in policy.keys.approvers,
            "isReplacing": invite.replacing,
            "isSignedIn": reader is not None
            and not invite.replacing
            and (reader.tenant, reader.identity) == (trust.tenant, member)
            and _needs_no_other(reader, policy),
        }

    return JSONResponse(await site.service.ledger.read(read))


@router.post("/sign-in/draft")
async def draft_rotation(request: Request, site: TheSite) -> Response:
    """The command by which the link's key gives way to the browser's."""
    joining = await posted(request, _Joining)
    invite = await site.service.ledger.read(invitations.waiting, joining.invitation)
    key = joining.key.public(site.origin, challenge=from_base64(invite.public_key.id, url=True))
    signer = Signer(invite.tenant, invite.identity, Absent(invite.public_key))
    rotate = signer.command(
        "rotate", identity=invite.identity, replaces=invite.public_key.id, public_key=key
    )
    return JSONResponse(to_sign(rotate, invite.public_key))


@router.post("/sign-in/join")
async def join(request: Request, site: TheSite) -> Response:
    batch = open_request(await posted(request, Commands))
    rotate = await site.service.ledger.write(invitations.take_up, batch)
    response = JSONResponse({})
    await open_session(site, response, rotate.tenant, rotate.identity, rotate.public_key.id)
    return response


@router.post("/sign-in/challenge")
async def challenge(site: TheSite) -> Response:
    secret, until = secrets.token_urlsafe(32), now() + _CHALLENGE_LIFE
    await site.service.ledger.write(
        expiring_tokens.issue, expiring_tokens.Kind.CHALLENGE, secret, until, "open"
    )
    return JSONResponse({"challenge": secret})


@router.post("/sign-in")
async def answer(request: Request, site: TheSite) -> Response:
    given, ledger = await posted(request, _Answer), site.service.ledger
    if not await ledger.write(
        expiring_tokens.take, expiring_tokens.Kind.CHALLENGE, given.challenge
    ):
        raise refuse(Code.UNAUTHENTICATED, "that sign-in is used or too old", "Try again.")
    response = JSONResponse({})
    await open_session(site, response, *await ledger.read(_signer_of, given, site.origin))
    return response


@router.post("/sign-out")
async def sign_out(request: Request, site: TheSite, form: TheForm) -> Response:
    if form["viewer"] and (reader := await signed_in(request, site)):
        await require_own_page(site, reader, form["viewer"])
    response = RedirectResponse("/sign-in", 303)
    await close_session(site, request, response)
    return response


def page_of_ours(path: str) -> str:
    return path if re.fullmatch(r"/(?!/)[\w/?=&%+.-]*", path, re.ASCII) else "/"


def _signer_of(db: Connection, given: _Answer, origin: str) -> tuple[str, str, str]:
    # No command begins like this, so signing in can never sign one.
    message = f"handoff-workbench sign-in v1 {origin} {given.challenge}".encode()
    handle = to_base64url(from_base64(given.handle, url=True))
    for tenant, name, key in lookups.keys_named(db, handle):
        member = Stored(db, tenant).members([name])[name]
        try:
            member.key(key).verify(from_base64(given.signature), message)
        except NotVerified:
            continue
        require_usable_key(member, key, now())
        if member.login:
            _require_login(db, tenant, member)
        if key not in member.invitations:
            return tenant, name, key
    raise refuse(
        Code.UNKNOWN_SIGNER,
        f"that key is not one that anybody here has enrolled at {origin}",
        "Choose another, or get a sign-in link with `handoff sign-in`.",
    )


def _require_login(db: Connection, tenant: str, member: Member) -> None:
    if (login := Stored(db, tenant).login(member)) is None:
        raise lapsed(member.name)
    after = logins.must_authenticate_after(db, tenant, member)
    if after and after > login.confirmed_at:
        detail = "you have signed out or lost a key since the provider last confirmed you"
        raise refuse(Code.UNAUTHENTICATED, detail, "Sign in through your organisation.")


def _needs_no_other(reader: Reader, policy: Policy) -> bool:
    """Else the link may be meant to give this browser a better key than it has."""
    key = reader.identity.key(reader.token.signer_key)
    is_vouched = (
        "admin_signed" not in policy.keys.approvers or key.id not in reader.identity.self_signed
    )
    return key.is_passkey and is_vouched
