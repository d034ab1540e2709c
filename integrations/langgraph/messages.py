"""LangChain's messages."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from ..teams.batches import KEY
from ..teams.config.prices import Usage
from ..teams.history import Call, Entry, content_of


def named_receiver(tool: str) -> str | None:
    """Return the agent in a tool's name, as LangGraph's own handoff tools have it."""
    return named[1] if (named := re.fullmatch(r"transfer_(?:back_)?to_(.+)", tool)) else None


def entries_of(
    messages: Sequence[BaseMessage], receiver_of: Callable[[str], str | None] = lambda _: None
) -> list[Entry]:
    """Convert messages. `receiver_of` gives the agent that a tool transfers to, by its name."""
    return [_entry(message, receiver_of) for message in messages]


def messages_of(entries: Sequence[Entry]) -> list[AnyMessage]:
    return [entry.native or _human(entry) for entry in entries]


def reply_message(reply: Entry, agent: str) -> AIMessage:
    calls = [{"id": it.id, "name": it.tool, "args": it.arguments} for it in reply.calls]
    return AIMessage(reply.text, tool_calls=calls, name=agent)


def usage_of(message: BaseMessage) -> Usage:
    used: Any = getattr(message, "usage_metadata", None) or {}
    details, said = used.get("input_token_details", {}), message.response_metadata
    return Usage(
        used.get("input_tokens", 0),
        used.get("output_tokens", 0),
        details.get("cache_read") or 0,
        details.get("cache_creation") or 0,
        said.get("model_name") or said.get("model"),
    )


def _entry(message: BaseMessage, receiver_of: Callable[[str], str | None]) -> Entry:
    if isinstance(message, ToolMessage):
        return Entry("tool", call_id=message.tool_call_id, result=message.content, native=message)
    content = content_of(message.content)
    if isinstance(message, AIMessage):
        calls = tuple(
            Call(it["id"] or "", it["name"], it["args"], receiver_of(it["name"]))
            for it in message.tool_calls
        )
        stored, author = message.response_metadata.get(KEY), message.name or "unknown"
        return Entry(
            "assistant", **content, calls=calls, author=author, stored=stored, native=message
        )
    is_summary = message.additional_kwargs.get("lc_source") == "summarization"
    is_system = is_summary or message.type == "system"
    return Entry("system" if is_system else "user", **content, native=message)


def _human(entry: Entry) -> HumanMessage:
    parts = [{"type": "text", "text": entry.text}, *(each.part for each in entry.files)]
    return HumanMessage(parts if entry.files else entry.text)
