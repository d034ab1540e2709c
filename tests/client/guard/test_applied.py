"""What applied is reported as applied, and a retry after a lost reply does not apply twice."""

import asyncio
import json
import threading

import pytest
from mcp import Client as McpClient
from starlette.responses import Response

from handoff_workbench.client import BlockingClient, Unreachable
from handoff_workbench.client.guard.earlier_actions import EarlierActions
from handoff_workbench.client.guard.watch import ChainWatch
from handoff_workbench.integrations.mcp import server_for
from handoff_workbench.service.serving import http_server, listen, url_of

from ...integrations.test_mcp import REVIEW
from ...programs import run, run_json
from ...tenant import READ_ONLY, paying
from ...typescript.node import running
from ..test_client import TERMS
from .guarding import Bank, refusing, working


class Proxy:
    """A proxy for the real API that rate-limits, or loses the reply, after an accepted command."""

    def __init__(self, live):
        self.live, self.limited, self.loses_replies = live, False, False

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        response = Response(b"", 429, {"Retry-After": "3600"})
        if not self.limited:
            target = f"{scope['path']}?{scope['query_string'].decode()}"
            got = await self.live.http.request(
                scope["method"], target, content=body, headers=scope["headers"]
            )
            response = Response(got.content, got.status_code, media_type="application/json")
            if scope["path"] == "/v1/commands" and got.status_code == 200:
                self.limited = True
                response = (
                    Response(b"", 502, {"Retry-After": "3600"}) if self.loses_replies else response
                )
        await response(scope, receive, send)

    def recover(self):
        assert self.limited
        self.limited = self.loses_replies = False


@pytest.fixture
async def proxy(live):
    proxy = Proxy(live)
    with listen(0) as listener:
        async with http_server(proxy, listener, []):
            proxy.url = url_of(listener)
            proxy.settings = live.settings | {"HANDOFF_URL": proxy.url}
            yield proxy


async def handoffs(live):
    return [each.id async for each in live.client("admin").handoffs()]


async def test_a_command_that_uses_up_the_rate_limit_is_reported_as_applied(live):
    async with live.service.another_api(rate_limit="3/hour") as url:  # a token, grants, the command
        triage = live.client("triage", url=url, timeout=1)
        sent = await triage.delegate(**TERMS)
        assert (sent.state, await handoffs(live)) == ("created", [sent.id])
        with pytest.raises(Unreachable, match="Try again later") as error:
            await sent.offer()
        assert error.value.key is None  # since it certainly did not apply
        await sent.cancel()  # stopping has an allowance of its own


async def test_an_outcome_that_came_after_a_202_is_reported_though_the_limit_is_used_up(live):
    async with live.service.another_api(rate_limit="4/hour", outcome_wait=0) as url:
        sent = await live.client("triage", url=url, timeout=30).delegate(**TERMS)
    assert (sent.state, await handoffs(live)) == ("created", [sent.id])


async def test_no_command_needs_a_request_after_its_own(live, proxy):
    async def applied(call):
        result = await call
        proxy.recover()
        return result

    admin, omar, reviewer, triage = (
        live.client(name, url=proxy.url) for name in ("admin", "omar", "reviewer", "triage")
    )
    sent = await applied(triage.delegate(**TERMS))
    seen = await omar.get(sent.id)
    await applied(seen.approve())
    assert seen.state == "offered"
    seen = await reviewer.get(sent.id)
    for step in (seen.claim, seen.accept, seen.start, lambda: seen.complete("ok")):
        await applied(step())
    assert (await applied(sent.result())).output == "ok"
    assert (seen.state, sent.state) == ("completed", "verified")

    grant = await applied(admin.grant("eve", paying(10), root=True))
    grant = await applied(admin.top_up(grant.id, {"money": "1 USD"}))
    assert grant.budget["money"].left == 1100
    renewed = await applied(admin.renew(grant.id, "2h"))
    assert renewed.terms.authority.expires > grant.terms.authority.expires
    key = live.tenant.new_signer("zed").key.public
    assert (await applied(admin.enrol("zed", key))).name == "zed"
    assert (await applied(admin.amend("zed", add_groups=["ops"]))).groups == ("ops",)

    reserved = await live.do(live.tenant.sign_reserve(grant, amount="1 USD"))
    action = await admin.action(reserved.id)
    await applied(action.settle(done=True))
    assert action.state == "done"


async def test_a_signed_command_shows_its_handoff_only_to_a_reader_who_may_see_it(live):
    request = {"commands": [live.tenant.sign_create().plain()]}
    for name, shown in ((None, False), ("eve", False), ("triage", True)):
        headers = await live.bearer(name) if name else {"Authorization": "Bearer junk"}
        response = await live.http.post("/v1/commands", json=request, headers=headers)
        assert (response.status_code, "handoff" in response.json()) == (200, shown)


