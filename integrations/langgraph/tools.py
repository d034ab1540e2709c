"""The check of each tool call, wherever it is made."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from ...client import HandoffError, InvalidInput
from ...client._transport.signer import new_idempotency_key
from ...core.tools.results import was_rejected
from ..teams.calls import run_call
from ..teams.clients import run_blocking
from ..teams.config.inventory import Found, FoundAgent, FoundTool
from ..teams.errors import is_for_the_model
from ..teams.history import Call
from ..teams.intercept import intercept
from ..teams.runs import current_run
from ..teams.tools import Outcome, ToolCheck, checking
from .messages import named_receiver

_Method = Callable[..., Any]

_MCP_CLIENTS = ("langchain.mcp.", "langchain_mcp_adapters.")


def agent_name() -> str:
    return str(ensure_config().get("metadata", {}).get("lc_agent_name", ""))


def missing_middleware(agent: str) -> InvalidInput:
    return InvalidInput(
        f"{agent} works only under a handoff, but has no middleware to take one. Create it with"
        " the same SignedHandoffs as the other agents or, in a Team, with Handoffs()."
    )


def describe(value: Any) -> Iterator[Found]:
    kind = value if issubclass(type(value), type) else type(value)
    if kind is not value and issubclass(kind, BaseTool):
        yield FoundTool(value.name, _function(value), named_receiver(value.name))
    elif kind is not value and issubclass(kind, CompiledStateGraph):
        yield FoundAgent(value.get_name())
    elif kind.__name__ in ("MCPAdapter", "MultiServerMCPClient"):  # these are in optional packages
        yield FoundTool()


def found_tool(tool: BaseTool) -> FoundTool:
    return FoundTool(tool.name, _function(tool), None, partial(_schema, tool))


def _function(tool: BaseTool) -> object:
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None)


async def _arun(
    original: _Method, tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    """Check a tool call. Each reaches this or `_run`, after all middleware, in a graph or not."""
    return await _check(tool, tool_input, _with_input(original, args, kwargs), kwargs)


def _run(original: _Method, tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    in_thread = partial(asyncio.to_thread, _with_input(original, args, kwargs))
    return run_blocking(_check(tool, tool_input, in_thread, kwargs))


async def _check(tool: BaseTool, given: Any, invoke: _Method, options: Mapping[str, Any]) -> Any:
    run, call_id = current_run(), options.get("tool_call_id")

    async def checked() -> Any:
        with checking(tool.name, _function(tool), by_a_model=call_id is not None) as check:
            if check is None:
                return await invoke(given)
            return await _call_checked(check, tool, given, call_id, invoke)

    try:
        if run is None or (run.call and call_id in (None, run.call.id)):
            return await checked()
        # No middleware has seen this call: it is a graph's own, or that of an agent without it.
        call = Call(call_id or new_idempotency_key(), tool.name, given)
        return await run_call(run, agent_name(), call, found_tool(tool), checked)
    except HandoffError as error:
        if call_id is None or not (run and is_for_the_model(error)):
            raise
        return ToolMessage(str(error), status="error", tool_call_id=call_id, name=tool.name)


def _invoke(hook: _Method, original: _Method, tool: BaseTool, *args: Any, **kwargs: Any) -> Any:
    """Check a subclass that overrides `invoke`, since it may never call `run`."""
    if not args or original.__module__.startswith("langchain_core."):
        return original(*args, **kwargs)
    given, *rest = args
    call = given if isinstance(given, dict) and given.get("type") == "tool_call" else {}

    def run(checked: Any, **_: Any) -> Any:
        return original(call | {"args": checked} if call else checked, *rest, **kwargs)

    return hook(run, tool, call.get("args", given), tool_call_id=call.get("id"))


def _with_input(original: _Method, args: Any, kwargs: Any) -> _Method:
    return lambda given, **more: original(given, *args, **kwargs | more)


async def _call_checked(
    check: ToolCheck, tool: BaseTool, given: Any, call_id: str | None, run: _Method
) -> Any:
    schema = _schema(tool)
    if isinstance(given, str):  # the short way to call a tool of one argument
        given = dict(zip(schema.get("properties", ()), [given], strict=False))
    arguments = tool._filter_injected_args(given)
    injected = {name: value for name, value in given.items() if name not in arguments}
    # Only the result of a call with an id shows that the tool has handled an error.
    needs_id = call_id is None and bool(tool.handle_tool_error)
    ran = valid = False

    async def run_checked(checked: dict[str, Any]) -> Any:
        nonlocal ran, valid
        ran = True
        with suppress(Exception):  # the tool is about to fail in the same way, and to report it
            tool._parse_input(injected | checked, call_id)
            valid = True
        return await run(injected | checked, tool_call_id="direct" if needs_id else call_id)

    def outcome_of(result: Any) -> Outcome:
        if isinstance(result, GraphInterrupt):  # LangGraph calls the tool again from its start
            return "not_done"
        errors = [each for each in _tool_messages(result) if each.status == "error"]
        is_mcp = str(getattr(_function(tool), "__module__", "")).startswith(_MCP_CLIENTS)
        if not (errors or isinstance(result, Exception)):
            return "done"
        rejected = is_mcp and errors and was_rejected(str(errors[0].text))
        return "not_done" if rejected or not valid else "unknown"

    result = await check.call(tool.name, schema, arguments, run_checked, outcome_of, _content)
    if call_id is not None and not ran:
        return ToolMessage(result, tool_call_id=call_id, name=tool.name)
    return result.content if needs_id and isinstance(result, ToolMessage) else result


def _content(result: Any) -> Any:
    if messages := _tool_messages(result):
        return messages[-1].content
    return "Done." if isinstance(result, Command) else result


def _tool_messages(result: Any) -> list[ToolMessage]:
    """Return the messages in a result. A tool may return them, or commands that add them."""
    found = []
    for each in _as_list(result):
        update = each.update if isinstance(each, Command) else {"messages": each}
        found += _as_list(update.get("messages") if isinstance(update, dict) else update)
    return [each for each in found if isinstance(each, ToolMessage)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _schema(tool: BaseTool) -> dict[str, Any]:
    schema: Any = tool.tool_call_schema
    return schema if isinstance(schema, dict) else dict(schema.model_json_schema())


intercept(BaseTool, "arun", _arun)
intercept(BaseTool, "run", _run)
intercept(BaseTool, "ainvoke", partial(_invoke, _arun))
intercept(BaseTool, "invoke", partial(_invoke, _run))
