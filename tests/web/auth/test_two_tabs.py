"""A sign-in that is begun in two tabs ends well in both."""

import asyncio
import copy

import pytest

from ...fake_servers import free_port
from ..organisation import (
    CLIENT,
    allow_logins,
    let_pass,
    log_in,
    origin_with_logins,
    real_provider,
    set_groups,
    type_password,
)

pytestmark = pytest.mark.slow


origin = pytest.fixture(origin_with_logins)


async def another_tab(window):
    tab = copy.copy(window)
    tab.page = await window.page.context.new_page()
    tab.page.on("pageerror", lambda error: window.faults.append(error))
    return tab


async def test_a_first_login_and_then_a_confirmation_in_two_tabs(live, window, with_node, tmp_path):
    await allow_logins(live)
    first, port = await window(), free_port()
    first.origin = await live.web_ui(oidc_issuer=f"http://127.0.0.1:{port}", **CLIENT)
    first.by_keyboard = True
    tabs = first, await another_tab(first)
    handoffs = [await live.do(live.tenant.sign_create()) for _ in tabs]
    set_groups(tmp_path, fay=["Finance Team"])
    with real_provider(tmp_path, port, first.origin):
        for tab, handoff in zip(tabs, handoffs, strict=True):
            await tab.go(f"/handoffs/{handoff.id}/request")
            await tab.press("Sign in through your organisation", role="link")
            await tab.page.locator("[name=password]").wait_for()
        for tab in tabs:
            await type_password(tab, "fay")
            if tab is first:
                await tab.press("Continue")
            await tab.sees("Welcome, fay.sso")
        for tab in tabs:
            await tab.press("Keep a key in this browser")
            await tab.sees("Your decision")
        (fay,) = await live.client("admin").identities("fay.sso")
        assert len(fay.current_keys) == 1

        await let_pass(live, "fay.sso", minutes=6)
        await asyncio.gather(*(tab.press("Approve", exact=True) for tab in tabs))
        for handoff in handoffs:
            await live.reaches(handoff, "offered")


async def test_a_link_in_two_tabs_makes_one_passkey_which_still_signs(live, origin, window):
    first, link = await window(), await live.client("omar", url=origin).sign_in_link()
    second = await another_tab(first)
    await second.page.goto(link)
    await second.sees("Welcome, omar")
    await first.page.bring_to_front()  # only the tab that has the focus may use a passkey
    await first.sign_in(link)
    await second.press("Create a passkey")
    await second.sees("Inbox", role="heading")
    await first.press("Sign out")
    await first.press("Sign in with a passkey")
    await first.sees("Inbox", role="heading")


async def test_only_the_tabs_of_one_browser_share_a_first_link(person):
    fay, other = await person(), await person()
    links = [(await log_in(it)).headers["location"] for it in (other, fay, fay)]
    assert links[0] != links[1] == links[2]
    assert (await other.join(links[0])).status_code == 404
    assert (await fay.join(links[1])).is_success


async def test_unfinished_sign_ins_are_bounded_and_the_newest_still_end(person):
    fay = await person()
    for _ in range(25):
        await fay.http.get("/sign-in/provider")
    assert sum("-login-" in name for name in fay.http.cookies) == 20
    assert (await log_in(fay)).is_redirect
    assert 'data-then="/"' in await fay.page("/sign-in?next=/" + "a" * 5000)


async def test_a_confirmation_leaves_the_session_that_other_tabs_are_using(fay):
    sent_earlier = "; ".join(f"{name}={value}" for name, value in fay.http.cookies.items())
    await log_in(fay)
    assert (await fay.http.get("/", headers={"Cookie": sent_earlier})).status_code == 200


async def test_challenges_are_answered_in_any_order(person):
    omar = await person("omar")
    for answer in reversed([await omar.answer_a_challenge() for _ in range(2)]):
        omar.http.cookies.clear()
        assert (await omar.http.post("/sign-in", json=answer)).is_success
        await omar.page("/")
