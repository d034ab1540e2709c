"""The pages for agents that live elsewhere."""

import asyncio
import json
import secrets
from importlib import import_module
from pathlib import Path
from textwrap import indent

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters
from temporalio.worker import Worker

from handoff_workbench.integrations import gateway

from ..fake_servers import free_port
from ..integrations.serving import answer, served, with_token
from ..integrations.shop import Shop
from ..programs import BIN, ROOT, environment, running
from ..tenant import READ_ONLY
from .page import executed, replaced, typed
from .test_building import answers, offer_to

pytestmark = pytest.mark.slow


def over_stdio(line):
    shell = StdioServerParameters(command="sh", args=["-c", f"exec {line}"], env=environment())
    return McpClient(shell)


async def test_mcp(follow, tenant, live):
    page = follow("how-to/mcp-server")
    ours = {"/path/to/.venv/bin": BIN, "/path/to/home": live.home.path}
    (entry,) = json.loads(replaced(page.files("json")[0], ours))["mcpServers"].values()
    entry["env"]["HANDOFF_URL"] = live.service.url
    by_command = over_stdio(page.next({"claude mcp add handoff -- ": ""}))
    for client in (by_command, McpClient(StdioServerParameters(**entry))):
        async with client as mcp:
            assert (await answer(mcp, "my_authority"))["name"] == "triage"


async def test_gateway(follow, tenant, live, with_node, tmp_path, monkeypatch):
    page, crm, shop = follow("how-to/mcp-gateway"), Shop(), tmp_path / "shop"
    crm.schemas["send_mail"] = {"properties": {"to": {"type": "string"}}}
    shop.mkdir()
    (shop / "README.md").write_text("Hats")
    monkeypatch.setenv("CRM_TOKEN", "sesame")
    reading = {"allow": {"capabilities": "files.read", "resources": f"{shop}/**"}, "expires": "1h"}
    grant = await tenant.grant("admin", "triage", reading | {"expires": "1d", "depth": 1})
    await live.client("triage").delegate(
        to="reviewer", goal="Read", authority=reading, parent=grant.id
    )
    async with (
        served(crm.server.streamable_http_app()) as url,
        (await offer_to(live.client("reviewer"))).take() as task,
    ):
        ours = {"/srv/shop": shop, "https://crm.example/mcp": url, "npx -y": "npx --offline"}
        Path("gateway.yaml").write_text(replaced(page.files("yaml")[0], ours))
        async with over_stdio(page.next({" ID": f" {task.id}"})) as mcp:
            assert "Hats" in str(await answer(mcp, "read_text_file", path=f"{shop}/README.md"))

        port = {"8500": free_port()}
        enrol, serve, get_token = page.next({**port, " ID": f" {task.id}"}).splitlines()
        await typed(enrol)
        with running(serve) as says:
            line = await asyncio.to_thread(next, (it for it in says if it.startswith("Serving")))
            token = (await typed(get_token)).strip()
            async with McpClient(with_token(line.split()[1], token)) as mcp:
                assert [each.name for each in (await mcp.list_tools()).tools] == ["read_text_file"]
            kept = {"/srv/shop": shop, "await tools.": "result = await tools."}
            assert (await page.run(port | kept, task=task))["result"].content[0].text == "Hats"


async def test_frameworks(follow, tenant, live):
    from agents import Agent, Runner, RunState, SQLiteSession, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    from handoff_workbench.integrations.openai_agents import SignedHandoffs

    def agents():
        refunder = Agent("Refunder", model=ScriptedModel([[assistant_message("Refunded")]]))
        asks = ScriptedModel([[function_call("transfer_to_refunder", {}, call_id="1")]])
        return {"support": Agent("Support", model=asks, handoffs=[refunder]), "refunder": refunder}

    async def approve(paused):
        await (await live.client("omar").get(paused.status.id)).approve()

    page = follow("how-to/agent-frameworks")
    set_tracing_disabled(True)
    Path("team.yaml").write_text(page.files("yaml")[0])
    await tenant.set_policy()
    await page.type({"team.yaml": "team.yaml --yes"})

    given = {"SignedHandoffs": SignedHandoffs, "Runner": Runner, "RunState": RunState}
    meanwhile = {"wait=5": "wait=0", "saved = ": "await approve(turn.paused); saved = "}
    names = await page.run(meanwhile, approve=approve, **given, **agents())
    assert names["result"].final_output == "Refunded"

    resume = "answer = await team.resume"
    meanwhile = {"wait=5": "wait=0", resume: f"await approve(paused); {resume}"}
    names = await page.run(meanwhile, approve=approve, SQLiteSession=SQLiteSession, **agents())
    assert names["answer"] == "Refunded"


