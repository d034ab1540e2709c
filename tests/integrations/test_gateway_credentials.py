"""A credential that an upstream echoes is not passed on, recorded or logged."""

import asyncio
import base64
import sys
from pathlib import Path

import pytest

from handoff_workbench.core.redaction.filter import MARKER
from handoff_workbench.integrations.gateway.credentials import find_credentials
from handoff_workbench.integrations.gateway.file import Upstream

from ..live import eventually
from .gateways import TOOLS
from .serving import answer, text_of

KEY = "q7Xk29fLw0ZpR4vN"
UUID = "3f2b8c1e-9d47-4a60-b5e2-7c01d9a8f634"


def found(variables=None, hooked=(), **upstream):
    where = {} if {"url", "command"} & upstream.keys() else {"command": "server"}
    where = {"url": "https://shop.example/mcp"} if "headers" in upstream else where
    filled = Upstream.of(where | upstream).with_variables(variables or {})
    return find_credentials(filled, variables or {}, hooked)


@pytest.mark.parametrize(
    ("upstream", "secret"),
    [
        ({"env": {"DB_PASSWORD": "sesame"}}, "sesame"),
        ({"env": {"shopApiKey": "opensesame"}}, "opensesame"),
        ({"env": {"SHOP": KEY}}, KEY),
        ({"env": {"SSH_KEY": f"-----BEGIN KEY-----\n{KEY}\n-----END KEY-----"}}, KEY),
        ({"env": {"DATABASE_URL": "postgres://app:p%40ssword@db/shop"}}, "p@ssword"),
        ({"env": {"DSN": "Server=db;Password=sesame;Pooling=true"}}, "sesame"),
        ({"env": {"HEADERS": '{"Authorization": "Bearer sesame"}'}}, "sesame"),
        ({"command": "server --token sesame"}, "sesame"),
        ({"command": "server --api-key=sesame"}, "sesame"),
        ({"command": "sh -c 'server --token sesame'"}, "sesame"),
        ({"command": "server --header 'Authorization: Bearer sesame'"}, "sesame"),
        ({"command": f"server {KEY}"}, KEY),
        ({"url": "https://shop.example/mcp?region=europe&api_key=sesame"}, "sesame"),
        ({"url": f"https://shop.example/s/{KEY}/mcp"}, KEY),
        ({"headers": {"Authorization": "Bearer sesame"}}, "sesame"),
        (
            {"headers": {"Authorization": f"Basic {base64.b64encode(b'al:sesame').decode()}"}},
            "sesame",
        ),
        ({"headers": {"Cookie": "theme=dark; sid=open-sesame"}}, "open-sesame"),
        ({"headers": {"X-Shop": "open-sesame"}}, "open-sesame"),
        ({"command": "server ${SHOP_TOKEN}", "variables": {"SHOP_TOKEN": "sesame"}}, "sesame"),
        ({"env": {"A": "${B}"}, "variables": {"B": "open-sesame"}, "hooked": "B"}, "open-sesame"),
    ],
)
def test_a_credential_is_found_wherever_it_is_given(upstream, secret):
    assert secret in found(**upstream)


@pytest.mark.parametrize(
    "upstream",
    [
        {"env": {"LOG_LEVEL": "warning", "NODE_ENV": "production", "MAX_TOKENS": "128000"}},
        {"env": {"AUTH_MODE": "bearer", "SORT_KEY": "created_at", "AWS_REGION": "eu-central-1"}},
        {"env": {"TENANT_ID": UUID, "TOKEN_FILE": "/run/token", "CREDENTIALS": __file__}},
        {"env": {"DATABASE_URL": "postgres://reporting@db.example:5432/orders?sslmode=require"}},
        {"command": f"npx -y @scope/server-filesystem@2026.1.14 /srv/{UUID} --tenant-id {UUID}"},
        {"command": "server --no-auth --read-only ./a1b2c3d4e5f6 --model=llama3b4x2q8"},
        {"headers": {"Accept": "application/json", "Notion-Version": "2022-06-28"}},
        {"env": {"A": "${ROOT}"}, "variables": {"ROOT": "/srv/shop"}, "hooked": ["ROOT"]},
    ],
)
def test_ordinary_settings_are_no_credentials(upstream):
    assert found(**upstream) == set()


@pytest.mark.slow
async def test_an_echo_reaches_neither_the_agent_nor_the_ledger_nor_the_log(
    live, task, through, tmp_path, monkeypatch, capfd, caplog
):
    monkeypatch.setenv("KEY", f'{KEY}/"+x')
    program = [sys.executable, str(Path(__file__).with_name("echoing.py"))]
    mcp = await through(
        command=[*program, str(tmp_path), "--token", KEY[::-1]],
        env={"SHOP_KEY": "${KEY}", "LOG_LEVEL": "warning"},
        tools={"echo": {"capability": "read"}},
    )
    listed = await mcp.list_tools()
    result, error = [await mcp.call_tool("echo", {"fails": each}) for each in (False, True)]
    echoed = result.structured_content
    assert echoed["plain"] == f"sent {MARKER} twice"
    assert MARKER in echoed["basic"]
    assert echoed["arguments"] == f"{tmp_path} --token {MARKER}"
    assert (echoed["level"], echoed["example"]) == ("warning", "AKIAIOSFODNN7EXAMPLE")
    assert f"{MARKER} will not do" in text_of(error)

    (done,) = [each async for each in live.client("ana").actions(under=task.id, state="done")]
    recorded = str(await done.result())
    assert "twice" in recorded
    logged = []

    def has_logged():
        logged.append(capfd.readouterr().err)
        return f"using {MARKER}" in "".join(logged)

    await eventually(lambda: asyncio.to_thread(has_logged))
    seen = f"{listed} {result} {error} {recorded} {logged} {caplog.text}"
    assert KEY[:8] not in seen


def scoped(guard, upstream):
    return {"PASS_ON": KEY}


@pytest.mark.slow
async def test_a_hooks_value_is_not_passed_on(shop, through):
    headers, hook = {"Authorization": "Bearer ${PASS_ON}"}, f"{__name__}:scoped"
    mcp = await through(headers=headers, credentials=hook, tools=TOOLS)
    assert await answer(mcp, "whoami") == f"Bearer {MARKER}"
    assert shop.keys == [f"Bearer {KEY}"]
