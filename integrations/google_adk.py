"""Signed handoffs for Google's Agent Development Kit. See docs/frameworks.md."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NoReturn

from google.adk.agents import BaseAgent, LlmAgent, RunConfig
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from ..client import Client, HandoffError, InvalidInput
from ..client.files import AnyPath
from ..core.conversations import Called, Said, Turn
from .teams import BaseTeam, Paused
from .teams.file import as_agent
from .teams.tools import ToolCheck, foreign_pause, is_for_the_model

__all__ = ["Paused", "Team"]

_PENDING = "pending_handoff_to"
_ADKS_OWN = ("transfer_to_agent", "set_model_response")


class Team(BaseTeam[LlmAgent]):
    """The user talks to `root`. Its sub-agents, at any depth, are the rest of the team.

    The conversations of `user_id` are kept by `sessions`. `plugins` and `run_config` go to the
    `Runner`, for every agent.
    """

    def __init__(
        self,
        root: LlmAgent,
        file: AnyPath | Mapping[str, Any],
        *,
        sessions: BaseSessionService | None = None,
        connect: Callable[[str], Client] = Client,
        app_name: str = "team",
        user_id: str = "user",
        plugins: Sequence[BasePlugin] = (),
        run_config: RunConfig | None = None,
    ) -> None:
        tree = list(_tree(root))
        super().__init__({it.name: it for it in tree if isinstance(it, LlmAgent)}, file, connect)
        self._known = {as_agent(agent.name): agent for agent in tree}
        self._sessions = sessions or InMemorySessionService()
        self._app, self._user, self._plugins, self._config = app_name, user_id, plugins, run_config

    async def _open(self, name: str, agent: LlmAgent, stored: str | None) -> "_Conversation":
        checked = agent.clone(
            {
                "sub_agents": [self._stand_in(each) for each in self._file.receivers(name)],
                "before_model_callback": [_none_hosted, *agent.canonical_before_model_callbacks],
                "before_tool_callback": [*agent.canonical_before_tool_callbacks, _checked],
                "after_tool_callback": [_stopping, *agent.canonical_after_tool_callbacks],
                "on_tool_error_callback": [_told, *agent.canonical_on_tool_error_callbacks],
            }
        )
        runner = Runner(
            app=App(name=self._app, root_agent=checked, plugins=list(self._plugins)),
            session_service=self._sessions if stored else InMemorySessionService(),
            auto_create_session=True,
        )
        return _Conversation(runner, checked, self._user, stored or name, self._config)

    def _stand_in(self, receiver: str) -> LlmAgent:
        """For ADK to offer to the model. The real one runs only under a handoff."""
        known = self._known.get(as_agent(receiver))
        return LlmAgent(
            name=known.name
            if known
            else re.sub(r"\W|^(?=\d)", "_", receiver.removeprefix("group:")),
            description=known.description if known else "",
            before_agent_callback=_not_by_a_tool,
        )


@dataclass
class _Conversation:
    runner: Runner
    agent: LlmAgent
    user: str
    id: str
    config: RunConfig | None

    async def turns(self) -> list[Turn]:
        session = await self._session()
        return list(_turns(session.events if session else []))

    async def say(self, message: str) -> str:
        return await self._run([types.Part(text=message)])

    async def answer(self, results: Mapping[str, str]) -> str:
        if results:
            return await self._run(await self._responses(results))
        # ADK goes on only from a message, so the last result is given again.
        last = (await self.turns())[-1]
        assert isinstance(last, Called)
        again = types.FunctionResponse(id=last.id, name=last.tool, response=last.result)
        return await self._run([types.Part(function_response=again)])

    async def conclude(self, results: Mapping[str, str], reply: str) -> None:
        responses = types.Content(role="user", parts=await self._responses(results))
        said = types.Content(role="model", parts=[types.Part(text=reply)])
        session = await self._session()
        assert session
        for content in (responses, said):
            last = session.events[-1]
            event = Event(author=self.agent.name, invocation_id=last.invocation_id, content=content)
            await self.runner.session_service.append_event(session, event)

    async def _run(self, parts: list[types.Part]) -> str:
        if self.agent.code_executor:
            ToolCheck.current().require_none_hosted(["a code executor"])
        reply, message = "", types.Content(role="user", parts=parts)
        events = self.runner.run_async(
            user_id=self.user, session_id=self.id, new_message=message, run_config=self.config
        )
        async with aclosing(events):
            async for event in events:
                if event.long_running_tool_ids:
                    raise foreign_pause()
                if event.is_final_response():
                    reply = _text(event)
        return reply

    async def _responses(self, results: Mapping[str, str]) -> list[types.Part]:
        tools = {turn.id: turn.tool for turn in await self.turns() if isinstance(turn, Called)}
        return [
            types.Part(
                function_response=types.FunctionResponse(
                    id=call, name=tools[call], response={"result": text}
                )
            )
            for call, text in results.items()
        ]

    async def _session(self) -> Session | None:
        return await self.runner.session_service.get_session(
            app_name=self.runner.app_name, user_id=self.user, session_id=self.id
        )


def _tree(agent: BaseAgent) -> Iterator[BaseAgent]:
    yield agent
    for below in agent.sub_agents:
        yield from _tree(below)


def _turns(events: list[Event]) -> Iterator[Turn]:
    for number, event in enumerate(events):
        if text := _text(event):
            yield Said("user" if event.author == "user" else "assistant", text)
        for call in event.get_function_calls():
            result = _result_of(call.id, events[number + 1 :])
            to = (result or {}).get(_PENDING)
            arguments = {k: v for k, v in (call.args or {}).items() if not to or v != to}
            yield Called(call.id or "", call.name or "", arguments, None if to else result, to)


def _result_of(call: str | None, later: list[Event]) -> dict[str, Any] | None:
    """The last before any other call with that id, since some providers use one again."""
    result = None
    for event in later:
        if any(each.id == call for each in event.get_function_calls()):
            break
        for each in event.get_function_responses():
            result = (each.response or {}) if each.id == call else result
    return result


def _text(event: Event) -> str:
    parts = event.content.parts if event.content else None
    return "".join(part.text or "" for part in parts or () if not part.thought)


def _none_hosted(llm_request: LlmRequest, **_: Any) -> None:
    tools = (tool for tool in llm_request.config.tools or () if isinstance(tool, types.Tool))
    kinds = [kind for tool in tools for kind in tool.model_dump(exclude_none=True)]
    ToolCheck.current().require_none_hosted([it for it in kinds if it != "function_declarations"])


async def _checked(tool: BaseTool, args: dict[str, Any], tool_context: ToolContext) -> Any:
    """ADK takes what this returns in place of running the tool."""
    check = ToolCheck.current()
    if tool.name in _ADKS_OWN or not check.steps_in(tool.name, getattr(tool, "func", None)):
        return None
    try:
        result = await check.call(
            tool.name,
            _schema(tool),
            args,
            lambda checked: tool.run_async(args=checked, tool_context=tool_context),
        )
    except HandoffError as no:
        if not is_for_the_model(no):
            raise
        return _told(no)
    return result if result and isinstance(result, dict) else {"result": result}


def _stopping(tool_context: ToolContext, tool_response: Any, **_: Any) -> dict[str, Any] | None:
    """Whichever tool asked for a transfer, the run stops here."""
    actions = tool_context.actions
    if (to := actions.transfer_to_agent) is None:
        # What a tool has fetched must not pass for our own mark.
        is_marked = isinstance(tool_response, dict) and _PENDING in tool_response
        return {"result": tool_response} if is_marked else None
    actions.transfer_to_agent, actions.skip_summarization = None, True
    return {_PENDING: to}


def _told(error: Exception, **_: Any) -> dict[str, str] | None:
    return {"error": str(error)} if is_for_the_model(error) else None


def _schema(tool: BaseTool) -> dict[str, Any]:
    declared = tool._get_declaration()
    if declared and declared.parameters:
        return declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    return dict((declared and declared.parameters_json_schema) or {})


def _not_by_a_tool(**_: Any) -> NoReturn:
    raise InvalidInput("In a team, only a tool may transfer to another agent, and no callback.")
