"""The SDK's conversation items, and the two kinds that a pause adds to them.

A handoff cannot interrupt a run, and neither can a tool that has started. So a response that has to
wait is replaced by one call of the tool `await_approval`, which can, and whose arguments hold the
original calls. A call that has to wait after it has started returns `PENDING`, and is then made
again under a new id. The model sees neither.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..teams.context import parse_if_json
from ..teams.history import Call, Entry, content_of

Item = dict[str, Any]

GATE = "await_approval"
WOKEN = "The run goes on."
PENDING = "This call waits for approval, and has not finished."

_REPEAT = re.compile(r"(.*)--([0-9]+)")


def original_id(call_id: str) -> str:
    return repeat[1] if (repeat := _REPEAT.fullmatch(call_id)) else call_id


def unfinished_calls(items: Sequence[Item]) -> tuple[list[Item], Mapping[str, Any] | None]:
    """Return the calls to make before the model is asked, and what was stored with them."""
    calls = {it["call_id"]: it for it in items if it.get("type") == "function_call"}
    found = []
    for item in reversed(items):
        if item.get("type") != "function_call_output":
            break
        call = calls.get(item["call_id"], {})
        if call.get("name") == GATE and item["output"] == WOKEN:
            held = json.loads(call["arguments"])
            return held["calls"], held["stored"]
        if call and item["output"] == PENDING:
            number = int(repeat[2]) + 1 if (repeat := _REPEAT.fullmatch(call["call_id"])) else 1
            again = {key: value for key, value in call.items() if key != "id"}
            found.append(again | {"call_id": f"{original_id(call['call_id'])}--{number}"})
    return found[::-1], None


def without_pauses(items: Sequence[Item]) -> list[Item]:
    """Return the conversation as it would be if no run had paused."""
    outputs = {it["call_id"]: it for it in items if it.get("type") == "function_call_output"}
    gates = {it.get("call_id") for it in items if it.get("name") == GATE}
    woken = {each for each in gates if outputs.get(each, {}).get("output", WOKEN) == WOKEN}
    last = {original_id(name): it["output"] for name, it in outputs.items()}
    kept = []
    for item in items:
        name = item.get("call_id") or ""
        if name not in woken and (original_id(name) == name or original_id(name) not in outputs):
            kept.append(item | {"output": last[name]} if item.get("output") == PENDING else item)
    return kept


def entries_of(
    items: Sequence[Item], author: str | None, transfers: Mapping[str, str] = {}
) -> list[Entry]:
    """Convert items. They name no author, so it is `author` until a handoff's output names one."""
    entries: list[Entry] = []
    taken = dict(_taken_handoffs(items))
    for item in items:
        kind, role = item.get("type", "message"), item.get("role")
        if kind == "function_call":
            to = taken.get(item["call_id"]) or transfers.get(item["name"])
            call = Call(original_id(item["call_id"]), item["name"], item["arguments"], to)
            entry = Entry("assistant", calls=(call,), author=author, native=[item])
            if entries and entries[-1].calls:
                first = entries.pop()
                entry = replace(first, calls=(*first.calls, call), native=[*first.native, item])
        elif kind == "function_call_output":
            entry = Entry("tool", call_id=item["call_id"], result=item["output"], native=[item])
            author = taken.get(item["call_id"], author)
        elif kind == "compaction" or role in ("system", "developer"):
            entry = Entry("system", native=[item])
        elif role == "user":
            entry = Entry("user", **content_of(item["content"]), native=[item])
        else:
            content = content_of(item.get("content") if kind == "message" else None)
            entry = Entry("assistant", **content, author=author, native=[item])
        entries.append(entry)
    return entries


def items_of(entries: Sequence[Entry]) -> list[Item]:
    return [item for entry in entries for item in entry.native or [_message(entry)]]


def _message(entry: Entry) -> Item:
    parts = [{"type": "input_text", "text": entry.text}, *(each.part for each in entry.files)]
    return {"role": "user", "content": parts if entry.files else entry.text}


def _taken_handoffs(items: Sequence[Item]) -> Iterator[tuple[str, str]]:
    for item in items:
        output = item.get("output")
        if isinstance(output, str) and output.startswith('{"assistant": '):
            said = parse_if_json(output)
            if isinstance(said, dict) and isinstance(said["assistant"], str):
                yield item["call_id"], said["assistant"]
