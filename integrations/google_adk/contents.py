"""ADK's conversations: the events of a session, and the contents of a model request."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from google.adk.events import Event
from google.adk.flows.llm_flows.functions import REQUEST_CONFIRMATION_FUNCTION_CALL_NAME
from google.adk.models.llm_request import LlmRequest
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from ..teams.batches import KEY
from ..teams.history import Call, Entry, File, jsonable
from .private import OTHER_AGENT_CONTEXT_PREAMBLE, instructions_in

Step = TypeVar("Step", FunctionCall, FunctionResponse)

TRANSFER = "transfer_to_agent"

_QUOTED_AUTHOR = re.compile(r"\[([^\]]+)\] ")


def request_entries(request: LlmRequest, agent: str, events: Sequence[Event]) -> list[Entry]:
    """Convert what the model is about to get. Other agents' turns are quoted in it as text."""
    instructions = set(map(id, instructions_in(request)))
    compactions = (it.actions.compaction for it in events if it.actions.compaction)
    summaries = [each.compacted_content.parts for each in compactions]
    entries: list[Entry] = []
    for content in request.contents:
        parts = content.parts or [Part()]
        if id(content) in instructions or content.parts in summaries:
            author = agent if id(content) in instructions else None
            entries.append(Entry("system", author=author, native=content))
        elif parts[0].text == OTHER_AGENT_CONTEXT_PREAMBLE and not _is_the_users(content, events):
            names = (_QUOTED_AUTHOR.match(part.text or "") for part in parts[1:])
            author = next((each[1] for each in names if each), "unknown")
            entries.append(Entry("assistant", author=author, native=content))
        else:
            entries += entries_of(content, agent if content.role == "model" else "user")
    return entries


def event_entries(events: Iterable[Event]) -> list[Entry]:
    """Convert a session's events, without the requests for confirmation and their answers."""
    entries: list[Entry] = []
    for event in events:
        steps: list[FunctionCall | FunctionResponse] = [
            *event.get_function_calls(),
            *event.get_function_responses(),
        ]
        is_pause = any(each.name == REQUEST_CONFIRMATION_FUNCTION_CALL_NAME for each in steps)
        if event.content and not (is_pause or event.partial):
            stored = (event.custom_metadata or {}).get(KEY)
            entries += entries_of(event.content, event.author, stored)
    return entries


def open_requests(events: Sequence[Event]) -> list[FunctionCall]:
    """Return the requests for confirmation that have no answer."""
    answered = {each.id for event in events for each in event.get_function_responses()}
    calls = (call for event in events for call in event.get_function_calls())
    asked = (it for it in calls if it.name == REQUEST_CONFIRMATION_FUNCTION_CALL_NAME)
    return [call for call in asked if call.id not in answered]


def entries_of(content: Content, author: str, stored: object = None) -> Iterator[Entry]:
    parts = [part for part in content.parts or () if not part.thought]
    if responses := [part.function_response for part in parts if part.function_response]:
        for name, response in _with_ids(responses):
            # An object's `str` would hide its keys from the filter.
            result = jsonable(response.response or {})
            result |= {"files not passed on": len(response.parts)} if response.parts else {}
            yield Entry("tool", call_id=name, result=result, native=content)
        return
    media = ((part, part.inline_data or part.file_data) for part in parts)
    calls = _with_ids([part.function_call for part in parts if part.function_call])
    yield Entry(
        "user" if author == "user" else "assistant",
        "".join(part.text or "" for part in parts),
        tuple(File(file.mime_type or "", part) for part, file in media if file),
        tuple(call_of(name, call.name or "", call.args or {}) for name, call in calls),
        author=author,
        stored=stored if isinstance(stored, dict) else None,
        native=content,
    )


def call_of(call_id: str, tool: str, arguments: dict[str, object]) -> Call:
    if tool != TRANSFER:
        return Call(call_id, tool, arguments)
    note = {key: value for key, value in arguments.items() if key != "agent_name"}
    return Call(call_id, tool, note, str(arguments.get("agent_name")))


def contents_of(entries: Sequence[Entry]) -> list[Content]:
    contents: list[Content] = []
    for entry in entries:
        parts = [Part(text=entry.text), *(file.part for file in entry.files)]
        if not (contents and contents[-1] is entry.native):  # one content has several results
            contents.append(entry.native or Content(role="user", parts=parts))
    return contents


def reply_content(reply: Entry) -> Content:
    calls = [
        Part(
            function_call=FunctionCall(
                id=call.id,
                name=call.tool,
                args=call.arguments | ({"agent_name": call.to} if call.to else {}),
            ),
            thought_signature=b"skip_thought_signature_validator",  # Gemini's mark for such calls
        )
        for call in reply.calls
    ]
    return Content(role="model", parts=calls or [Part(text=reply.text)])


def _is_the_users(content: Content, events: Sequence[Event]) -> bool:
    """Tell a user's message that imitates a quotation, which would otherwise skip the filter."""
    return any(
        it.author == "user" and it.content and it.content.parts == content.parts for it in events
    )


def _with_ids(steps: Sequence[Step]) -> Iterator[tuple[str, Step]]:
    """Number the calls or results that have no id: ADK removes its own ids from a request."""
    seen = Counter[str | None]()
    for step in steps:
        seen[step.name] += 1
        yield step.id or f"{step.name} {seen[step.name]}", step