async def test_a_first_call_that_overtakes_its_revocation_is_refused_as_revoked(live, monkeypatch):
    bank, has_asked, salts, end = Bank(), threading.Event(), EarlierActions.salts, ChainWatch.end

    async def asking(self, link):
        found = await salts(self, link)
        has_asked.set()
        return found

    monkeypatch.setattr(EarlierActions, "salts", asking)
    monkeypatch.setattr(ChainWatch, "end", lambda *a, **k: has_asked.is_set() and end(*a, **k))
    async with refusing("revoked") as error, working(live) as task:
        await live.client("admin").revoke(task.id, "Wrong account")
        await bank.pay(1)
    assert ("Wrong account" in str(error.value), bank.paid) == (True, [])


async def test_a_revocation_with_no_outcome_says_to_send_it_again(live, proxy):
    admin = live.client("admin", url=proxy.url)
    proxy.loses_replies = True
    with pytest.raises(Unreachable, match="send it again"):
        await admin.revoke("eve", "Stop")


async def test_a_retry_after_a_lost_reply_finds_the_same_handoff(live, proxy):
    triage = live.client("triage", url=proxy.url)
    proxy.loses_replies = True
    with pytest.raises(Unreachable, match="may still apply") as error:
        await triage.delegate(**TERMS)
    proxy.recover()
    first = error.value.subject
    assert (await live.client("triage").delegate(**TERMS, key=error.value.key)).id == first
    assert (await triage.delegate(**TERMS)).id == first
    assert await handoffs(live) == [first]
    proxy.recover()
    assert (await triage.delegate(**TERMS)).id != first  # the caller had its answer, and means it


async def test_a_retry_after_a_lost_reply_neither_grants_nor_tops_up_twice(live, proxy):
    admin = live.client("admin", url=proxy.url)

    async def twice(call):
        proxy.loses_replies = True
        with pytest.raises(Unreachable):
            await call()
        proxy.recover()
        result = await call()
        proxy.recover()
        return result

    grant = await twice(lambda: admin.grant("eve", paying(10), root=True))
    await twice(lambda: admin.top_up(grant.id, {"money": "1 USD"}))
    assert [each.budget["money"].left for each in await admin.grants("eve")] == [1100]


async def test_the_blocking_client_reports_what_applied(live, proxy):
    def delegate():
        with BlockingClient("triage", url=proxy.url, home=live.home.path) as triage:
            return triage.delegate(**TERMS).id

    assert [await asyncio.to_thread(delegate)] == await handoffs(live)


@pytest.mark.slow
async def test_the_command_line_reports_what_applied_and_names_the_key_otherwise(
    live, proxy, tmp_path
):
    packet = {"receiver": "reviewer", "goal": "Review", "authority": READ_ONLY}
    (tmp_path / "packet.json").write_text(json.dumps(packet))
    create = ["create", str(tmp_path / "packet.json"), "--as", "triage"]
    proxy.loses_replies = True
    lost = await asyncio.to_thread(run, [*create, "--json"], 3, **proxy.settings)
    proxy.recover()
    again = [*create, "--key", json.loads(lost.stdout)["key"]]
    made = await asyncio.to_thread(run_json, again, **proxy.settings)
    assert [made["id"]] == await handoffs(live)

    proxy.recover()
    done = await live.tenant.reach("completed")
    output = await asyncio.to_thread(run, ["verify", done.id, "--as", "triage"], **proxy.settings)
    assert f"{done.id} is verified" in output.stdout


@pytest.mark.slow
async def test_the_command_line_reports_a_withdrawal_that_applied(live, proxy):
    await live.client("admin").invite("nina")
    output = await asyncio.to_thread(run, ["uninvite", "nina", "--as", "admin"], **proxy.settings)
    assert (proxy.limited, output.stdout) == (True, "No link or code for nina works any more.\n")


@pytest.mark.slow
async def test_a_model_that_calls_again_after_a_lost_reply_gets_the_same_handoff(live, proxy):
    async with McpClient(server_for(live.client("triage", url=proxy.url))) as tools:
        proxy.loses_replies = True
        assert (await tools.call_tool("create_handoff", REVIEW)).is_error
        proxy.recover()
        made = await tools.call_tool("create_handoff", REVIEW)
    assert [made.structured_content["id"]] == await handoffs(live)


@pytest.mark.slow
async def test_the_typescript_client_reports_what_applied_and_retries_once(live, proxy):
    code = """
    const triage = connect("triage");
    const recovered = async () => {
      while ((await fetch(`${process.env.HANDOFF_URL}/healthz`)).status === 429)
        await new Promise((resume) => setTimeout(resume, 50));
    };
    say(await failure(() => triage.delegate(given)));
    await recovered();
    const handoff = await triage.delegate(given);
    say(handoff.id);
    await recovered();
    await handoff.cancel();
    say(handoff.state);
    """
    proxy.loses_replies = True
    async with running(code, TERMS, **proxy.settings) as read_line:
        assert "try again with the key" in (await read_line())[2]
        proxy.recover()
        assert [await read_line()] == await handoffs(live)
        proxy.recover()
        assert await read_line() == "cancelled"
