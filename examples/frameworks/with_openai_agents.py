"""The agents need no changes. `Team` takes the place of `Runner`."""

import asyncio

from agents import Agent, RunConfig, SQLiteSession, function_tool
from help_desk import refund, serve_ticket
from scripted_models import for_openai_agents as model

from handoff_workbench.integrations.openai_agents import Team

refunder = Agent[None]("Refunder", model=model("refunder"), tools=[function_tool(refund)])
support = Agent[None]("Support", model=model("support"), handoffs=[refunder])

team = Team(
    [support, refunder],
    "team.yaml",
    sessions=lambda ticket: SQLiteSession(ticket, "openai.db"),
    run_config=RunConfig(tracing_disabled=True),
)
asyncio.run(serve_ticket(team))
