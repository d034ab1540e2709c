"""What a form says when a request fails, and the response has no problem details."""

import pytest

pytestmark = pytest.mark.slow


async def test_only_a_service_that_cannot_be_reached_is_said_not_to_answer(live, browser_of):
    handoff, omar = await live.do(live.tenant.sign_create()), await browser_of("omar")
    await omar.go(f"/handoffs/{handoff.id}/request")
    for respond, words in (
        (lambda it: it.fulfill(status=500, body="Internal Server Error"), "failed with HTTP 500"),
        (lambda it: it.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "does not answer"),
        (lambda it: it.fulfill(status=403, json={"message": "Blocked"}), "failed with HTTP 403"),
        (lambda it: it.abort(), "does not answer"),
    ):
        await omar.page.route("**/draft", respond, times=1)
        await omar.press("Approve")
        await omar.sees(words)
    await omar.press("Approve")
    await (await live.client("triage").get(handoff.id)).wait("offered", timeout=60)
