"""The public interface, as one promise a line.

`python -m handoff_workbench.tests.stored.interface` adds what is new, and never takes a line away.
"""

import ast
import asyncio
import inspect
import json
import re
import textwrap
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import mcp
import typer.main
from prometheus_client import Counter, Gauge, Histogram
from pydantic import BaseModel

from handoff_workbench.api.app import build_app
from handoff_workbench.cli.catalogue import COMMANDS
from handoff_workbench.cli.main import build
from handoff_workbench.client import Expectations, Policy, Template
from handoff_workbench.client._local.home import HOME_OVERRIDES
from handoff_workbench.core.authoring.drafts import PacketDraft
from handoff_workbench.core.authority import Action, AuthorityDraft
from handoff_workbench.core.authority.refusals import Code
from handoff_workbench.core.base.lenient import Lenient
from handoff_workbench.core.evidence.bundle_check import Verified
from handoff_workbench.core.protocol.packet import Packet
from handoff_workbench.core.rules.results import Notes
from handoff_workbench.core.terms.budgets import Balance
from handoff_workbench.core.views.changes import Change
from handoff_workbench.core.views.replies import Status
from handoff_workbench.integrations.gateway import Gateway
from handoff_workbench.integrations.gateway.server import CONNECTIONS
from handoff_workbench.integrations.mcp import server_for
from handoff_workbench.integrations.mcp.failures import META
from handoff_workbench.integrations.mcp.transports import PATH
from handoff_workbench.integrations.teams.config.file import TeamFile
from handoff_workbench.monitoring import metrics
from handoff_workbench.service.settings import _SECRETS, Settings
from handoff_workbench.workflows.display import SEARCH_ATTRIBUTES

from ..programs import ROOT, node, run

STORED = Path(__file__).with_name("interface")
FRAMEWORKS = ("google_adk", "langgraph", "openai_agents", "pydantic_ai")
MADE_BY_USERS = ("Client", "BlockingClient", "Team", "Handoffs", "SignedHandoffs")
OF_A_MODEL = ("load", "parse", "of", "from_bytes", "id", "plain", "text")
# What a client hands you, beside the fields that the routes promise.
RETURNED = {
    Status: ("is_final", "outlook", "receiver"),
    Packet: ("due",),
    Balance: ("left",),
    Verified: ("handoff", "events", "receipt"),
    Change: ("key", "removed", "added"),
    Notes: tuple(Notes.model_fields),
}
_NOT_OF_THE_NAME = r"ForwardRef\(|['\")]|\w+\."  # a type may move to another module
_DOCUMENTS = (Expectations, Notes, Policy, Template)
_PROSE = ("description", "summary", "title", "examples", "example", "tags")


def python(modules=("client", "integrations.gateway", "integrations.mcp", "integrations.temporal")):
    for name in modules:
        module = import_module(f"handoff_workbench.{name}")
        for each in module.__all__:
            yield from _of_value(f"{name}.{each}", getattr(module, each))


def returned():
    for kind, names in RETURNED.items():
        fields = {name for each in kind.__mro__ for name in inspect.get_annotations(each)}
        yield from (f"{kind.__name__}.{it}" for it in names if it in fields or hasattr(kind, it))


def typescript():
    line = f"{node()} --input-type=module"
    return run(
        line, typed=STORED.with_name("exports.mjs").read_text(), cwd=ROOT / "typescript"
    ).stdout.splitlines()


def frameworks():
    return python([f"integrations.{name}" for name in ("claude", "teams", *FRAMEWORKS)])


def command_named(words):
    command = typer.main.get_command(build(words.split()))
    for word in words.split():
        command = command.commands[word]
    return command


