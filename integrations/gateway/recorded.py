"""Turning an action's recorded result back into a tool's result, for a retry."""

import json
from contextlib import suppress
from typing import Any

from mcp.types import CallToolResult, TextContent

from ...core.authority.refusals import Code, refuse
from ..mcp.failures import failure


def restore_result(recorded: Any, output_schema: dict[str, Any] | None) -> CallToolResult:
    """Rebuild a stored result. A person who settles an action may give any value, or none."""
    from ...core.terms.validators import certain_errors  # slow to import

    with suppress(ValueError):
        result = CallToolResult.model_validate(recorded)
        if output_schema is None or result.structured_content is not None:
            return result
    text = TextContent(text=json.dumps(recorded))
    if output_schema is None:
        return CallToolResult(content=[text], is_error=False)
    # MCP clients raise on a success that does not fit the schema. SDKs wrap a value as `result`.
    for value in (recorded, {"result": recorded}):
        if isinstance(value, dict) and not certain_errors(output_schema, value):
            return CallToolResult(content=[text], structured_content=value, is_error=False)
    detail = f"this call is done already, and was settled with the result {text.text}"
    return failure(refuse(Code.ALREADY_EXISTS, detail, "Go on without doing it again."))
