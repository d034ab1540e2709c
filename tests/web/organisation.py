"""An organisation's OpenID Connect provider: a real one, and one that says what a test wants."""

import json
import re
import shutil
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey
from pydantic import SecretStr
from sqlalchemy import update
from starlette.requests import Request
from starlette.responses import JSONResponse

from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.base.times import instant, to_iso
from handoff_workbench.ledger.auth import expiring_tokens
from handoff_workbench.ledger.db import tables

from ..fake_servers import Receiver
from ..programs import running
from .people import VIEWER

GROUPS = {"Finance Team": {"roles": "approver", "groups": "finance"}, "Staff": {}}
BY_FINANCE = [{"name": "finance", "approve": {"group": "finance"}}]
CLIENT = {"oidc_client_id": "workbench", "oidc_client_secret": SecretStr("s3/cr+t")}


async def allow_logins(live, lifetime="12h", **more):
    login = {"groups": GROUPS, "lifetime": lifetime}
    await live.tenant.set_policy(login=login, **{"handoffs": BY_FINANCE} | more)


async def origin_with_logins(live, provider):
    """Serves the web UI with single sign-on. A module makes this its `origin` fixture."""
    await allow_logins(live)
    return await live.web_ui(oidc_issuer=provider.url(""), **CLIENT)


async def let_pass(live, name, **duration):
    """Make the last confirmation of a person that much older."""
    (member,) = (await live.tenant.stored("members", [name])).values()
    secret = expiring_tokens.login_secret(live.tenant.name, member.login)
    theirs = tables.expiring_tokens.c.id == expiring_tokens._id(expiring_tokens.Kind.LOGIN, secret)

    def age(db):
        until = instant(db.execute(tables.expiring_tokens.select().where(theirs)).one().until)
        earlier = to_iso(until - timedelta(**duration))
        db.execute(update(tables.expiring_tokens).where(theirs).values(until=earlier))

    await live.tenant.ledger.write(age)


def set_claims(folder, **people):
    (folder / "claims.json").write_text(json.dumps(people))


def set_groups(folder, fay):
    set_claims(folder, fay={"preferred_username": "fay@acme.example", "groups": fay})


@contextmanager
def real_provider(folder, port, origin, place="userinfo"):
    shutil.copy(Path(__file__).with_name("provider.mjs"), folder)
    arguments = f"{port} {origin}/sign-in/callback {place}"
    with running(f"cd {folder} && node provider.mjs {arguments}") as said:
        assert "ready\n" in said
        yield


async def type_password(window, name):
    await window.page.locator("[name=login]").fill(name)
    await window.page.locator("[name=password]").fill("any")
    await window.press("Sign-in")


async def through_real_provider(it, name, path="/sign-in/provider"):
    """Sign in over plain HTTP, filling in the provider's forms. Returns our callback's answer."""
    answer = await it.http.get(path)
    while answer.url.path != "/sign-in/callback":
        if answer.is_redirect:
            answer = await it.http.send(answer.next_request)
        else:
            step = re.search(r'name="prompt" value="(\w+)"', answer.text)[1]
            form = {"prompt": step, "login": name, "password": "any"}
            answer = await it.http.post(answer.url, data=form, headers={VIEWER: ""})
    return answer


async def first_sign_in(window, name, way="Create a passkey"):
    await window.press("Sign in through your organisation", role="link")
    await type_password(window, name)
    await window.press("Continue")
    await window.press(way)
    await window.sees("Sign out", role="button")


class Misbehaving(Receiver):
    """A provider that returns whatever claims a test sets."""

    def __init__(self):
        super().__init__()
        self.key = ECKey.generate_key(auto_kid=True)
        self.signs_with, self.claims, self.metadata = ("ES256", self.key), {}, {}

    async def _answer(self, scope, receive, send):
        request, issuer = Request(scope, receive), self.url("")
        claims = {"iss": issuer, "aud": "workbench", "sub": "1", "preferred_username": "Fay"}
        claims |= {
            "iat": int(time.time()),
            "exp": int(time.time()) + 60,
            "groups": ["Finance Team"],
        }
        claims["nonce"] = parse_qs((await request.body()).decode()).get("code", [""])[0]
        (algorithm, key), ends = (
            self.signs_with,
            ("authorization_endpoint", "token_endpoint", "jwks_uri"),
        )
        answers = {
            "/token_endpoint": {
                "id_token": jwt.encode({"alg": algorithm}, claims | self.claims, key),
                "access_token": "the-access-token",
            },
            "/jwks_uri": {"keys": [self.key.as_dict(private=False)]},
        }
        metadata = {"issuer": issuer} | {each: f"{issuer}/{each}" for each in ends} | self.metadata
        await JSONResponse(answers.get(request.url.path, metadata))(scope, receive, send)


async def log_in(it, **changes):
    """The provider puts the code in as the nonce."""
    left = await it.http.get("/sign-in/provider")
    if left.status_code != 303:
        return left
    asked = parse_qs(urlsplit(left.headers["location"]).query)
    it.answer = {"state": asked["state"][0], "code": asked["nonce"][0]} | changes
    return await it.http.get("/sign-in/callback", params=it.answer)


async def enrolled(live, it):
    """A person's first login, as `fay.sso`."""
    (await it.join((await log_in(it)).headers["location"])).raise_for_status()
    it.signer = live.tenant.signers["fay.sso"] = Signer(live.tenant.name, "fay.sso", it.key)
    return it
