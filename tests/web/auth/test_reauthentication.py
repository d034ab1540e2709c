"""After a sign-out or a lost key, the provider's own session lets nobody back in."""

import asyncio
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from ...fake_servers import free_port
from ..organisation import (
    CLIENT,
    allow_logins,
    first_sign_in,
    log_in,
    origin_with_logins,
    real_provider,
    set_groups,
    type_password,
)

pytestmark = pytest.mark.slow


origin = pytest.fixture(origin_with_logins)


async def test_a_real_provider_asks_a_lost_or_signed_out_browser_for_the_password(
    live, window, with_node, tmp_path
):
    await allow_logins(live)
    lost, new, port = await window(), await window(), free_port()
    origin = lost.origin = await live.web_ui(oidc_issuer=f"http://127.0.0.1:{port}", **CLIENT)
    set_groups(tmp_path, fay=["Finance Team"])
    with real_provider(tmp_path, port, origin):
        await lost.go("/")
        await first_sign_in(lost, "fay", "Keep a key in this browser")
        await lost.press("Sign out")
        await lost.press("with the key in this browser")
        await lost.sees("you have signed out")
        await lost.page.context.clear_cookies(domain="localhost")
        await lost.press("Sign in through your organisation", role="link")
        await type_password(lost, "fay")
        await lost.sees("Inbox", role="heading")

        await asyncio.sleep(1)  # `auth_time` is in whole seconds
        invited = await live.client("admin", url=origin).invite("fay.sso")
        await lost.sees("Sign in", role="heading")
        await new.sign_in(invited.link)
        await lost.press("Sign in through your organisation", role="link")
        await lost.page.locator("[name=password]").wait_for()

        asked_for = []
        lost.page.on("request", lambda request: asked_for.append(request.url))
        await lost.go("/sign-in/provider")
        (demand,) = (url for url in asked_for if "prompt=login" in url)
        await lost.page.goto(
            demand.replace("prompt=login", "").replace("max_age=0", "max_age=9999")
        )
        await lost.sees("must authenticate you again")


async def signing_out(live, fay, spare):
    await fay.http.post("/sign-out")


async def revoking_a_key(live, fay, spare):
    """Not the one of this session: a login cannot tell which key its browser has."""
    await live.client("admin").revoke_key("fay.sso", spare.key.public.id, "Lost")


@pytest.mark.on_both_databases
@pytest.mark.parametrize("event", [signing_out, revoking_a_key])
@pytest.mark.parametrize("claims", [{}, {"auth_time": 1}])
async def test_a_token_with_no_new_authentication_opens_no_session(
    live, provider, fay, person, event, claims
):
    spare = await person()
    await spare.join(await live.client("admin", url=fay.origin).sign_in_link("fay.sso"))
    await event(live, fay, spare)
    await fay.page("/", 303)

    async def logs_in():
        fay.http.cookies.clear()
        asked = parse_qs(urlsplit((await log_in(fay)).headers["location"]).query)
        assert (asked["prompt"], asked["max_age"]) == (["login"], ["0"])
        return {"state": asked["state"][0], "code": asked["nonce"][0]}

    provider.claims = claims
    assert "auth_time" in (await fay.http.get("/sign-in/callback", params=await logs_in())).text
    await fay.page("/", 303)
    answer = await logs_in()
    provider.claims = {"auth_time": int(time.time())}
    await fay.http.get("/sign-in/callback", params=answer)
    await fay.page("/")


async def test_two_tabs_can_be_at_the_provider_at_once(fay):
    left = [await fay.http.get("/sign-in/provider", params={"next": f"/{n}"}) for n in "ab"]
    for each, then in zip(left, ("/a", "/b"), strict=True):
        asked = parse_qs(urlsplit(each.headers["location"]).query)
        answer = {"state": asked["state"][0], "code": asked["nonce"][0]}
        assert (await fay.http.get("/sign-in/callback", params=answer)).headers["location"] == then