def commands():
    for words in COMMANDS:
        command = command_named(words)
        named = [each for each in command.params if each.param_type_name == "option"]
        placed = [each for each in command.params if each not in named]
        called = {each: each.opts[0] for each in named} | {
            each: str(n) for n, each in enumerate(placed, 1)
        }
        required = [called[each] for each in command.params if each.required]
        yield f"handoff {words} requires [{', '.join(required)}]"
        for number, each in enumerate(placed, 1):
            yield f"handoff {words} takes argument {number}{'...' if each.nargs < 0 else ''}"
        for each in named:
            for flag in (*each.opts, *each.secondary_opts):
                yield f"handoff {words} {flag}{'' if each.is_flag else ' VALUE'}"
        for each in command.params:
            choices = choices_of(each.type_descriptor.annotation)
            yield from (f"handoff {words} {called[each]} may be {it}" for it in choices)
            if each.default:
                yield f"handoff {words} {called[each]} is {each.default} unless given"
        yield from (f"handoff {words} --json has {key}" for key in _keys_printed_by(words))
    for name, field in Settings.model_fields.items():
        yield f"HANDOFF_{name.upper()}"
        yield f"HANDOFF_{name.upper()} is {field.default} unless set"
    yield from (f"HANDOFF_{name.upper()}_FILE" for name in _SECRETS)
    yield from ("HANDOFF_HOME", *HOME_OVERRIDES)
    yield from ("HANDOFF_PASSPHRASE", "HANDOFF_NEW_PASSPHRASE", "HANDOFF_MCP_TOKEN")
    yield from ("HANDOFF_BRIEF", "HANDOFF_MCP_CONFIG", "HANDOFF_MCP_URL")


def files():
    """The keys of what people write by hand."""
    for kind in (PacketDraft, AuthorityDraft, Action, Gateway, TeamFile, *_DOCUMENTS):
        yield from _keys_of(kind, set())


def monitoring():
    yield from (f"search attribute {key.name}" for key in SEARCH_ATTRIBUTES)
    for each in vars(metrics).values():
        if isinstance(each, Counter | Gauge | Histogram):
            yield f"{each._type} {each._name} by [{', '.join(each._labelnames)}]"


def routes():
    document = build_app(None).openapi()
    for path, methods in document["paths"].items():
        for method, it in methods.items():
            route, given = f"{method.upper()} {path}", it.get("parameters", [])
            required = [each["name"] for each in given if each.get("required")]
            yield f"{route} is {it['operationId']}, and requires [{', '.join(required)}]"
            for each in given:
                yield from _of_schema(f"{route} {each['in']} {each['name']}", each["schema"])
            for status, body in {"takes": it.get("requestBody", {}), **it["responses"]}.items():
                for kind, content in body.get("content", {}).items():
                    yield f"{route} {status} {kind} {_brief(content.get('schema', {}))}"
    yield from (f"refusal {code}" for code in Code)
    for name, schema in document["components"]["schemas"].items():
        yield from _of_schema(name, schema)


def tools():
    async def listed():
        async with mcp.Client(server_for(None)) as client:
            return (await client.list_tools()).tools

    yield from (f"served at {PATH}", f"a gateway's {CONNECTIONS}", f"a refusal's {META}")
    for tool in asyncio.run(listed()):
        yield from _of_schema(tool.name, tool.input_schema)
        yield from _of_schema(f"{tool.name} gives", tool.output_schema)


PARTS = (python, returned, frameworks, typescript, commands, files, monitoring, routes, tools)


def promised(part):
    file = STORED / f"{part.__name__}.txt"
    return set(file.read_text(encoding="utf-8").splitlines()) if file.exists() else set()


def _keys_printed_by(words):
    """Yield the JSON keys that the command spells out. The rest are the fields of a reply."""
    module, name = COMMANDS[words][0].split(".")
    function = getattr(import_module(f"handoff_workbench.cli.commands.{module}"), name)
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    assigned = {ast.unparse(it.targets[0]): it.value for it in nodes if isinstance(it, ast.Assign)}
    for call in (it for it in nodes if isinstance(it, ast.Call)):
        if ast.unparse(call.func).endswith(("show", "announce", "print_json", "print_long_json")):
            for part in (it for data in call.args[:2] for it in ast.walk(data)):
                if isinstance(shown := assigned.get(ast.unparse(part), part), ast.Dict):
                    yield from (key.value for key in shown.keys if isinstance(key, ast.Constant))


