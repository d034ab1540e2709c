"""Read a packet draft from the builder's fields, and fill the fields from a packet."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ...core.authoring.drafts import PacketDraft
from ...core.authority import Budget
from ...core.authority.conditions import Choice
from ...core.authority.model import Scope
from ...core.authority.templates import Parameter, Template
from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput
from ...core.base.lenient import whole_number
from ...core.base.model import Location, cause_of
from ...core.base.text import quoted
from ...core.base.times import to_iso
from ...core.protocol.packet import Packet
from ..forms import FieldError, Form, begins_like_json, errors_at, unix_newlines
from ..rendering import pretty
from . import values
from .authority import authority_fields, field_at, is_authority_field, read_authority

_TEXTS = ("receiver", "goal", "reason", "mode", "verifier", "deadline")
_LISTS = ("criteria", "constraints")


def read_draft(form: Form, template: Template | None, **overrides: object) -> PacketDraft:
    data: dict[str, Any] = {name: form.optional(name) for name in _TEXTS}
    data |= {name: form.lines(name) for name in _LISTS}
    data["context"] = form.content("context")
    if template is None:
        data["authority"] = overrides.get("authority") or read_authority(form)
    else:
        given = dict(_values(form, template))
        data["template"] = {"name": template.name, "version": template.version, "with": given}
    try:
        return PacketDraft.model_validate(data | overrides)
    except ValidationError as error:
        location, message = cause_of(error.errors()[0])
        raise FieldError(_field_at(location, form), message) from None


def to_field_error(error: InvalidInput) -> FieldError:
    """Find the field for an error in building the packet. Its message begins with a location."""
    place, _, message = str(error).partition(": ")
    if found := re.fullmatch(r"parameters\.(\w+): (.*)", message):
        return FieldError(f"with.{found[1]}", found[2].removesuffix("; give it under `with`"))
    if found := re.search(r': ((\w+) is ".*not one plain value.*)', message):
        return FieldError(f"with.{found[2]}", found[1])
    if (field := re.split(r"[.\[]", place.removeprefix("packet."))[0]) in (*_TEXTS, *_LISTS):
        return FieldError(field, message)
    return FieldError("template" if place.startswith("the template") else "", str(error))


def packet_fields(packet: Packet, context: object) -> Form:
    form = Form({name: getattr(packet, name) or "" for name in _TEXTS if name != "deadline"})
    form |= {name: "\n".join(map(_on_one_line, getattr(packet, name))) for name in _LISTS}
    form["deadline"] = to_iso(packet.deadline) if packet.deadline else ""
    form["context"] = "" if context is None else pretty(context)
    form["parent"] = packet.parent.id
    form |= authority_fields(packet.authority, to_iso(packet.authority.expires))
    return form


def default_fields(held: Scope) -> dict[str, str]:
    """Return narrow default fields: one capability, with no money, data or recipients."""
    bare = {"data": (), "recipients": (), "max_amount": None}
    allow = [rule.replace(capabilities=rule.capabilities[-1:], **bare) for rule in held.allow[:1]]
    counters = Budget.of({name: min(count, 10) for name, count in held.counters.items()})
    return authority_fields(held.replace(allow=allow, budget=counters, depth=0), "1h")


def changed_keys(form: Form, original: Form) -> set[str]:
    """Return the packet keys whose fields changed. Not every value survives a form field."""
    names = {it for it in form | original if unix_newlines(form[it]) != unix_newlines(original[it])}
    keys = names & {*_TEXTS, *_LISTS, "context"}
    authority_changed = "template" in names or any(map(is_authority_field, names))
    return keys | {"authority", "template"} if authority_changed else keys


def edited_list(lines: tuple[str, ...], before: tuple[str, ...]) -> tuple[str, ...]:
    """Map each unchanged line back to its original item, which may have line breaks."""
    shown = {_on_one_line(item): item for item in before}
    return tuple(shown.get(line, line) for line in lines)


def edited_context(form: Form, before: object) -> object:
    """Read the context, and keep its type: JSON-like text stays text, and a number a number."""
    if isinstance(before, str) and begins_like_json(before.strip()):
        return form.optional("context")
    if isinstance(before, int | float):
        with suppress(InvalidInput):
            return parse_json(form["context"])
    return form.content("context")


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _values(form: Form, template: Template) -> Iterator[tuple[str, Choice]]:
    for name, parameter in template.parameters.items():
        if text := form.optional(f"with.{name}"):
            with errors_at(f"with.{name}"):
                value = _value(text, parameter)
            yield name, value


def _value(text: str, parameter: Parameter) -> Choice:
    """Convert a field's text to the type of the parameter's own example values."""
    sample = parameter.sample
    for known in (sample, *(parameter.one_of or ())):
        if known is not None and pretty(known) == text:
            return known
    if isinstance(sample, bool):
        if text.lower() not in ("true", "false"):
            raise InvalidInput(f"{quoted(text)} is neither true nor false")
        return text.lower() == "true"
    return whole_number(text) if isinstance(sample, int) else values.parameter(text)


def _field_at(location: Location, form: Form) -> str:
    match location:
        case ("authority", *inner):
            return field_at(tuple(inner), form)
        case ("template", "values", str(name), *_):
            return f"with.{name}"
        case (str(name), *_):
            return name
    return ""
