"""A gateway that runs for long: it outlasts a stall, and what it keeps is bounded."""

import asyncio
from types import SimpleNamespace

import pytest
from mcp import Client as McpClient
from mcp import types

from handoff_workbench.integrations.gateway import credentials
from handoff_workbench.integrations.gateway.agent import AgentClient
from handoff_workbench.integrations.gateway.backlog import MAX_WAITING
from handoff_workbench.integrations.gateway.exchanges import Exchange

from ...client.guard.stalling import sleeper
from ..serving import served
from .fixtures import PROMPTS, Fixtures
from .setups import EVERYTHING, at, gateway_server, granted


@pytest.mark.slow
async def test_each_kind_of_request_is_served_after_the_machine_slept(live, monkeypatch):
    sleep_machine = sleeper(monkeypatch)
    fixtures, grant = Fixtures(), await granted(live, EVERYTHING)
    async with served(fixtures.streamable_http_app()) as url:
        server, _ = await gateway_server(live, grant, it=at(url))
        async with McpClient(server) as mcp:
            sleep_machine()
            assert not (await mcp.call_tool("test_simple_text", {})).is_error
            sleep_machine()
            assert [it.uri for it in (await mcp.list_resources()).resources] == fixtures.uris
            sleep_machine()
            assert (await mcp.read_resource("test://static-text")).contents
            sleep_machine()
            assert {it.name for it in (await mcp.list_prompts()).prompts} == PROMPTS.keys()
            sleep_machine()
            ref = types.ResourceTemplateReference(uri="test://template/{id}/data")
            completed = await mcp.complete(ref, {"name": "id", "value": ""})
            assert completed.completion.values == ["1", "2"]


class Reader:
    """A client's session, which reads only while `reading` is set."""

    def __init__(self):
        self.got, self.reading = [], asyncio.Event()
        self._connection = self
        self.exit_stack = SimpleNamespace(push_async_callback=lambda *_: None)
        self.context = SimpleNamespace(session=self, request_id=1, protocol_version="2025-11-25")

    async def send_notification(self, notice, *_):
        await self.reading.wait()
        self.got.append(notice.params.data if notice.params else notice.method)


def log(number):
    params = types.LoggingMessageNotificationParams(level="info", data=number)
    return types.LoggingMessageNotification(params=params)


@pytest.mark.parametrize("in_a_request", [False, True])
async def test_few_notifications_wait_for_a_client_that_does_not_read(in_a_request):
    agent, stalled = AgentClient(None, None), Reader()
    agent.subscriptions(stalled.context)
    exchange = Exchange(stalled.context) if in_a_request else None
    notices = [*map(log, range(MAX_WAITING + 5)), types.ToolListChangedNotification()]
    tasks = [asyncio.create_task(agent.notify(each, exchange)) for each in notices]
    await asyncio.gather(*tasks[MAX_WAITING:-1])
    stalled.reading.set()
    await asyncio.gather(*tasks)
    assert stalled.got == [*range(MAX_WAITING), "notifications/tools/list_changed"]


async def test_a_session_that_does_not_read_delays_no_other():
    agent, stalled, other = AgentClient(None, None), Reader(), Reader()
    for each in (stalled, other):
        agent.subscriptions(each.context)
    other.reading.set()
    sending = asyncio.create_task(agent.notify(log(1), None))
    for _ in range(10):
        await asyncio.sleep(0)
    assert (stalled.got, other.got) == ([], [1])
    sending.cancel()


def test_only_the_latest_tokens_are_kept_and_they_displace_no_other_credential():
    secrets, tokens = credentials.Secrets(), [f"token-{number}" for number in range(300)]
    secrets.renew("settings", {"client-secret"})
    for token in tokens:
        for _ in range(2):
            secrets.renew("oauth", {token})
    assert secrets == {"client-secret", *tokens[-100:]}
