"""A conversation with a model, whatever framework keeps it, and the context that it gives."""

import ast
import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput

REQUEST, NOTE = "request", "note"
_NOT_TOOLS = (REQUEST, NOTE, "user", "assistant")


@dataclass(frozen=True)
class Said:
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Called:
    """A tool call with its result, so that nothing can part them."""

    id: str
    tool: str
    arguments: Any
    result: Any = None
    """None while it has none."""
    to: str | None = None
    """The agent that it asks for, if the call is a handoff."""


Turn = Said | Called


def open_transfers(turns: Sequence[Turn]) -> list[Called]:
    """The handoffs that a model has asked for since the user last spoke, and not heard back on."""
    calls = (turn for turn in turns[_last_request(turns) + 1 :] if isinstance(turn, Called))
    return [call for call in calls if call.to and call.result is None]


def stopped_at_a_result(turns: Sequence[Turn]) -> bool:
    """The model has yet to answer its last tool's result, as after an error of its own."""
    last = turns[-1] if turns else None
    return isinstance(last, Called) and last.result is not None and not open_transfers(turns)


def last_reply(turns: Sequence[Turn]) -> str | None:
    last = turns[-1] if turns else None
    return last.text if isinstance(last, Said) and last.role == "assistant" else None


def context_of(turns: Sequence[Turn], transfer: Called) -> dict[str, Any]:
    """All that could be shared, as items for an allowlist to choose from.

    They are the user's last message, the transfer's own arguments, the other messages by role, and
    each tool's calls.
    """
    items: dict[str, Any] = defaultdict(list)
    request = _last_request(turns)
    for number, turn in enumerate(turns):
        if isinstance(turn, Said) and number == request:
            items[REQUEST] = turn.text
        elif isinstance(turn, Said):
            items[turn.role].append(turn.text)
        elif turn.result is not None:
            whole = _opened({"arguments": turn.arguments, "result": turn.result})
            text = json.dumps(whole, ensure_ascii=False, default=str)
            items[f"{turn.tool} tool" if turn.tool in _NOT_TOOLS else turn.tool].append(text)
    if note := _opened(transfer.arguments):
        items[NOTE] = note
    return dict(items)


def as_data(value: Any) -> Any:
    """JSON that a model or a framework has written as text, perhaps in a Markdown fence."""
    if isinstance(value, str):
        with suppress(InvalidInput):
            return parse_json(value.strip().removeprefix("```json").strip("`"))
    return value


def _opened(value: Any) -> Any:
    """Frameworks keep a tool's mapping as JSON or as Python's text, where no key would be seen."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = as_data(value)
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            value = ast.literal_eval(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        return {str(key): _opened(inner) for key, inner in value.items()}
    return [_opened(each) for each in value] if isinstance(value, list | tuple) else value


def _last_request(turns: Sequence[Turn]) -> int:
    users = (n for n, turn in enumerate(turns) if isinstance(turn, Said) and turn.role == "user")
    return max(users, default=-1)
