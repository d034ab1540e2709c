"""A framework-neutral view of a conversation, and the handoff context that is built from it."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput

REQUEST, NOTE = "request", "note"
_NOT_TOOLS = (REQUEST, NOTE, "user", "assistant")
_TEXT = ("text", "input_text", "output_text")
_MEDIA = ("image", "audio", "video", "file", "document", "media", "text-plain")


@dataclass(frozen=True)
class TextMessage:
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Message(TextMessage):
    files: tuple[str, ...] = ()
    """The kind of each part that is an image, audio, video or a document."""

    @classmethod
    def of(
        cls, role: Literal["user", "assistant"], content: str | Iterable[str | Mapping[str, Any]]
    ) -> "Message":
        """Build a message from text, or from OpenAI or LangChain blocks. Drop any reasoning."""
        text, files = "", []
        for block in [content] if isinstance(content, str) else content:
            if isinstance(block, str):
                text += block
            elif (kind := str(block.get("type", "text"))) in _TEXT:
                text += "" if block.get("thought") else block.get("text", "")
            elif any(each in kind for each in _MEDIA):
                files.append(next((each for each in _MEDIA[:3] if each in kind), "file"))
        return cls(role, text, tuple(files))


@dataclass(frozen=True)
class ToolCall:
    """A tool call together with its result, so that filtering cannot separate them."""

    id: str
    tool: str
    arguments: Any
    result: Any = None
    """None until the call has returned."""
    to: str | None = None
    """The receiving agent, if the call is a handoff."""


Turn = TextMessage | ToolCall


def open_transfers(turns: Sequence[Turn]) -> list[ToolCall]:
    """Return the handoff calls since the user's last message that have no result yet."""
    calls = (turn for turn in turns[_last_request(turns) + 1 :] if isinstance(turn, ToolCall))
    return [call for call in calls if call.to and call.result is None]


def ends_with_tool_result(turns: Sequence[Turn]) -> bool:
    """Return whether the model has yet to respond to a tool result, as after a model error."""
    last = turns[-1] if turns else None
    return isinstance(last, ToolCall) and last.result is not None and not open_transfers(turns)


def last_reply(turns: Sequence[Turn]) -> str | None:
    last = turns[-1] if turns else None
    return last.text if isinstance(last, TextMessage) and last.role == "assistant" else None


def build_context(turns: Sequence[Turn], transfer: ToolCall) -> dict[str, Any]:
    """Return everything that could be shared, as named items for an allowlist to choose from.

    The items are the user's last message, the transfer's arguments, the other messages by role, and
    each tool's calls.
    """
    items: dict[str, Any] = defaultdict(list)
    request = _last_request(turns)
    for number, turn in enumerate(turns):
        if isinstance(turn, TextMessage) and number == request:
            items[REQUEST] = turn.text
        elif isinstance(turn, TextMessage):
            items[turn.role].append(turn.text)
        elif turn.result is not None:
            whole = _parse_nested({"arguments": turn.arguments, "result": turn.result})
            text = json.dumps(whole, ensure_ascii=False, default=str)
            items[f"{turn.tool} tool" if turn.tool in _NOT_TOOLS else turn.tool].append(text)
    if note := _parse_nested(transfer.arguments):
        items[NOTE] = note
    return dict(items)


def file_placeholders(turns: Sequence[Turn]) -> dict[str, str]:
    """Return placeholder context items for the files, so that the packet lists them as withheld."""
    return {
        f"{turn.role}_{kind}": "A team passes on only text."
        for turn in turns
        if isinstance(turn, Message)
        for kind in turn.files
    }


def parse_if_json(value: Any) -> Any:
    """Parse text that holds JSON, perhaps in a Markdown fence. Return other values unchanged."""
    if isinstance(value, str):
        with suppress(InvalidInput):
            return parse_json(value.strip().removeprefix("```json").strip("`"))
    return value


def _parse_nested(value: Any) -> Any:
    """Parse mappings that a framework stored as JSON or `repr`, so the filter sees their keys."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = parse_if_json(value)
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            value = ast.literal_eval(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        return {str(key): _parse_nested(inner) for key, inner in value.items()}
    return [_parse_nested(each) for each in value] if isinstance(value, list | tuple) else value


def _last_request(turns: Sequence[Turn]) -> int:
    users = (n for n, it in enumerate(turns) if isinstance(it, TextMessage) and it.role == "user")
    return max(users, default=-1)
