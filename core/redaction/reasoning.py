"""Recognising a model's reasoning in the formats that providers and frameworks use."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .escapes import Decoded, Span, decodings, replace_spans
from .secret_names import MARKER, word_set

TRACE = "a reasoning trace"

_NAME = (
    r"(?:redacted_?|encrypted_?)?(?:reasoning|thinking|thought)"
    r"(?:[_.]?(?:content|text|details|blocks?|summary|signature|item|delta|encrypted|opaque|trace))*"
    r"|chain[_ -]?of[_ -]?thoughts?|(?:agent_?)?scratchpad|tool_?plan|signature_delta"
    r"|summary_text|__gemini_function_call_thought_signatures__"
)
_FIELD = re.compile(_NAME, re.IGNORECASE)
_TYPE = re.compile(rf"(?:response\.)?(?:{_NAME})(?:_part)?(?:\.\w+){{0,2}}|think", re.IGNORECASE)
_TYPE_FIELDS = ("type", "part_kind", "kind", "role")
# Keys that a request, a token count or a JSON Schema has under a name such as `reasoning`.
_SETTING_KEYS = word_set(
    "effort summary generate_summary type budget_tokens budgetTokens max_tokens exclude enabled"
    " display description title maxLength minLength anyOf default $ref"
)
_SETTINGS = word_set(
    "none minimal low medium high xhigh max auto concise detailed enabled disabled adaptive on off"
)

_TAGS = r"(?:\w{1,10}:)?(?:think|thinking|thoughts?|reasoning|scratchpad|inner_monologue)"
_OPEN = (
    rf"<(?P<tag>{_TAGS})(?: [^<>\n]{{0,200}})?(?<!/)>|\[think\]|◁think▷|<details type=\"reasoning\""
    r"|<\|(?:begin_of_thought|start_thinking)\|>|<\|channel\|>analysis|<\|channel>thought"
    r"|/\*(?:reasoning|planning|replanning)\*/"
)
_CLOSE = (
    r"\[/think\]|◁/think▷|</details>|<\|(?:end_of_thought|end_thinking|end)\|>|<channel\|>"
    r"|(?=<\|channel\|>final|/\*(?:action|final_answer)\*/)"
)
_DELIMITER = re.compile(rf"{_OPEN}|(?P<stray></think(?:ing)?>)")
_CLOSING = re.compile(_CLOSE)
_HINT = re.compile(r"think|thought|reasoning|scratchpad|tool_?plan|analysis|monologue|planning")
_IN_TEXT = re.compile(
    rf"(?<![\w.])(?:(?P<block>(?:type|part_kind)[\"']? ?[:=] ?[\"'](?:{_TYPE.pattern})[\"']"
    r"|thought[\"']? ?[:=] ?true\b)"
    rf"|(?P<name>{_NAME})(?:[\"'] ?: ?|=)b?(?=[\"'\[{{]))|__thought__(?P<signature>[\w+/=-]{{16,}})"
)
_PUNCTUATION = re.compile(r"[\"'()\[\]{}]")


def is_reasoning_name(name: str) -> bool:
    return len(name) < 50 and _FIELD.fullmatch(name.replace("-", "_").replace(" ", "_")) is not None


def is_reasoning_block(value: Any) -> bool:
    """Return whether a message part, given as a mapping, is entirely reasoning."""
    if not isinstance(value, Mapping):
        return False
    if value.get("thought") is True or (value.get("channel") == "analysis" and "role" in value):
        return True
    kinds = (value.get(field) for field in _TYPE_FIELDS)
    return any(isinstance(kind, str) and len(kind) < 60 and _TYPE.fullmatch(kind) for kind in kinds)


def is_reasoning_field(name: str, value: Any) -> bool:
    if name == "thoughts" and isinstance(value, dict | list):
        return bool(value)
    if not is_reasoning_name(name) or name == "summary_text" or not value or value == MARKER:
        return False
    if isinstance(value, dict):
        summary = value.get("summary")
        return not value.keys() <= _SETTING_KEYS or is_reasoning_field(name, summary)
    return value not in _SETTINGS if isinstance(value, str) else isinstance(value, list)


def reasoning_spans(text: str) -> list[Span]:
    """Find reasoning between tags, or in JSON or a Python repr embedded in the text."""
    if not _HINT.search(text.lower()):
        return []
    decoded = decodings(text)[0]
    return list(map(decoded.in_original, (*_tagged(decoded.lower), *_in_serialised(decoded))))


def without_tagged_reasoning(answer: str) -> str:
    """Remove what a model wrote between tags such as `<think>` from its answer."""
    decoded = decodings(answer)[0]
    spans = list(map(decoded.in_original, _tagged(decoded.lower)))
    return replace_spans(answer, spans, "").strip() if spans else answer


def _tagged(text: str) -> Iterator[Span]:
    done = at = 0
    while match := _DELIMITER.search(text, at):
        start, at = match.span()
        if text[start - 1 : start] == "`" == text[at : at + 1]:
            continue  # Markdown that only mentions the tag
        if match["stray"]:  # some models' opening tag is in the prompt
            start = done
        elif match["tag"]:
            end = text.find(closing := f"</{match['tag']}>", at)
            at = len(text) if end < 0 else end + len(closing)
        else:
            close = _CLOSING.search(text, at)
            at = close.end() if close else len(text)
        done = at
        yield Span(start, at, TRACE)


def _in_serialised(decoded: Decoded) -> Iterator[Span]:
    text, done, at = decoded.text, 0, 0
    while match := _IN_TEXT.search(decoded.lower, at):
        start, end = match.start(), match.end()
        if match["signature"]:
            start = match.start("signature")
        elif match["block"]:
            start -= text[start - 1 : start] in ("'", '"')
            earlier = reversed([each.start() for each in _PUNCTUATION.finditer(text, done, start)])
            opening = _outside(decoded, earlier, "([{")
            if opening is None and done:  # it holds an earlier block; the next pass takes it
                at = done = end
                continue
            closing = _outside(decoded, _punctuation(text, end), ")]}")
            start = opening or 0
            done = end = len(text) if closing is None else closing + 1
        else:
            start, end = _field_value(decoded, end)
        at = max(end, match.end())
        if match["name"] is None or _is_trace(match["name"], text[start:end]):
            yield Span(start, end, TRACE)


def _field_value(decoded: Decoded, at: int) -> tuple[int, int]:
    text = decoded.text
    if text[at] in "[{":
        closing = _outside(decoded, _punctuation(text, at + 1), ")]}")
        return at, len(text) if closing is None else closing + 1
    quote = text[at] * (3 if text.startswith(text[at] * 3, at) else 1)
    end = text.find(quote, start := at + len(quote))
    while end >= 0 and decoded.width(end) > decoded.width(at):
        end = text.find(quote, end + 1)
    return start, len(text) if end < 0 else end


def _is_trace(name: str, written: str) -> bool:
    if written.startswith("{"):
        keys = re.findall(r"[\"']([\w$]{1,40})[\"'] ?:", written)
        return not _SETTING_KEYS.issuperset(keys)
    return written != "[]" and is_reasoning_field(name, written)


def _punctuation(text: str, start: int) -> Iterator[int]:
    return (each.start() for each in _PUNCTUATION.finditer(text, start))


def _outside(decoded: Decoded, offsets: Iterable[int], ends: str) -> int | None:
    """Find the first of `ends` outside strings and nested brackets, in either direction."""
    depth, quote, width = 0, "", 0
    for offset in offsets:
        char = decoded.text[offset]
        if quote:
            quote = "" if char == quote and decoded.width(offset) <= width else quote
        elif char in "\"'":
            quote, width = char, decoded.width(offset)
        elif char not in ends:
            depth += 1
        elif (depth := depth - 1) < 0:
            return offset
    return None
