"""Draft bindings from an MCP server's tool list. They are guesses, for a person to review."""

import io
import json
import logging
from contextlib import aclosing
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from ...core.base.text import listed, visible
from .file import Gateway
from .guessing import Guess, guess, words
from .upstream import UpstreamConnection

_log = logging.getLogger(__name__)
_HEADER = """\
# A draft. Delete the tools that no agent should get, and check the others: an argument that is
# not bound is not checked, and a tool that is read_only or repeatable runs each time it is called.
"""


async def draft_bindings(gateway: Gateway) -> dict[str, Any]:
    """Return the gateway's file, with a binding added for each tool that had none."""
    document = gateway.plain()
    for name, upstream in document["upstreams"].items():
        async with aclosing(UpstreamConnection(gateway, name)) as conn:
            found = await conn.tools()
        shared_prefix = len(found) > 2 and len({tuple(words(each)[:1]) for each in found}) == 1
        tools, left_out = CommentedMap(upstream.pop("tools", {})), []
        for tool in (each for each in found.values() if each.name not in tools):
            it = guess(name, tool, shared_prefix)
            if it.unclear_amounts:
                left_out += _omission_comment(tool.name, it)
                continue
            binding = tools[tool.name] = CommentedMap(it.binding)
            binding.yaml_add_eol_comment(it.repeats, list(binding)[-1], column=0)
            if it.unbound:
                note = visible(f"not bound: {', '.join(it.unbound)}")
                tools.yaml_set_comment_before_after_key(tool.name, note, indent=6)
        upstream = document["upstreams"][name] = CommentedMap(upstream | {"tools": tools})
        if left_out:
            upstream.yaml_set_comment_before_after_key("tools", "\n".join(left_out), indent=4)
    return document


def to_yaml(document: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.allow_unicode, yaml.width = False, 10_000  # escapes any terminal control characters
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return _HEADER + text.getvalue()


def _omission_comment(tool: str, it: Guess) -> list[str]:
    """Explain an omitted tool. With no amount, no limit applies; a guessed unit may be wrong."""
    amounts = listed(it.unclear_amounts, "and")
    why = visible(f"{tool} is left out, since the unit or currency of {amounts} is not known.")
    _log.warning("%s", why)
    binding = it.binding | {"amount": f"{{{it.unclear_amounts[0]}}} CURRENCY"}
    return [
        why,
        "Add it under tools with its currency, and with minor_units: true if 1250 means 12.50.",
        f"  {json.dumps(tool)}: {json.dumps(binding)}",
    ]
