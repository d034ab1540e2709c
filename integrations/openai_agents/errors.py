"""See the error that ends a run, since the app may catch it within its turn."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from agents import Agent, RunResultStreaming
from agents.run import AgentRunner  # not public, but no hook is told of an error

from ..teams.intercept import intercept
from ..teams.runs import note_failure


def install() -> None:
    intercept(AgentRunner, "run", _run)
    intercept(RunResultStreaming, "stream_events", _stream_events)


async def _run(
    original: Callable[..., Awaitable[Any]],
    _: AgentRunner,
    starting_agent: Agent[Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    try:
        return await original(starting_agent, *args, **kwargs)
    except Exception as error:
        note_failure(starting_agent.name, error)
        raise


async def _stream_events(
    original: Callable[..., Any], result: RunResultStreaming, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    try:
        async with aclosing(original(*args, **kwargs)) as events:
            async for event in events:
                yield event
    except Exception as error:
        note_failure(result.current_agent.name, error)
        raise
