"""The builder's fields: reading a draft from them, and filling them from a packet."""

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
from ...core.base.times import stamp
from ...core.protocol.packet import Packet
from ..forms import Form, Mistake, as_in_a_field, begins_like_json, blaming
from ..rendering import pretty
from . import values
from .authority import authority_fields, authority_in, field_at, is_its_field

_TEXTS = ("receiver", "goal", "reason", "mode", "verifier", "deadline")
_LISTS = ("criteria", "constraints")


def draft_in(form: Form, template: Template | None, **instead: object) -> PacketDraft:
    data: dict[str, Any] = {name: form.optional(name) for name in _TEXTS}
    data |= {name: form.lines(name) for name in _LISTS}
    data["context"] = form.content("context")
    if template is None:
        data["authority"] = instead.get("authority") or authority_in(form)
    else:
        data["template"] = {
            "name": template.name,
            "version": template.version,
            "with": dict(_values(form, template)),
        }
    try:
        return PacketDraft.model_validate(data | instead)
    except ValidationError as error:
        location, message = cause_of(error.errors()[0])
        raise Mistake(_field_at(location, form), message) from None


def field_named_in(error: InvalidInput) -> Mistake:
    """For what shows only once the draft is a packet. Such an error begins with its place."""
    place, _, message = str(error).partition(": ")
    if found := re.fullmatch(r"parameters\.(\w+): (.*)", message):
        return Mistake(f"with.{found[1]}", found[2].removesuffix("; give it under `with`"))
    if found := re.search(r': ((\w+) is ".*not one plain value.*)', message):
        return Mistake(f"with.{found[2]}", found[1])
    if (field := re.split(r"[.\[]", place.removeprefix("packet."))[0]) in (*_TEXTS, *_LISTS):
        return Mistake(field, message)
    return Mistake("template" if place.startswith("the template") else "", str(error))


def fields_of(packet: Packet, context: object) -> Form:
    form = Form({name: getattr(packet, name) or "" for name in _TEXTS if name != "deadline"})
    form |= {name: "\n".join(map(_on_one_line, getattr(packet, name))) for name in _LISTS}
    form["deadline"] = stamp(packet.deadline) if packet.deadline else ""
    form["context"] = "" if context is None else pretty(context)
    form["parent"] = packet.parent.id
    form |= authority_fields(packet.authority, stamp(packet.authority.expires))
    return form


def modest_start(held: Scope) -> dict[str, str]:
    """Little that is asked for by default: one capability, with no money, data or recipients."""
    bare = {"data": (), "recipients": (), "max_amount": None}
    allow = [rule.but(capabilities=rule.capabilities[-1:], **bare) for rule in held.allow[:1]]
    counters = Budget.of({name: min(count, 10) for name, count in held.counters.items()})
    return authority_fields(held.but(allow=allow, budget=counters, depth=0), "1h")


def touched(form: Form, original: Form) -> set[str]:
    """The keys of a packet whose fields were changed. Not every value survives a field."""
    names = {it for it in form | original if as_in_a_field(form[it]) != as_in_a_field(original[it])}
    keys = names & {*_TEXTS, *_LISTS, "context"}
    of_the_authority = "template" in names or any(map(is_its_field, names))
    return keys | {"authority", "template"} if of_the_authority else keys


def edited_list(lines: tuple[str, ...], before: tuple[str, ...]) -> tuple[str, ...]:
    """A line that was left alone stands for the item that it showed, line breaks included."""
    shown = {_on_one_line(item): item for item in before}
    return tuple(shown.get(line, line) for line in lines)


def edited_context(form: Form, before: object) -> object:
    """Text that looks like JSON stays text, and a bare number stays a number."""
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
            with blaming(f"with.{name}"):
                value = _value(text, parameter)
            yield name, value


def _value(text: str, parameter: Parameter) -> Choice:
    """A field holds only text, so a value takes the type of the parameter's own examples."""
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
