"""Each model request of an agent, streamed or not."""

import copy
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agents import (
    FunctionTool,
    Handoff,
    ItemHelpers,
    Model,
    ModelResponse,
    RunContextWrapper,
    Session,
)
from agents import Usage as SdkUsage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
)

from ...client import HandoffError
from ..teams.batches import Batch
from ..teams.calls import batch_of, run_call
from ..teams.clients import background
from ..teams.config.inventory import FoundTool
from ..teams.config.prices import Usage
from ..teams.errors import Paused, is_for_the_model
from ..teams.history import Call, Entry
from ..teams.intercept import intercept
from ..teams.requests import ModelRequest, new_call_id
from ..teams.runs import Run
from .items import GATE, PENDING, Item, entries_of, items_of, unfinished_calls, without_pauses
from .tools import Asking, asking, found_tool

SESSION: ContextVar[Session] = ContextVar("the session of a Team's run")

_PARAMETERS = inspect.signature(Model.get_response)


def install() -> None:
    intercept(Model, "get_response", _get_response)
    intercept(Model, "stream_response", _stream_response)


class _Exchange:
    """One request and its response."""

    def __init__(self, asking: Asking, model: Model, arguments: dict[str, Any]) -> None:
        self._run, self._agent, self._model = asking.run, asking.agent.name, model
        self.arguments = arguments
        self._handoffs: list[Handoff[Any, Any]] = arguments["handoffs"]
        arguments["tools"] = [it for it in arguments["tools"] if it.name != GATE]
        functions = [it for it in arguments["tools"] if isinstance(it, FunctionTool)]
        self._tools = {it.name: found_tool(it) for it in functions}
        self._transfers = {it.tool_name: it.agent_name for it in self._handoffs}
        self._transfers |= asking.transfers

    async def begin(self) -> list[Any] | None:
        """Prepare `arguments`, or return the output to give in the model's place."""
        run, given = self._run, self.arguments
        items: list[Any] = ItemHelpers.input_to_new_input_list(given["input"])
        entries = self._entries(without_pauses(items))
        calls, stored = unfinished_calls(items)
        if calls:
            response = replace(self._entries(calls)[0], stored=stored)
            is_repeat = calls[0]["call_id"] != response.calls[0].id
            at = (n for n, it in enumerate(entries) if response.calls[0] in it.calls)
            before = entries[: max(at, default=None) if is_repeat else None]
            finding = batch_of(run, self._agent, response.calls[0], lambda: [*before, response])
            output = list(map(ResponseFunctionToolCall.model_validate, calls))
            return await self._or_pause(await background().run(finding), output, is_repeat)
        history = next(
            (it for it in ("previous_response_id", "conversation_id") if given[it]), None
        )
        self._request = request = ModelRequest(
            run,
            self._agent,
            entries,
            str(getattr(self._model, "model", type(self._model).__name__)),
            instructions=given["system_instructions"] or "",
            tools=self._tools,
            exits=[Call("", it.tool_name, {}, it.agent_name) for it in self._handoffs],
            unguarded=[it.name for it in given["tools"] if not isinstance(it, FunctionTool)],
            stored_history=history,
        )
        await request.begin()
        if reply := request.reply:
            return [_call(it.id, it.tool, it.arguments) for it in reply.calls] or [
                _text(reply.text)
            ]
        given["input"] = items_of(request.shown or entries)
        return None

    async def finish(self, output: list[Any], usage: Usage) -> list[Any]:
        """Return the output for the runner to act on."""
        parts = self._entries([it.model_dump(exclude_unset=True) for it in output])
        calls = tuple(call for part in parts for call in part.calls)
        response = Entry("assistant", "".join(part.text for part in parts), calls=calls)
        batch = await self._request.finish(response, usage)
        answer = await self._or_pause(batch, output, False)
        is_long = answer is output and batch.receiver and not self._run.parent
        if is_long and (session := SESSION.get(None)):
            # The SDK stores a call only with its result, and a receiver's process may die first.
            gate: Any = _gate(output, batch, None).model_dump(exclude_unset=True)
            await session.add_items([gate])
        return answer

    async def _or_pause(self, batch: Batch, output: list[Any], is_repeat: bool) -> list[Any]:
        run = self._run
        # The runner looks a handoff up in this very list.
        self._handoffs[:] = [self._checked(each, batch) for each in self._handoffs]
        paused = run.turn.paused if is_repeat and run.is_paused else None
        # Otherwise each call waits for itself, where the model's timeout does not run.
        if run.turn.wait is not None and not (paused or self.arguments["model_settings"].timeout):
            try:
                await background().run(batch.wait())
            except Paused as error:
                paused = error
        if paused is None:
            return output
        run.pause(paused)
        if not _can_interrupt(run):
            run.error = paused
            raise paused
        rest = [it for it in output if not isinstance(it, ResponseFunctionToolCall)]
        return [*rest, _gate(output, batch, paused.status.id)]

    def _checked(self, original: Handoff[Any, Any], batch: Batch) -> Handoff[Any, Any]:
        call = next((it for it in batch.calls.values() if it.tool == original.tool_name), None)
        if call is None:
            return original

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
            def hand_off() -> Awaitable[Any]:
                return original.on_invoke_handoff(context, arguments)

            return await run_call(self._run, self._agent, call, FoundTool(call.tool), hand_off)

        def on_error(context: RunContextWrapper[Any], error: Exception) -> Any:
            if isinstance(error, Paused) or is_for_the_model(error):
                return PENDING if isinstance(error, Paused) else str(error)
            if isinstance(error, HandoffError) or original.failure_error_function is None:
                raise error
            return original.failure_error_function(context, error)

        checked = copy.copy(original)
        checked.on_invoke_handoff, checked.failure_error_function = invoke, on_error
        return checked

    def _entries(self, items: list[Item]) -> list[Entry]:
        # A nested run has its own conversation, so what no handoff precedes is this agent's.
        is_own = self._run.call or self._run.owner is not self._run.turn.first
        return entries_of(items, self._agent if is_own else None, self._transfers)


