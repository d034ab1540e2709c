"""The scripted model as a LangChain chat model, since LangChain's OpenAI client is separate."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from scripted_model import complete, deltas


class ScriptedChatModel(BaseChatModel):
    model: str = "scripted"

    @property
    def _llm_type(self) -> str:
        return self.model

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages, **options))

    def _stream(
        self, messages: list[BaseMessage], *_: Any, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        message, used = complete({"messages": convert_to_openai_messages(messages)} | options)
        for delta in deltas(message):
            calls = [
                tool_call_chunk(
                    id=call.get("id"),
                    name=call["function"].get("name"),
                    args=call["function"]["arguments"],
                    index=call["index"],
                )
                for call in delta.get("tool_calls", ())
            ]
            chunk = AIMessageChunk(content=delta.get("content", ""), tool_call_chunks=calls)
            yield ChatGenerationChunk(message=chunk)
        usage = UsageMetadata(
            input_tokens=used["prompt_tokens"],
            output_tokens=used["completion_tokens"],
            total_tokens=used["total_tokens"],
        )
        yield ChatGenerationChunk(message=AIMessageChunk(content="", usage_metadata=usage))
