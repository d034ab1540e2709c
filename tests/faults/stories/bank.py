"""The side effect of the stories' tools, and its record: a file that the product never touches.

Run as a program, this is an MCP server with the same tool.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import NamedTuple

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

CLOSED = "the bank is closed"
# By the order's number. Each happens only at the order's first attempt.
MISHAPS = {1: "fails before paying", 4: "fails after paying", 7: CLOSED}
_MISHAPS_REPEAT = 16  # orders
_DELAY = 0.1  # seconds, in which a revocation can cancel the call


class Effect(NamedTuple):
    order: int
    link: str
    amount: int
    """In USD."""


class BankError(Exception):
    pass


class Bank:
    """Pays whenever it is asked. Only the guard keeps an order from being paid twice."""

    def __init__(self, file):
        self.file, self._tried = file, set()
        file.touch()

    async def pay(self, order, link, amount):
        mishap = None if order in self._tried else MISHAPS.get(order % _MISHAPS_REPEAT)
        self._tried.add(order)
        await asyncio.sleep(_DELAY)
        if mishap in (None, "fails after paying"):
            self.record(Effect(order, link, amount))
            await asyncio.sleep(_DELAY)
        if mishap:
            raise BankError(mishap)
        return receipt(order)

    def record(self, effect):
        with self.file.open("ab", 0) as file:  # one write, so that processes' lines do not mix
            file.write(f"{json.dumps(effect)}\n".encode())

    def effects(self):
        return [Effect(*json.loads(line)) for line in self.file.read_text().splitlines()]


def receipt(order):
    return f"paid order {order}"


def serve(file, port):
    bank, server = Bank(Path(file)), MCPServer("bank", log_level="WARNING")

    @server.tool()
    async def pay(order: int, link: str, amount: int) -> str:
        try:
            return await bank.pay(order, link, amount)
        except BankError as error:
            raise ToolError(str(error)) from None

    server.run("streamable-http", host="127.0.0.1", port=int(port))


if __name__ == "__main__":
    serve(*sys.argv[1:])