def _can_interrupt(run: Run) -> bool:
    """Return whether an interruption reaches the app: only `as_tool` passes one on."""
    if run.parent is None or run.turn.team:
        return run.parent is None
    return run.agent is not None and _can_interrupt(run.parent)


def _gate(output: list[Any], batch: Batch, awaited: str | None) -> ResponseFunctionToolCall:
    # A call's `id` ties it to the reasoning before it, which is stored only if the run pauses.
    dropped = set() if awaited else {"id"}
    calls = (it for it in output if isinstance(it, ResponseFunctionToolCall))
    held = [it.model_dump(exclude_unset=True, exclude=dropped) for it in calls]
    arguments = {"id": awaited, "calls": held, "stored": batch.stored}
    return _call(new_call_id(), GATE, arguments)


async def _get_response(
    original: Callable[..., Awaitable[ModelResponse]], model: Model, *args: Any, **kwargs: Any
) -> ModelResponse:
    with asking() as agent:
        if agent is None:
            return await original(*args, **kwargs)
        exchange = _Exchange(agent, model, _by_name(args, kwargs))
        if (output := await exchange.begin()) is not None:
            return ModelResponse(output, SdkUsage(), None)
        response = await original(**exchange.arguments)
        output = await exchange.finish(response.output, _usage(response.usage))
        return replace(response, output=output)


async def _stream_response(
    original: Callable[..., Any], model: Model, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    with asking() as agent:
        exchange = agent and _Exchange(agent, model, _by_name(args, kwargs))
        if exchange and (output := await exchange.begin()) is not None:
            for event in _events(output):
                yield event
            return
        stream = original(**exchange.arguments) if exchange else original(*args, **kwargs)
        async with aclosing(stream):
            done = []
            async for event in stream:
                if event.type == "response.output_item.done":
                    done.append(event.item)
                if exchange and isinstance(event, ResponseCompletedEvent):
                    response = event.response
                    usage = _usage(response.usage, response.model)
                    response.output = await exchange.finish(response.output or done, usage)
                yield event


def _by_name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(list(_PARAMETERS.bind(None, *args, **kwargs).arguments.items())[1:])


def _usage(usage: Any, model: str | None = None) -> Usage:
    if usage is None:
        return Usage()
    cached = getattr(usage.input_tokens_details, "cached_tokens", 0) or 0
    return Usage(usage.input_tokens, usage.output_tokens, cached, model=model)


def _call(call_id: str, tool: str, arguments: Any) -> ResponseFunctionToolCall:
    text = json.dumps(arguments)
    return ResponseFunctionToolCall(
        type="function_call", call_id=call_id, name=tool, arguments=text
    )


def _text(text: str) -> ResponseOutputMessage:
    content = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        type="message",
        id=FAKE_RESPONSES_ID,
        role="assistant",
        status="completed",
        content=[content],
    )


def _events(output: list[Any]) -> list[Any]:
    """Return the stream of a response that no model gave."""
    place = {"item_id": FAKE_RESPONSES_ID, "output_index": 0, "content_index": 0, "logprobs": []}
    deltas = [
        ResponseTextDeltaEvent.model_validate(
            {"type": "response.output_text.delta", "delta": text, "sequence_number": 0, **place}
        )
        for text in filter(None, map(ItemHelpers.extract_last_text, output))
    ]
    response = Response.construct(id=FAKE_RESPONSES_ID, output=output)
    completed = ResponseCompletedEvent(
        type="response.completed", response=response, sequence_number=1
    )
    return [*deltas, completed]
