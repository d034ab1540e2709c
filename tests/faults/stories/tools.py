"""The bank as an agent's tool: a guarded function, or an MCP server behind a gateway process."""

import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from handoff_workbench.client import NothingHappened, Unreachable, guarded
from handoff_workbench.core.authority.refusals import Code, refuse
from handoff_workbench.integrations.mcp.failures import META
from handoff_workbench.service.temporal_server import LOOPBACK

from ...programs import BIN, environment
from ..cluster.processes import Process, free_port
from . import bank as bank_program
from .bank import CLOSED, MISHAPS, BankError

GATEWAY = "tools"  # its identity
# The recipient names the order, because an action's terms have it in clear.
_BINDING = {"recipients": "{order}@acme.example", "amount": "{amount} USD", "key": "{order}"}


class UnknownAction(Exception):
    """The gateway's form of `OutcomeUnknown`. The argument is the action's id."""


def guarded_tool(bank):
    @guarded("pay", **_BINDING)
    async def pay(order: int, link: str, amount: int) -> str:
        try:
            return await bank.pay(order, link, amount)
        except BankError as error:
            if str(error) == CLOSED:
                raise NothingHappened from None
            raise

    return pay


def gateway_tool(mcp):
    """Return a function that calls the tool over MCP, and raises what the guarded one would."""

    async def pay(order, link, amount):
        result = await mcp.call_tool("pay", {"order": order, "link": link, "amount": amount})
        text, outcome = result.content[0].text, (result.meta or {}).get(META)
        if not result.is_error:
            return result.structured_content["result"]
        if outcome is None:
            assert any(each in text for each in MISHAPS.values()), text  # else the gateway failed
            raise NothingHappened if CLOSED in text else BankError(text)
        if outcome["status"] == "refused":
            raise refuse(Code(outcome["code"]), text, "")
        if unknown := re.search(r"may have happened already.*?\b(a_\w+)", text):
            raise UnknownAction(unknown[1])
        assert re.search("[Nn]o (answer|outcome) from", text), text
        raise Unreachable(text)

    return pay


@asynccontextmanager
async def gateway(folder, bank, **settings):
    """Start the bank's MCP server and `handoff gateway` in front of it. Yield the gateway's URL."""
    upstream, port = free_port(), free_port()
    binding = {"capability": "pay", "harmless_errors": [f"*{CLOSED}"], **_BINDING}
    server = {"url": f"http://{LOOPBACK}:{upstream}/mcp", "tools": {"pay": binding}}
    (file := folder / "gateway.json").write_text(json.dumps({"upstreams": {"bank": server}}))
    programs = {
        upstream: [sys.executable, bank_program.__file__, bank.file, str(upstream)],
        port: [BIN / "handoff", "gateway", file, f"--as={GATEWAY}", f"--port={port}"],
    }
    async with AsyncExitStack() as stack:
        for its_port, command in programs.items():
            listens, env = partial(_listens, its_port), environment(**settings)
            await Process(stack, command, folder / "gateway.log", listens, env=env).start()
        yield f"http://{LOOPBACK}:{port}/mcp"


async def _listens(port):
    with suppress(OSError):
        (await asyncio.open_connection(LOOPBACK, port))[1].close()
        return True
