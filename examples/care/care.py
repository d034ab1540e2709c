"""An alarm goes from a monitoring agent to an escalation agent, and on to a ward's nurses."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from handoff_workbench.client import Client

BED = "ward://4/beds/12"
ALARM: dict[str, Any] = {"mode": "transfer", "reason": "alarm", "arbiter": "doctor"}


def allowing(*capabilities: str, expires: str, depth: int = 0) -> dict[str, Any]:
    allow = {"capabilities": capabilities, "resources": BED, "data": "health"}
    return {"allow": allow, "expires": expires, "depth": depth}


def seen(claim: str, source: str) -> dict[str, Any]:
    return {"claim": claim, "source": source, "read_at": datetime.now(UTC), "status": "verified"}


async def main() -> None:
    async with Client("monitor") as monitor, Client("escalator") as escalator:
        alarm = await monitor.delegate(
            to="escalator",
            goal="Get someone to see the patient in bed 12",
            authority=allowing("chart.read", "chart.write", expires="2h", depth=1),
            facts=[seen("Pulse 134 for five minutes", "monitor/bed-12")],
            **ALARM,
        )
        async with (await escalator.get(alarm.id)).take() as task:
            await task.require("chart.read", resources=[BED], data=["health"])
            call = await task.delegate(
                to="group:ward-4",
                goal="See the patient in bed 12",
                authority=allowing("chart.write", expires="1h"),
                facts=[*task.packet.facts, seen("Had surgery yesterday", "chart/bed-12")],
                bounds={"claim": "10m"},  # if no nurse has accepted by then, the doctor has it
                **ALARM,
            )
            print(f"Calling the nurses of ward 4: {call.id}", flush=True)
            print(await call.notice(), flush=True)
            await task.complete((await call.result()).output)
        print(f"Outcome: {(await alarm.result()).output}")
        print(f"The record: handoff work {alarm.packet.work}")


asyncio.run(main())
