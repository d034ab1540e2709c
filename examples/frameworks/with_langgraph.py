"""Each agent gets the `Handoffs` middleware. `Team` takes the place of the graph around them."""

import asyncio

from help_desk import refund, serve_ticket
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from scripted_models import for_langgraph as model

from handoff_workbench.integrations.langgraph import Handoffs, Team


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string("langgraph.db") as saver:
        support = create_agent(
            model("support"), middleware=[Handoffs("refunder")], checkpointer=saver, name="support"
        )
        refunder = create_agent(
            model("refunder"), [refund], middleware=[Handoffs()], name="refunder"
        )
        await serve_ticket(Team([support, refunder], "team.yaml"))


asyncio.run(main())