def _keys_of(kind, seen):
    if inspect.isclass(kind) and issubclass(kind, Lenient) and kind not in seen:
        seen.add(kind)
        yield from (f"{kind.__name__}.{name}" for name in (*kind.model_fields, *kind.synonyms()))
        for field in kind.model_fields.values():
            yield from _keys_of(field.annotation, seen)
    for inner in get_args(kind):
        yield from _keys_of(inner, seen)


def choices_of(kind):
    if inspect.isclass(kind) and issubclass(kind, Enum):
        return [each.value for each in kind]
    if get_origin(kind) is Literal:
        return get_args(kind)
    return [each for inner in get_args(kind) for each in choices_of(inner)]


def _of_value(name, value):
    if not inspect.isclass(value):
        yield from _of_call(name, value) if inspect.isfunction(value) else [name]
        return
    yield name
    if issubclass(value, Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in value)
        return
    ours = [each for each in value.__mro__ if each.__module__.startswith("handoff_workbench")]
    if issubclass(value, Exception):
        yield from (f"{name} is a {each.__name__}" for each in value.__mro__[1:-3])
    if issubclass(value, BaseModel):
        fields = value.model_fields
        yield f"{name} requires [{', '.join(it for it in fields if fields[it].is_required())}]"
    for member in _members(value, ours):
        found = getattr(value, member, None)
        is_call = inspect.isfunction(found) or inspect.ismethod(found)
        yield from _of_call(f"{name}.{member}", found) if is_call else [f"{name}.{member}"]


def _members(kind, ours):
    if issubclass(kind, BaseModel):
        return {*kind.model_fields, *(each for each in OF_A_MODEL if hasattr(kind, each))}
    if kind.__name__ == "HandoffActivities":
        return {"__init__", "all"}
    found = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    found |= {name for each in ours for name in _assigned(each)}
    special = {
        "__aenter__",
        "__enter__",
        *(["__init__"] if kind.__name__ in MADE_BY_USERS else []),
    }
    return {name for name in found if name in special or not name.startswith("_")}


def _assigned(kind):
    for each in ast.walk(ast.parse(inspect.getsource(kind))):
        match each:
            case ast.Attribute(value=ast.Name("self"), ctx=ast.Store()):
                yield each.attr


def _of_call(name, function):
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    required = [
        each.name for each in given if each.default is each.empty and each.kind.name[:3] != "VAR"
    ]
    awaited = "async " if inspect.iscoroutinefunction(function) else ""
    yield f"{name} {awaited}requires [{', '.join(required)}]"
    gives = inspect.formatannotation(inspect.signature(function).return_annotation)
    yield f"{name} gives {re.sub(_NOT_OF_THE_NAME, '', gives)}"
    for number, each in enumerate(given, 1):
        place = f"{number}: " if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({place}{each.replace(annotation=each.empty)})"
        for unpacked in getattr(each.annotation, "__args__", ()) if "**" in str(each) else ():
            yield from (f"{name}({key}=)" for key in getattr(unpacked, "__annotations__", ()))


def _of_schema(name, schema):
    """A further property, choice or alternative is no break, so each has a line of its own."""
    apart = ("properties", "$defs", "enum", "oneOf", "discriminator", "items")
    yield f"{name} {_brief({key: value for key, value in schema.items() if key not in apart})}"
    yield from (f"{name} may be {_brief(it)}" for it in schema.get("enum", schema.get("oneOf", ())))
    if "items" in schema:
        yield from _of_schema(f"{name}[]", schema["items"])
    for part, inner in (schema.get("properties", {}) | schema.get("$defs", {})).items():
        yield from _of_schema(f"{name}.{part}", inner)


def _brief(schema):
    def bare(it):
        kept = {key: value for key, value in it.items() if key not in _PROSE}
        return kept["$ref"].rpartition("/")[2] if kept.keys() == {"$ref"} else kept

    return json.dumps(json.loads(json.dumps(schema), object_hook=bare), sort_keys=True)


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    for part in PARTS:
        lines = sorted(promised(part) | set(part()))
        (STORED / f"{part.__name__}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
