"""The code that the three programs share: the tool, and one turn of a support ticket."""

import sys
from typing import Any

from handoff_workbench.integrations.teams import BaseTeam, Paused


async def refund(order: str, dollars: int) -> str:
    """Refund an order."""
    print(f"PAYING {dollars} USD for order {order}")
    return "paid"


async def serve_ticket(team: BaseTeam[Any]) -> None:
    """Start a run if a message is given. Otherwise resume the paused run."""
    ticket, *message = sys.argv[1:]
    try:
        if message:
            print(await team.run(" ".join(message), conversation=ticket, wait=1))
        else:
            print(await team.resume(ticket, wait=30))
    except Paused as paused:
        print(f"Paused. Run: handoff approve {paused.status.id}")
