"""Pydantic AI's messages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    FilePart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from ..teams.batches import KEY
from ..teams.history import Call, Entry, File, jsonable


def receiver_of(tool: str) -> str | None:
    """Return the agent that an output tool named `transfer_to_NAME` hands over to."""
    return tool.removeprefix("transfer_to_") if tool.startswith("transfer_to_") else None


def entries_of(messages: Sequence[ModelMessage], agent: str, run_id: str | None) -> list[Entry]:
    """Convert messages. Those of the run `run_id` are by `agent`; others have their own mark."""
    responses = (it for it in messages if isinstance(it, ModelResponse))
    authors = {it.run_id: _marks(it).get("agent") for it in responses} | {run_id: agent}
    entries = []
    for message in messages:
        author = authors.get(message.run_id if message is not messages[-1] else run_id) or "unknown"
        if isinstance(message, ModelResponse):
            marks = _marks(message)
            transfers = {it: receiver_of(it) for it in marks.get("transfers", ())}
            entries.append(response_entry(message, marks.get("agent", author), transfers.get))
        else:
            entries += _request_entries(message, author)
    return entries


def response_entry(response: ModelResponse, author: str, to: Callable[[str], str | None]) -> Entry:
    calls = (it for it in response.parts if isinstance(it, ToolCallPart))
    return Entry(
        "assistant",
        "".join(it.content for it in response.parts if isinstance(it, TextPart)),
        tuple(_file(it.content) for it in response.parts if isinstance(it, FilePart)),
        tuple(Call(it.tool_call_id, it.tool_name, it.args, to(it.tool_name)) for it in calls),
        author=author,
        stored=_marks(response).get("batch"),
        native=response,
    )


def messages_of(entries: Sequence[Entry], last: ModelMessage) -> list[ModelMessage]:
    """Build messages again. Each request is like `last`, which has the agent's instructions."""
    messages: list[ModelMessage] = []
    for is_response, group in groupby(entries, key=lambda it: isinstance(it.native, ModelResponse)):
        natives: list[Any] = [each.native or _prompt(each) for each in group]
        like = last if isinstance(last, ModelRequest) else ModelRequest([])
        messages += natives if is_response else [replace(like, parts=natives)]
    return messages


def reply_response(reply: Entry, agent: str) -> ModelResponse:
    calls: list[Any] = [ToolCallPart(it.tool, it.arguments, it.id) for it in reply.calls]
    return ModelResponse(calls or [TextPart(reply.text)], metadata={KEY: {"agent": agent}})


def _marks(response: ModelResponse) -> dict[str, Any]:
    marks: dict[str, Any] = (response.metadata or {}).get(KEY, {})
    return marks


def _request_entries(request: ModelRequest, author: str) -> Iterator[Entry]:
    for part in request.parts:
        if isinstance(part, UserPromptPart):
            content = [part.content] if isinstance(part.content, str) else part.content
            texts = [getattr(it, "content", it) for it in content]
            files = (
                it for it, text in zip(content, texts, strict=True) if not isinstance(text, str)
            )
            text = "".join(it for it in texts if isinstance(it, str))
            yield Entry("user", text, tuple(map(_file, files)), native=part)
        elif isinstance(part, ToolReturnPart | RetryPromptPart) and part.tool_name:
            result = jsonable(part.content)
            yield Entry("tool", call_id=part.tool_call_id, result=result, native=part)
        elif "Retry" in type(part).__name__:  # feedback on the agent's own output
            yield Entry("assistant", author=author, native=part)
        else:
            is_summary = "Summary" in type(part).__name__
            yield Entry("system", author=None if is_summary else author, native=part)


def _file(content: Any) -> File:
    return File(str(getattr(content, "media_type", "")), content)


def _prompt(entry: Entry) -> UserPromptPart:
    return UserPromptPart(
        [entry.text, *(it.part for it in entry.files)] if entry.files else entry.text
    )
