"""Stand-ins for language models. Support hands off; the refunder pays, and then answers."""

from collections.abc import AsyncGenerator
from typing import Any

REFUND = {"order": "1042", "dollars": 25}
ANSWER = "Your 25 USD are on their way."


def for_openai_agents(agent: str) -> Any:
    from agents.testing import ScriptedModel, assistant_message, function_call

    if agent == "support":
        return ScriptedModel([[function_call("transfer_to_refunder", {}, call_id="1")]])
    return ScriptedModel(
        [[function_call("refund", REFUND, call_id="2")], [assistant_message(ANSWER)]]
    )


def for_google_adk(agent: str) -> Any:
    from google.adk.models.base_llm import BaseLlm
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.genai.types import Content, Part

    turns = [Part.from_function_call(name="refund", args=REFUND), Part(text=ANSWER)]
    if agent == "support":
        turns = [Part.from_function_call(name="transfer_to_agent", args={"agent_name": "refunder"})]

    class Scripted(BaseLlm):
        async def generate_content_async(
            self, llm_request: LlmRequest, stream: bool = False
        ) -> AsyncGenerator[LlmResponse, None]:
            yield LlmResponse(content=Content(role="model", parts=[turns.pop(0)]))

    return Scripted(model="scripted")


def for_langgraph(agent: str) -> Any:
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_: Any, **__: Any) -> Any:
            return self

    tool, given = ("transfer_to_refunder", {}) if agent == "support" else ("refund", REFUND)
    call = AIMessage("", tool_calls=[{"id": "1", "name": tool, "args": given}])
    return Scripted(messages=iter([call, AIMessage(ANSWER)]))
