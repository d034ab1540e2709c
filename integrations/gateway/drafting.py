"""Drafting bindings from a server's own list. They are guesses, for a person to go through."""

import io
import re
from contextlib import aclosing
from typing import Any

from mcp.types import Tool, ToolAnnotations
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from ...core.text import visible
from ...core.tool_schemas import Schema, flattened
from .file import Gateway
from .line import Line

_HEADER = """\
# A draft. Delete the tools that no agent should get, and check the others: read_only and
# repeatable are the server's own word, and an argument that is not bound is not checked.
"""
_BY_LAST_WORD = {
    "resources": re.compile(
        r"(path|file|filename|dir|directory|folder|source|destination|ur[il])s?"
    ),
    "recipients": re.compile(r"to|b?cc|(recipient|email)s?"),
}


async def drafted(gateway: Gateway) -> dict[str, Any]:
    """The file, with a binding for each tool that had none."""
    document = gateway.plain()
    for name, upstream in document["upstreams"].items():
        async with aclosing(Line(gateway, name)) as line:
            listed = await line.tools()
        tools = upstream["tools"] = CommentedMap(upstream.get("tools", {}))
        for tool in (each for each in listed.values() if each.name not in tools):
            tools[tool.name], free = _binding(name, tool)
            if free:
                note = visible(f"not bound: {', '.join(free)}")
                tools.yaml_set_comment_before_after_key(tool.name, note, indent=6)
    return document


def as_text(document: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.allow_unicode, yaml.width = False, 10_000  # so that no name in it can steer a terminal
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return _HEADER + text.getvalue()


def _binding(upstream: str, tool: Tool) -> tuple[dict[str, Any], list[str]]:
    """And the parameters that it leaves free."""
    schema, hints = flattened(tool.input_schema), tool.annotations or ToolAnnotations()
    binding: dict[str, Any] = {"capability": f"{upstream}.{'_'.join(_words(tool.name)) or 'tool'}"}
    free = []
    for name, kind in schema["properties"].items():
        if facet := _facet_of(name, kind):
            optional = "" if name in schema.get("required", ()) else "?"
            binding.setdefault(facet, []).append(f"{{{name}{optional}}}")
        else:
            free.append(name)
    if hints.read_only_hint or hints.idempotent_hint:
        binding["read_only" if hints.read_only_hint else "repeatable"] = True
    return binding, free


def _facet_of(name: str, kind: Schema) -> str | None:
    if not name.isidentifier() or kind.get("type") in ("boolean", "integer", "number", "object"):
        return None
    last = "".join(_words(name)[-1:])
    return next((facet for facet, words in _BY_LAST_WORD.items() if words.fullmatch(last)), None)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", name)]