def test_the_lines_that_a_framework_needs_are_those_of_its_example(follow):
    page = follow("how-to/agent-frameworks")
    page.left.clear()
    names = ("openai_agents", "google_adk", "langgraph", "pydantic_ai")
    for name, diff in zip(names, page.files("diff"), strict=True):
        lines = (ROOT / f"examples/airline/with_{name}.py").read_text().splitlines()
        marked = [each.removesuffix("# +").strip() for each in lines if each.endswith("# +")]
        assert [each[1:].strip() for each in diff.splitlines() if each.startswith("+")] == marked


WORKFLOW = """
from temporalio import workflow
{imports}

@workflow.defn
class Review:
    @workflow.run
    async def run(self):
{body}
        return finished.output
"""


async def test_temporal(follow, tenant, live, tmp_path, monkeypatch):
    page, temporal, queue = (
        follow("how-to/temporal-workflows"),
        live.service.outside,
        secrets.token_hex(4),
    )
    imports, body, worker = page.next().split("\n\n")
    Path("review.py").write_text(WORKFLOW.format(imports=imports, body=indent(body, " " * 8)))
    monkeypatch.syspath_prepend(tmp_path)
    review, reviewer = import_module("review").Review, live.client("reviewer")
    worker = replaced(worker, {"...": "task_queue=queue, workflows=[review]"})
    given = {"Worker": Worker, "temporal": temporal, "queue": queue, "review": review}
    names = await executed(
        f"{imports}\nworker = {worker}", "worker", given | {"Client": live.client}
    )
    async with names["worker"]:
        started = await temporal.start_workflow(review.run, id=queue, task_queue=queue)
        await answers(reviewer, "Fine")
        assert await started.result() == "Fine"

    terms = {'"goal": ...': '"goal": "Review"', '"authority": ...': f'"authority": {READ_ONLY}'}
    triage = live.client("triage")
    alone = asyncio.create_task(page.run(terms, **names | {"client": triage}))
    offer = await offer_to(reviewer)
    await answers(reviewer, "Fine")
    await (await triage.get(offer.id)).result()
    assert (await alone)["ending"]["state"] == "verified"


async def test_typescript(follow, tenant, live, enrolled, with_node):
    page = follow("how-to/typescript-client")
    imports, sending, receiving = page.next().split("\n\n")
    Path("send.mts").write_text(f"{imports}\n{sending}\nconsole.log(output);")
    Path("receive.mts").write_text(f"{imports}\n{receiving}")
    with running("node receive.mts"):
        assert await typed("node send.mts") == "{ vulnerable: 2 }\n"

    sent = await live.client("triage").delegate(to="reviewer", goal="Look", authority=READ_ONLY)
    file = gateway.Gateway.of({"upstreams": {"shop": {"command": "true"}}})
    async with served(
        gateway.http_app(file, await enrolled("tools", roles=["tool-server"]))
    ) as url:
        proving = page.next({"http://127.0.0.1:8500": url.removesuffix("/mcp")})
        Path("prove.mts").write_text(
            f"""{imports}
            await (await connect("reviewer").get("{sent.id}")).take(async (task) => {{
              {proving}
              await task.complete(token);
            }});"""
        )
        await typed("node prove.mts")
        async with McpClient(with_token(url, (await sent.result()).output)) as mcp:
            assert (await mcp.list_tools()).tools == []
