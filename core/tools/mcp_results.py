"""What an MCP tool's error says about whether the tool ran."""

import re
from collections.abc import Mapping
from typing import Any

# What the MCP SDKs for Python and TypeScript, and FastMCP, answer before they call the tool.
_REJECTED = re.compile(
    r"MCP error -32602: "
    r"|Input validation error: "
    r"|(?:MCP error -32601: )?Unknown tool: "
    r"|Error executing tool (\S+): \d+ validation errors? for (?:\1|[a-z_]\w*)Arguments\n"
    r"|\d+ validation errors? for call\[\w+\]\n"
)
# The TypeScript SDK also uses -32602 for a result that fails its schema, after the tool ran.
_ABOUT_THE_RESULT = re.compile(
    r"(?:MCP error -32602: )*"
    r"(?:Output validation error|Invalid structured content|Structured content does not match"
    r"|Failed to validate structured content|Invalid tools/call result"
    r"|Tool \S+ has an output schema)"
)


def is_error(result: object) -> bool:
    """Return whether this is a `CallToolResult` with `isError`, as an object or as JSON."""
    flagged = any(_field(result, name) is True for name in ("is_error", "isError"))
    return flagged and isinstance(_field(result, "content"), list)


def answers_in(result: object) -> list[Any]:
    """Return the structured content and first text of a `CallToolResult` with `isError: false`."""
    unflagged = any(_field(result, name) is False for name in ("is_error", "isError"))
    if not (unflagged and isinstance(content := _field(result, "content"), list)):
        return []
    structured = _field(result, "structured_content") or _field(result, "structuredContent")
    return [structured, *(_field(part, "text") for part in content[:1])]


def error_text(result: object) -> str:
    parts = (_field(part, "text") for part in _field(result, "content"))
    return "\n".join(text for text in parts if isinstance(text, str))


def was_rejected(text: str) -> bool:
    """Return whether an error's text shows that the server refused the call before the tool ran.

    Use it only on the server's direct answer. A function that passes an error on may have done
    something else first.
    """
    return bool(_REJECTED.match(text)) and not is_about_the_result(text)


def is_about_the_result(text: str) -> bool:
    return bool(_ABOUT_THE_RESULT.match(text))


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
