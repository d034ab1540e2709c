"""`Team` for the OpenAI Agents SDK."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache
from typing import Any

from agents import (
    Agent,
    Handoff,
    ModelBehaviorError,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    Session,
    SQLiteSession,
    handoff,
)
from agents.result import RunResultBase

from ...client import Client, InvalidInput
from ...client._local.files import AnyPath
from ..teams import BaseTeam, Turn
from ..teams.context import as_text
from ..teams.history import Entry, jsonable
from ..teams.runs import required_run
from ..teams.team import OnText, pause_error
from .handoffs import Handoffs
from .items import GATE, entries_of, without_pauses
from .tools import Transfer


class Team(BaseTeam[Agent[Any]]):
    """Runs OpenAI Agents SDK agents, and turns each handoff between them into a signed one.

    The user talks to the first agent. `file` is the team file, as a path or a mapping. `sessions`
    returns the `Session` for a conversation id. `connect` returns the client for an agent's name.
    `context`, `run_config` and `max_turns` go to `Runner.run`, for every agent.
    """

    def __init__(
        self,
        agents: Sequence[Agent[Any]],
        file: AnyPath | Mapping[str, Any],
        *,
        sessions: Callable[[str], Session] | None = None,
        connect: Callable[[str], Client] = Client,
        context: Any = None,
        run_config: RunConfig | None = None,
        max_turns: int = 10,
    ) -> None:
        super().__init__(Handoffs(file, connect=connect), {agent.name: agent for agent in agents})
        self._sessions, self._context = sessions or cache(SQLiteSession), context
        self._options: dict[str, Any] = {"run_config": run_config, "max_turns": max_turns}

    async def _stored(self, conversation: str) -> tuple[Sequence[Entry], bool]:
        items: list[Any] = await self._sessions(conversation).get_items()
        is_paused = bool(await self._pauses(conversation).get_items())
        return entries_of(without_pauses(items), None), is_paused

    async def _run(self, turn: Turn, message: str | None, on_text: OnText) -> Any:
        agents, pauses = self._wired(), self._pauses(turn.conversation)
        agent, given = agents[self._holder(turn)], message or []
        state: RunState[Any] | None = None
        if stored := await pauses.get_items():
            saved: Any = stored[-1]
            agent = agents[saved["agent"]]
            await turn.wait_for_change(saved["awaited"])  # each try would take one of `max_turns`
            context = RunContextWrapper(self._context)
            state = await RunState.from_json(agent, saved["state"], context_override=context)
            for each in state.get_interruptions():
                state.approve(each)
        session = self._sessions(turn.conversation)
        result = await self._run_once(agent, state or given, session, on_text)
        await pauses.clear_session()
        if result and result.interruptions and turn.paused:
            saved = {"role": "system", "content": "", "agent": self._file.name_of(agent.name)}
            saved["state"] = result.to_state().to_json(context_serializer=lambda _: {})
            await pauses.add_items([saved | {"awaited": turn.awaited}])
        return result and result.final_output

    def _converse(self, name: str) -> Callable[[str], Awaitable[Any]]:
        agent, session = self._wired()[name], SQLiteSession(name)

        async def say(message: str) -> Any:
            result = await self._run_once(agent, message, session, None)
            return result and result.final_output

        return say

    async def _run_once(
        self, agent: Agent[Any], given: Any, session: Session, on_text: OnText
    ) -> RunResultBase | None:
        options = self._options | {"session": session}
        options |= {} if isinstance(given, RunState) else {"context": self._context}
        try:
            if on_text is None:
                result: Any = await Runner.run(agent, given, **options)
            else:
                result = Runner.run_streamed(agent, given, **options)
                try:
                    async for event in result.stream_events():
                        if getattr(getattr(event, "data", None), "type", "") == _TEXT:
                            on_text(event.data.delta)
                finally:
                    result.cancel() if not result.is_complete else None
        except ModelBehaviorError:
            if not (final := required_run().active.final):
                raise
            # The receiver's answer need not have the sender's output type.
            await session.add_items([{"role": "assistant", "content": as_text(jsonable(final[0]))}])
            return None
        if any(each.name != GATE for each in result.interruptions):
            raise pause_error()
        found: RunResultBase = result
        return found

    def _pauses(self, conversation: str) -> Session:
        """Return the session that holds a paused run's state, beside the conversation's own."""
        return self._sessions(f"{conversation}.paused")

    def _wired(self) -> dict[str, Agent[Any]]:
        """Return copies of the agents, whose handoffs are tools unless they last or hand back."""
        copies = {
            name: it.clone(handoffs=[], tools=list(it.tools)) for name, it in self._agents.items()
        }
        lasting = {(it.sender, it.receiver) for it in self._file.handoffs if it.until}
        keepers = {name for pair in lasting for name in pair}
        for name, agent in self._agents.items():
            for each in (it if isinstance(it, Handoff) else handoff(it) for it in agent.handoffs):
                if each.input_filter:
                    raise InvalidInput(
                        f"{name} has an input_filter. Say what is passed on under `share`."
                    )
                to = self._file.name_of(each.agent_name) or ""
                is_back = any(name == it for _, it in lasting) and to in keepers
                if (
                    (name, to) in lasting
                    or (is_back and not self._file.route(name, to))
                    or (to, name) in lasting
                ):
                    copies[name].handoffs.append(_to_copy(each, copies[to]))
                else:
                    copies[name].tools.append(_as_tool(each))
        return copies


_TEXT = "response.output_text.delta"


def _to_copy(original: Handoff[Any, Any], agent: Agent[Any]) -> Handoff[Any, Any]:
    async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        await original.on_invoke_handoff(context, arguments)
        return agent

    made = handoff(agent, tool_name_override=original.tool_name, is_enabled=original.is_enabled)
    made.tool_description, made.input_json_schema = (
        original.tool_description,
        original.input_json_schema,
    )
    made.on_invoke_handoff = invoke
    return made


def _as_tool(original: Handoff[Any, Any]) -> Transfer:
    return Transfer(
        name=original.tool_name,
        description=original.tool_description,
        params_json_schema=original.input_json_schema,
        strict_json_schema=original.strict_json_schema,
        is_enabled=original.is_enabled,
        on_invoke_tool=original.on_invoke_handoff,
        to=original.agent_name,
    )
