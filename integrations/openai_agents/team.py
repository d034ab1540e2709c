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
    Session,
    SQLiteSession,
    handoff,
)
from agents.result import RunResultStreaming
from openai.types.responses import ResponseTextDeltaEvent

from ...client import Client, InvalidInput
from ...client._local.files import AnyPath
from ..teams import BaseTeam
from ..teams.context import as_text
from ..teams.history import jsonable
from ..teams.runs import required_run
from ..teams.team import OnText, Stored, pause_error
from ..teams.tools import set_to
from ..teams.turns import Turn
from .handoffs import Handoffs
from .items import GATE, WOKEN, entries_of, unfinished_calls, without_pauses
from .models import SESSION
from .tools import Transfer


class Team(BaseTeam[Agent[Any]]):
    """Runs OpenAI Agents SDK agents, and turns each handoff between them into a signed one.

    The user talks to the first agent. `file` is the team file, as a path or a mapping. `sessions`
    returns the `Session` for a conversation id. `connect` returns a new client for a given name.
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
        self._sessions = sessions or cache(SQLiteSession)
        self._options = {"context": context, "run_config": run_config, "max_turns": max_turns}

    async def _stored(self, conversation: str) -> Stored:
        items: list[Any] = await self._sessions(conversation).get_items()
        is_interrupted = bool(_waking(items) or unfinished_calls(items)[0])
        return Stored(entries_of(without_pauses(items), None), is_interrupted)

    async def _run(self, turn: Turn, message: str | None, on_text: OnText) -> Any:
        agent, session = self._wired()[turn.run.active.name], self._sessions(turn.conversation)
        given = _waking(await session.get_items()) if message is None else message
        with set_to(SESSION, session):
            return await self._run_once(agent, given, session, on_text)

    def _converse(self, name: str) -> Callable[[str], Awaitable[Any]]:
        agent, session = self._wired()[name], SQLiteSession(name)
        return lambda message: self._run_once(agent, message, session, None)

    async def _run_once(
        self, agent: Agent[Any], given: Any, session: Session, on_text: OnText
    ) -> Any:
        try:
            if on_text:
                result: Any = Runner.run_streamed(agent, given, session=session, **self._options)
                await _stream(result, on_text)
            else:
                result = await Runner.run(agent, given, session=session, **self._options)
        except ModelBehaviorError:
            if not (final := required_run().active.final):
                raise
            # The receiver's answer need not have the sender's output type.
            await session.add_items([{"role": "assistant", "content": as_text(jsonable(final[0]))}])
            return None
        if any(each.name != GATE for each in result.interruptions):
            raise pause_error()
        return result.final_output

    def _wired(self) -> dict[str, Agent[Any]]:
        """Return copies of the agents, whose handoffs are tools unless they last or hand back."""
        agents, file = self._agents, self._file
        copies = {name: it.clone(handoffs=[], tools=list(it.tools)) for name, it in agents.items()}
        lasting = {(it.sender, it.receiver) for it in file.handoffs if it.until}
        for name, agent in agents.items():
            for each in (it if isinstance(it, Handoff) else handoff(it) for it in agent.handoffs):
                if each.input_filter:
                    why = "Say what is passed on under `share`."
                    raise InvalidInput(f"{name} has an input_filter. {why}")
                to = file.name_of(each.agent_name) or ""
                keeps = any(name == receiver for _, receiver in lasting)
                is_back = (to, name) in lasting or (keeps and to == self._first)
                if (name, to) in lasting or is_back:
                    copies[name].handoffs.append(_to_copy(each, copies[to]))
                else:
                    copies[name].tools.append(_as_tool(each))
        return copies


async def _stream(result: RunResultStreaming, on_text: Callable[[str], None]) -> None:
    try:
        async for event in result.stream_events():
            if event.type == "raw_response_event" and isinstance(
                event.data, ResponseTextDeltaEvent
            ):
                on_text(event.data.delta)
    finally:
        if not result.is_complete:
            result.cancel()


def _waking(items: Sequence[Any]) -> list[Any]:
    """Return the input that continues a conversation that ends at a pause."""
    held = (it["call_id"] for it in items[-1:] if it.get("name") == GATE)
    return [{"type": "function_call_output", "call_id": each, "output": WOKEN} for each in held]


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
