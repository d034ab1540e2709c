"""A framework-neutral conversation, and the part of it that a receiver may see."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from ...core.base.encoding import canonical, digest
from .config.file import normalize_name

_TEXT = ("text", "input_text", "output_text", "refusal")
_NOT_CONTENT = ("thinking", "reasoning", "tool_use", "tool_call", "function_call")


@dataclass(frozen=True)
class Call:
    """A tool call that a model asked for."""

    id: str
    tool: str
    arguments: Any
    to: str | None = None
    """The agent that it hands the conversation to, if it is a transfer."""


@dataclass(frozen=True)
class File:
    """A part of a message that is not text, in the framework's own form."""

    media_type: str
    part: Any

    @property
    def kind(self) -> str:
        return next((it for it in ("image", "audio", "video") if it in self.media_type), "file")

    @cached_property
    def digest(self) -> str:
        return digest(json.dumps(jsonable(self.part), sort_keys=True).encode())


@dataclass(frozen=True)
class Entry:
    """One entry of a conversation. A `system` entry is an instruction or a summary."""

    role: Literal["user", "assistant", "tool", "system"]
    text: str = ""
    files: tuple[File, ...] = ()
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    result: Any = None
    author: str | None = None
    """The agent that wrote it, if the framework tells."""
    stored: Mapping[str, Any] | None = None
    """What was stored with a model's response: see `Batch.stored`."""
    native: Any = field(default=None, compare=False)
    """The framework's own object. None for a user's message that the adapter must build."""

    def is_by(self, agents: Collection[str]) -> bool:
        return self.author is not None and normalize_name(self.author) in agents

    @property
    def message(self) -> dict[str, Any]:
        """A user's message as it is recorded."""
        files = [{"kind": each.kind, "digest": each.digest} for each in self.files]
        return {"text": self.text} | ({"files": files} if files else {})


@dataclass
class Audience:
    """The agents that work under one handoff, and those above them. Names are normalized."""

    agents: set[str]
    senders: set[str]
    call_ids: set[str] = field(default_factory=set)
    """Their calls in this process, which identify their entries where no author is known."""

    def wrote(self, entry: Entry) -> bool:
        is_theirs = entry.is_by(self.agents) or any(it.id in self.call_ids for it in entry.calls)
        return entry.role == "assistant" and is_theirs and not self.got_the_work(entry)

    def got_the_work(self, entry: Entry) -> bool:
        """Return whether the entry is a sender's, so that all up to it precedes the handoff."""
        if entry.role != "assistant":
            return False
        is_to_them = any(it.to and normalize_name(it.to) in self.agents for it in entry.calls)
        # A transfer from a third agent is a hand-back from below.
        return entry.is_by(self.senders - self.agents) or (
            is_to_them and (entry.author is None or entry.is_by(self.agents))
        )


def content_of(content: str | Iterable[str | Mapping[str, Any]] | None) -> dict[str, Any]:
    """Return the `text` and `files` of OpenAI or LangChain content, without any reasoning."""
    text, files = "", []
    for block in [content] if isinstance(content, str) else content or ():
        if isinstance(block, str):
            text += block
        elif (kind := str(block.get("type", "text"))) in _TEXT:
            text += "" if block.get("thought") else block.get("text", "")
        elif not any(each in kind for each in _NOT_CONTENT):
            files.append(File(kind, block))
    return {"text": text, "files": tuple(files)}


def jsonable(value: Any) -> Any:
    return to_jsonable_python(value, exclude_none=True, bytes_mode="base64", fallback=str)


def last_message(entries: Sequence[Entry]) -> Entry | None:
    return next((each for each in reversed(entries) if each.role == "user"), None)


def has_spoken(agent: str, entries: Iterable[Entry]) -> bool:
    names = {normalize_name(agent)}
    return any(each.is_by(names) for each in entries)


def ends_with_message(entries: Sequence[Entry]) -> bool:
    return next((it.role for it in reversed(entries) if it.role != "system"), None) == "user"


def new_messages(entries: Sequence[Entry], audience: Audience) -> list[Entry]:
    """Return what the user has said since the receiver last spoke."""
    found: list[Entry] = []
    for entry in reversed(entries):
        is_unknown = entry.role == "assistant" and entry.author is None
        if is_unknown or audience.wrote(entry) or audience.got_the_work(entry):
            return found[::-1]
        if entry.role == "user":
            found.append(entry)
    return found[:1]


def visible(
    entries: Sequence[Entry],
    audience: Audience,
    permitted: Iterable[Any],
    filtered: Callable[[Entry], Any],
) -> list[Entry]:
    """Return the entries since the handoff: the receiver's own, and the `permitted` messages.

    The stored history has everything, so this runs for each model request. It goes back from the
    end, and stops at the first entry that is a sender's or is a message that is not permitted.
    """
    left, start, shown = Counter(map(canonical, permitted)), len(entries), {}
    for number in reversed(range(len(entries))):
        entry = entries[number]
        if entry.role == "user":
            message = filtered(entry)
            if not left[key := canonical(message)]:
                break
            left[key] -= 1
            is_whole = message == entry.message
            shown[number] = entry if is_whole else replace(entry, text=message["text"], native=None)
        elif audience.got_the_work(entry):
            break
        # A provider rejects a call that comes without the reasoning just before it.
        is_reasoning = entry.role == "assistant" and not (entry.text or entry.calls or entry.author)
        if number in shown or audience.wrote(entry) or (is_reasoning and start == number + 1):
            start = number
    kept, calls = [], set[str]()
    for number, entry in enumerate(entries):
        if entry.role == "system":
            kept += [entry] * entry.is_by(audience.agents)
        elif number >= start and (entry.role != "tool" or entry.call_id in calls):
            calls.update(call.id for call in entry.calls)
            kept.append(shown.get(number, entry))
    return kept
