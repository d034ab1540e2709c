"""Signed handoffs for Google's Agent Development Kit. See docs/how-to/agent-frameworks.md."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from google.adk.agents import BaseAgent, LlmAgent, RunConfig
from google.adk.agents.callback_context import CallbackContext
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin, PluginManager
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.tool_context import ToolContext
from google.genai import types
from pydantic_core import to_jsonable_python

from ..client import Client, HandoffError, InvalidInput
from ..client._local.files import AnyPath
from ..core.tools.results import error_text, is_error, was_rejected
from .teams import BaseTeam, Paused
from .teams.conversations import Message, ToolCall, Turn
from .teams.file import normalize_name
from .teams.intercept import intercept
from .teams.inventory import FoundTool
from .teams.tools import Outcome, ToolCheck, checking, is_for_the_model, pause_error

__all__ = ["Paused", "Team"]

_PENDING = "pending_handoff_to"
_ADK_TOOLS = ("transfer_to_agent", "set_model_response", "finish_task", "exit_loop")
_CALL: ContextVar[ToolContext | None] = ContextVar("the running call", default=None)


class Team(BaseTeam[LlmAgent]):
    """Runs Google ADK agents, and turns each transfer between them into a signed handoff.

    The user talks to `root`; its sub-agents, at any depth, are the rest of the team. `file` is the
    team file, as a path or a mapping. `sessions` stores the conversations of `user_id` in
    `app_name`. `connect` returns the client for an agent's name. `plugins` and `run_config` go to
    the `Runner`, for every agent.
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
        agents = {it.name: it for it in tree if isinstance(it, LlmAgent)}
        super().__init__(agents, file, connect, _describe, (app_name, user_id))
        self._known = {normalize_name(agent.name): agent for agent in tree}
        self._sessions = sessions or InMemorySessionService()
        self._app, self._user, self._plugins, self._config = app_name, user_id, plugins, run_config

    async def _open(self, name: str, agent: LlmAgent, stored: str | None) -> "_Conversation":
        # A sub-agent that only answers as a tool stays, unless the team file makes it a receiver.
        members = set(map(normalize_name, self._file.names))
        helpers = [it.clone() for it in _helpers(agent) if normalize_name(it.name) not in members]
        sub_agents = [*map(self._placeholder, self._file.receivers(name)), *helpers]
        callbacks = [_stop_at_transfer, *agent.canonical_after_tool_callbacks]
        checked = agent.clone({"sub_agents": sub_agents, "after_tool_callback": callbacks})
        runner = Runner(
            app=App(name=self._app, root_agent=checked, plugins=list(self._plugins)),
            session_service=self._sessions if stored else InMemorySessionService(),
            auto_create_session=True,
        )
        return _Conversation(runner, checked, self._user, stored or name, self._config)

    def _placeholder(self, receiver: str) -> LlmAgent:
        """Return a placeholder for ADK to offer the model. The real agent needs a handoff."""
        known = self._known.get(normalize_name(receiver))
        identifier = re.sub(r"\W|^(?=\d)", "_", receiver.removeprefix("group:"))
        return LlmAgent(
            name=known.name if known else identifier,
            description=known.description if known else "",
            before_agent_callback=_reject_callback_transfer,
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
        inner = {each.name for helper in _helpers(self.agent) for each in _tree(helper)}
        events = session.events if session else []
        return list(_turns([it for it in events if it.author not in inner]))

    async def say(self, message: str) -> str:
        return await self._run([types.Part(text=message)])

    async def answer(self, results: Mapping[str, str]) -> str:
        if results:
            return await self._run(await self._responses(results))
        # ADK continues only from a message, so send the last result again.
        last = (await self.turns())[-1]
        assert isinstance(last, ToolCall)
        return await self._run([_response(last.id, last.tool, last.result)])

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
        reply, message = "", types.Content(role="user", parts=parts)
        events = self.runner.run_async(
            user_id=self.user, session_id=self.id, new_message=message, run_config=self.config
        )
        async with aclosing(events):
            async for event in events:
                if event.long_running_tool_ids:
                    raise pause_error()
                if event.is_final_response():
                    reply = _message(event).text
        return reply

    async def _responses(self, results: Mapping[str, str]) -> list[types.Part]:
        tools = {turn.id: turn.tool for turn in await self.turns() if isinstance(turn, ToolCall)}
        return [_response(call, tools[call], {"result": text}) for call, text in results.items()]

    async def _session(self) -> Session | None:
        return await self.runner.session_service.get_session(
            app_name=self.runner.app_name, user_id=self.user, session_id=self.id
        )


def _helpers(agent: LlmAgent) -> list[BaseAgent]:
    return [each for each in agent.sub_agents if getattr(each, "mode", None) == "single_turn"]


def _tree(agent: BaseAgent) -> Iterator[BaseAgent]:
    yield agent
    for below in agent.sub_agents:
        yield from _tree(below)


def _response(call: str, tool: str, result: dict[str, Any]) -> types.Part:
    return types.Part(function_response=types.FunctionResponse(id=call, name=tool, response=result))


def _turns(events: list[Event]) -> Iterator[Turn]:
    for number, event in enumerate(events):
        if (message := _message(event)).text or message.files:
            yield message
        for call in event.get_function_calls():
            result = _result_of(call.id, events[number + 1 :])
            to = (result or {}).get(_PENDING)
            arguments = {k: v for k, v in (call.args or {}).items() if not to or v != to}
            yield ToolCall(call.id or "", call.name or "", arguments, None if to else result, to)


def _result_of(call: str | None, later: list[Event]) -> dict[str, Any] | None:
    """Return a call's last result before its id is used again, as some providers do."""
    result = None
    for event in later:
        if any(each.id == call for each in event.get_function_calls()):
            break
        for each in event.get_function_responses():
            if each.id == call:
                # An object's `str` would hide its keys from the filter.
                result = to_jsonable_python(
                    each.response or {}, exclude_none=True, bytes_mode="base64", fallback=str
                )
                result |= {"files not passed on": len(each.parts)} if each.parts else {}
    return result


def _message(event: Event) -> Message:
    blocks = [
        {"type": (file.mime_type or "").partition("/")[0] + " file"}
        if (file := part.inline_data or part.file_data)
        else {"text": part.text or ""}
        for part in (event.content.parts if event.content else None) or ()
        if not part.thought
    ]
    return Message.of("user" if event.author == "user" else "assistant", blocks)


def _describe(value: Any) -> Iterator[FoundTool]:
    kind = value if issubclass(type(value), type) else type(value)
    if issubclass(kind, BaseToolset):
        yield FoundTool()
    elif kind is not value and issubclass(kind, BaseTool):
        yield FoundTool(value.name, getattr(value, "func", None), issubclass(kind, AgentTool))
    elif kind is not value and issubclass(kind, LlmAgent):
        yield from (FoundTool(it.__name__, it) for it in value.tools if hasattr(it, "__name__"))


async def _before_model(
    original: Callable[..., Awaitable[Any]],
    _plugins: PluginManager,
    *,
    callback_context: CallbackContext,
    llm_request: LlmRequest,
) -> Any:
    if check := ToolCheck.current():
        tools = (tool for tool in llm_request.config.tools or () if isinstance(tool, types.Tool))
        kinds = [kind for tool in tools for kind in tool.model_dump(exclude_none=True)]
        if getattr(callback_context.get_invocation_context().agent, "code_executor", None):
            kinds.append("code_executor")
        check.require_none_hosted([it for it in kinds if it != "function_declarations"])
        offered = (it for name, it in llm_request.tools_dict.items() if name not in _ADK_TOOLS)
        check.inventory.check_offered([found for tool in offered for found in _describe(tool)])
    return await original(callback_context=callback_context, llm_request=llm_request)


async def _run_tool(
    original: Callable[..., Awaitable[Any]], tool: BaseTool, *positional: Any, **named: Any
) -> Any:
    """Check a tool call. Every callback, and ADK's own confirmation check, has already run."""
    given = dict(zip(("args", "tool_context"), positional, strict=False)) | named
    context = given.get("tool_context")
    # A tool that calls another one passes its own context on.
    is_direct = context is None or context is _CALL.get()
    agent, token = getattr(context, "agent_name", ""), _CALL.set(context)
    try:
        by_a_model = not is_direct and tool.name not in _ADK_TOOLS
        with checking(tool.name, getattr(tool, "func", None), str(agent), by_a_model) as check:
            if check is None:
                return await original(*positional, **named)
            return await check.call(
                tool.name,
                _schema(tool),
                given.get("args"),
                lambda checked: original(**given | {"args": checked}),
                lambda result: _outcome(tool, context, result),
            )
    except HandoffError as error:
        if is_direct or not (ToolCheck.current() and is_for_the_model(error)):
            raise
        return {"error": str(error)}
    finally:
        _CALL.reset(token)


def _outcome(tool: BaseTool, context: ToolContext | None, result: Any) -> Outcome:
    if is_error(result) and hasattr(tool, "raw_mcp_tool"):
        return "not_done" if was_rejected(error_text(result)) else "unknown"
    text = result.get("error") if isinstance(result, dict) else result
    # ADK returns these without calling the tool's function.
    instead = (
        f"Invoking `{tool.name}()` failed due to argument validation errors",
        f"Invoking `{tool.name}()` failed as the following mandatory input",
        "This tool call requires confirmation",
        "Pending User Authorization.",
    )
    if isinstance(text, str) and text.startswith(instead):
        return "not_done"
    waits = context and (
        context.actions.requested_tool_confirmations or context.actions.requested_auth_configs
    )
    broke = isinstance(tool, AgentTool) and (not result or str(result).startswith("Error"))
    return "unknown" if waits or broke or tool.is_long_running else "done"


def _stop_at_transfer(
    tool_context: ToolContext, tool_response: Any, **_: Any
) -> dict[str, Any] | None:
    """Stop the run when any tool asks for a transfer."""
    actions = tool_context.actions
    if (to := actions.transfer_to_agent) is None:
        # Data that a tool has fetched must not be mistaken for our marker.
        is_marked = isinstance(tool_response, dict) and _PENDING in tool_response
        return {"result": tool_response} if is_marked else None
    actions.transfer_to_agent, actions.skip_summarization = None, True
    return {_PENDING: to}


def _schema(tool: BaseTool) -> dict[str, Any]:
    declared = tool._get_declaration()
    if declared and declared.parameters:
        schema = declared.parameters.json_schema
        return schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dict((declared and declared.parameters_json_schema) or {})


def _reject_callback_transfer(**_: Any) -> NoReturn:
    raise InvalidInput("In a team, only a tool may transfer to another agent, and no callback.")


intercept(BaseTool, "run_async", _run_tool)
intercept(PluginManager, "run_before_model_callback", _before_model)
