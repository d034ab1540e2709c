"""All uses of ADK's private members. A version without one fails here, before anything runs."""

from typing import Any

from google.adk.flows.llm_flows.context._fencing import OTHER_AGENT_CONTEXT_PREAMBLE
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.genai import types

__all__ = ["OTHER_AGENT_CONTEXT_PREAMBLE", "instructions_in", "schema_of"]


def instructions_in(request: LlmRequest) -> list[types.Content]:
    """Return the contents that are the agent's instructions, and not part of the conversation."""
    static = request.contents[: request._static_instruction_prefix_end_index or 0]  # noqa: SLF001
    return [*static, *request._transient_user_contents]  # noqa: SLF001


def schema_of(tool: BaseTool) -> dict[str, Any]:
    declared = tool._get_declaration()  # noqa: SLF001
    if declared and declared.parameters:
        schema = declared.parameters.json_schema
        return schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dict((declared and declared.parameters_json_schema) or {})
