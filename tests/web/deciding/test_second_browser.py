"""A login opens a session in a browser that may not have the person's key."""

import pytest
from playwright.async_api import expect

from ..looks import inspect
from ..organisation import log_in, origin_with_logins

pytestmark = pytest.mark.slow


origin = pytest.fixture(origin_with_logins)


@pytest.mark.parametrize("way", ["Create a passkey", "Keep a key in this browser"])
async def test_no_button_is_offered_until_the_key_is_here(live, origin, person, window, way):
    first, second, login = await window(), await window(), await person()
    await first.sign_in(origin + (await log_in(await person())).headers["location"], way)
    await log_in(login)
    cookies = [{"name": k, "value": it, "url": origin} for k, it in login.http.cookies.items()]
    await second.page.context.add_cookies(cookies)
    second.origin, second.by_keyboard = origin, True
    handoff = await live.do(live.tenant.sign_create())
    for path in (f"/review?id={handoff.id}", f"/handoffs/{handoff.id}/request"):
        await second.go(path)
        await second.sees("so you can read here, but not sign")
        await expect(second.page.locator("main").get_by_role("button")).to_have_count(0)
    if way != "Create a passkey":
        return

    await inspect(second, "request-passkey-elsewhere")
    (synced,) = (await first.authenticator("getCredentials"))["credentials"]
    await second.authenticator("addCredential", credential=synced)
    await second.press("Sign in with your key", role="link")
    await second.press("Sign in with a passkey")
    await second.press("Approve", exact=True)
    await second.sees("You approved it.")
