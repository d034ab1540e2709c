"""An operator reads encrypted history in the real Temporal UI."""

import pytest
from playwright.async_api import expect
from pydantic import SecretStr

from handoff_workbench.service.temporal_server import temporal_server

from ..live import serving
from .people import Person

pytestmark = pytest.mark.slow


async def test_the_ui_opens_history_once_an_operator_has_signed_in(
    temporal_binary, tmp_path, chromium
):
    keys = SecretStr("A" * 43 + "=")
    async with (
        temporal_server(temporal_binary, tmp_path, ui=True) as server,
        serving(
            server.address, tmp_path / "ledger.db", payload_keys=keys, temporal_ui=server.ui
        ) as service,
        service.tenant(tmp_path / "home") as live,
        await chromium.new_context() as browser,
    ):
        tenant, origin = live.tenant, await live.web_ui()
        handoff = await live.do(tenant.sign_create(goal="Tune the xylophone", context="Zebedee"))
        await tenant.by_admin("amend", identity="ana", add_roles=["operator"])
        await browser.route(lambda url: "//localhost:" not in url, lambda route: route.abort())
        await browser.add_init_script(
            f"localStorage.endpoint = JSON.stringify('{origin}/codec');"
            "localStorage.includeCredentials = localStorage.overrideRemoteCodecConfiguration = true"
        )
        page, ui = await browser.new_page(), server.ui.replace("127.0.0.1", "localhost")
        history = f"{ui}/namespaces/default/workflows/{handoff.id}"
        async with page.expect_response(lambda it: "/codec/decode" in it.url) as first:
            await page.goto(history)
        assert (await first.value).status == 401

        ana = Person(origin)
        async with ana.http:
            await ana.join(await live.client("ana", url=origin).sign_in_link())
        cookies = [
            {"name": n, "value": v, "url": origin, "sameSite": "Lax"}
            for n, v in ana.http.cookies.items()
        ]
        await browser.add_cookies(cookies)
        await page.reload()
        await page.get_by_role("tab", name="Event History").click()
        await expect(page.locator("body")).to_contain_text("create by triage", timeout=30_000)
