"""The builder's fields: reading a draft from them, and filling them from a packet."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from ..core.authority import Budget
from ..core.authority.conditions import Condition
from ..core.authority.model import Scope
from ..core.documents import read_data
from ..core.drafts import PacketDraft
from ..core.errors import InvalidInput
from ..core.model import Location, cause_of
from ..core.packet import Packet
from ..core.templates import Template
from ..core.text import quoted
from ..core.times import stamp
from .forms import Form, Mistake, as_in_a_field, blaming
from .rendering import pretty

MOST_RULES = 32

_TEXTS = ("receiver", "goal", "reason", "mode", "verifier", "deadline")
_LISTS = ("criteria", "constraints")
_OF_THE_AUTHORITY = {"template", "deny", "money", "counters", "expires", "depth"}
_AS_WORDS, _AS_LINES = ("capabilities", "data"), ("resources", "recipients")
_CONDITION = re.compile(
    r"(?P<name>.*?[^\s:]):?\s++(?:one of (?P<one_of>.+)|from (?P<min>\S+) to (?P<max>\S+)"
    r"|at least (?P<least>\S+)|at most (?P<most>\S+))",
    re.IGNORECASE,
)


def rules_in(form: Form) -> list[int]:
    return [n for n in range(MOST_RULES) if f"allow.{n}.capabilities" in form]


def draft_in(form: Form, template: Template | None, **instead: object) -> PacketDraft:
    data: dict[str, Any] = {name: form.optional(name) for name in _TEXTS}
    data |= {name: form.lines(name) for name in _LISTS}
    data["context"] = form.content("context")
    if template is None:
        data["authority"] = _authority(form)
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
    form |= {name: "\n".join(getattr(packet, name)) for name in _LISTS}
    form["deadline"] = stamp(packet.deadline) if packet.deadline else ""
    form["context"] = "" if context is None else pretty(context)
    form["parent"] = packet.parent.id
    form |= _authority_fields(packet.authority, stamp(packet.authority.expires))
    return form


def modest_start(held: Scope) -> dict[str, str]:
    """Little that is asked for by default: one capability, with no money, data or recipients."""
    bare = {"data": (), "recipients": (), "max_amount": None}
    allow = [rule.but(capabilities=rule.capabilities[-1:], **bare) for rule in held.allow[:1]]
    counters = Budget.of({name: min(count, 10) for name, count in held.counters.items()})
    return _authority_fields(held.but(allow=allow, budget=counters, depth=0), "1h")


def touched(form: Form, original: Form) -> set[str]:
    """The keys of a packet whose fields were changed. Not every value survives a field."""
    names = {it for it in form | original if as_in_a_field(form[it]) != as_in_a_field(original[it])}
    keys = names & {*_TEXTS, *_LISTS, "context"}
    of_rules = any(name.startswith("allow.") for name in names)
    return keys | {"authority", "template"} if of_rules or names & _OF_THE_AUTHORITY else keys


def _authority_fields(authority: Scope, expires: str) -> dict[str, str]:
    fields = {
        "deny": ", ".join(authority.deny),
        "money": str(authority.money or ""),
        "counters": "\n".join(f"{count} {name}" for name, count in authority.counters.items()),
        "expires": expires,
        "depth": str(authority.depth),
    }
    if len(authority.allow) > MOST_RULES:
        raise InvalidInput(f"the builder takes up to {MOST_RULES} rules; use a packet file")
    for n, rule in enumerate(authority.allow):
        own = {name: ", ".join(getattr(rule, name)) for name in _AS_WORDS}
        own |= {name: "\n".join(getattr(rule, name)) for name in _AS_LINES}
        own["arguments"] = "\n".join(f"{name} {it}" for name, it in rule.arguments.items())
        own["max_amount"] = str(rule.max_amount or "")
        fields |= {f"allow.{n}.{name}": value for name, value in own.items()}
    return fields


def _authority(form: Form) -> dict[str, Any]:
    money = form.optional("money")
    return {
        "allow": [_rule(form, f"allow.{n}.") for n in rules_in(form)],
        "deny": form.words("deny"),
        "budget": dict(_counters(form)) | ({"money": money} if money else {}) or None,
        "expires": form.optional("expires"),
        "depth": form.optional("depth"),
    }


def _rule(form: Form, at: str) -> dict[str, Any]:
    form.required(at + "capabilities", "Name what the receiver may do, such as repo.read.")
    rule: dict[str, Any] = {name: form.words(at + name) for name in _AS_WORDS}
    rule |= {name: form.patterns(at + name) for name in _AS_LINES}
    with blaming(at + "arguments"):
        conditions = list(map(_condition, form.lines(at + "arguments")))
        if len(dict(conditions)) < len(conditions):
            raise InvalidInput("one argument has two lines; keep one")
    return rule | {"arguments": dict(conditions), "max_amount": form.optional(at + "max_amount")}


def _condition(line: str) -> tuple[str, Condition]:
    if not (found := _CONDITION.fullmatch(line)):
        examples = "env one of staging, test; limit at most 100; or days from 1 to 7"
        raise InvalidInput(f"{quoted(line)} is not a condition such as {examples}")
    if listed := found["one_of"]:
        if not re.search(r"""[\["']""", listed):
            listed = re.sub(r",? or ", ", ", listed)
        values = read_data(listed if listed.startswith("[") else f"[{listed}]", "its list")
        return found["name"], Condition.of({"one_of": values})
    ends = {"min": found["min"] or found["least"], "max": found["max"] or found["most"]}
    return found["name"], Condition.of({end: it for end, it in ends.items() if it})


def _counters(form: Form) -> Iterator[tuple[str, str]]:
    seen = {"money"}
    for typed in form.lines("counters"):
        line = " ".join(typed.split())
        found = re.fullmatch(r"(?P<count>\d+)\s+(?P<name>\D.*)", line) or re.fullmatch(
            r"(?P<name>[^\d:=][^:=]{0,99}?)[:=\s]+(?P<count>\d+)", line
        )
        if found is None:
            raise Mistake("counters", f"{quoted(line)} is not a count and a name, such as 40 calls")
        if found["name"] in seen:
            raise Mistake("counters", f"{quoted(found['name'])} is given elsewhere; keep one")
        seen.add(found["name"])
        yield found["name"], found["count"]


def _values(form: Form, template: Template) -> Iterator[tuple[str, object]]:
    """A field holds only text, so a value takes the type of the parameter's own examples."""
    for name, parameter in template.parameters.items():
        if text := form.optional(f"with.{name}"):
            known = {pretty(each): each for each in (parameter.sample, *(parameter.one_of or ()))}
            with blaming(f"with.{name}"):
                typed = text if isinstance(parameter.sample, str) else read_data(text, name)
            yield name, known.get(text, typed)


def _field_at(location: Location, form: Form) -> str:
    match location:
        case ("authority", "allow", int(n), str(name), *_):
            return f"allow.{rules_in(form)[n]}.{name}"
        case ("authority", "budget", name, *_):
            return "money" if name == "money" else "counters"
        case ("template", "values", str(name), *_):
            return f"with.{name}"
        case ("authority", str(name), *_) | (str(name), *_):
            return name
    return ""
