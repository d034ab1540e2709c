"""Meter each request as it reaches a model, since middleware can make it again, or be missing."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from ..teams.clients import run_blocking
from ..teams.history import Entry
from ..teams.requests import ModelRequest
from ..teams.runs import Run, current_run, note_failure
from ..teams.tools import set_to
from .messages import entries_of, usage_of
from .tools import agent_name, missing_middleware

_REQUEST: ContextVar[ModelRequest | None] = ContextVar("the middleware's request", default=None)


def metered_as(request: ModelRequest) -> AbstractContextManager[None]:
    return set_to(_REQUEST, request)


def note_middleware(run: Run) -> None:
    run.turn.hooked.add(agent_name())


def model_name(model: Any) -> tuple[str, str | None]:
    names = (getattr(model, each, None) for each in ("model_name", "model", "model_id"))
    return next((it for it in names if isinstance(it, str)), type(model).__name__), None


class _Meter(BaseCallbackHandler):
    raise_error = True

    def __init__(self) -> None:
        self._requests: dict[UUID, ModelRequest] = {}

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **more: Any
    ) -> None:
        if (run := current_run()) is None:
            return
        if (request := _REQUEST.get()) and request.run is run:
            tools = (more.get("invocation_params") or {}).get("tools") or ()
            kinds = {it.get("type", "function") for it in tools if isinstance(it, dict)}
            run_blocking(request.attempt(kinds - {"function", "custom"}))
            self._requests[run_id] = request
            return
        said = more.get("metadata") or {}
        agent = said.get("lc_agent_name", "")
        if agent not in run.turn.hooked and run.needs_handoff(agent):
            run.turn.reject(missing_middleware(agent))
        model = said.get("ls_model_name") or str((serialized or {}).get("name"))
        request = ModelRequest(run, "", entries_of(messages[0]), model, said.get("ls_provider"))
        run_blocking(request.begin())
        self._requests[run_id] = request

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if request := self._requests.pop(run_id, None):
            said = response.generations[0][0]
            usage = usage_of(getattr(said, "message", AIMessage("")))
            run_blocking(request.meter(Entry("assistant", said.text), usage))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._requests.pop(run_id, None)

    def on_chain_error(
        self, error: BaseException, *, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        if parent_run_id is None:
            note_failure(None, error)


class _WithinATurn:
    """Stands in for the context variable that LangChain reads a global handler from."""

    handler = _Meter()

    def get(self) -> _Meter | None:
        return self.handler if current_run() else None


register_configure_hook(_WithinATurn(), inheritable=True)  # type: ignore[arg-type]
