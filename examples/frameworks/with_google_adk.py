"""The agents need no changes. `Team` takes the place of `Runner`."""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from help_desk import refund, serve_ticket
from scripted_models import for_google_adk as model

from handoff_workbench.integrations.google_adk import Team

refunder = LlmAgent(name="refunder", model=model("refunder"), tools=[refund])
support = LlmAgent(name="support", model=model("support"), sub_agents=[refunder])

team = Team(support, "team.yaml", sessions=SqliteSessionService("adk.db"))
asyncio.run(serve_ticket(team))
