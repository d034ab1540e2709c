"""The check that every tool call of a team's agent passes."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ...client import Guard, HandoffError, Task, Unreachable
from ...client.guard.decorator import is_guarded
from ...client.guard.proxying import checked_arguments, run_bound, turn_down
from ...core.authority import Footprint
from ...core.bindings import Binding, unbound
from ...core.conversations import as_data
from ...core.errors import InvalidInput
from ...core.model import InvalidField, located
from ...core.refusals import Code, refuse
from ...core.text import nearest, quoted
from ...core.tool_schemas import Schema, flattened

_log = logging.getLogger(__name__)
_CURRENT: ContextVar["ToolCheck"] = ContextVar("tool check")


@dataclass(frozen=True)
class ToolCheck:
    guard: Guard
    bindings: Mapping[str, Binding]

    @classmethod
    def current(cls) -> "ToolCheck":
        if check := _CURRENT.get(None):
            return check
        raise InvalidInput("This agent belongs to a team. Run it with `team.run` or `team.serve`.")

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    @property
    def is_strict(self) -> bool:
        """A receiver runs only what can be checked. The user's own agent keeps its other tools."""
        return isinstance(self.guard, Task)

    def steps_in(self, tool: str, function: object) -> bool:
        """If not, the framework calls the tool as it would have."""
        return not is_guarded(function) and (self.is_strict or tool in self.bindings)

    async def call(
        self,
        tool: str,
        schema: Schema,
        arguments: Any,
        run: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        """`run` gets exactly the arguments that were checked."""
        if (binding := self.bindings.get(tool)) is None:
            guess = nearest(tool, self.bindings)
            hint = f" Is {quoted(guess)} meant to be it?" if guess else ""
            _log.warning(
                "The team's file binds no tool %s, so it is refused.%s", quoted(tool), hint
            )
            mend = f"Go on without it. Its developer can bind {tool} under the team's `tools`."
            no = refuse(Code.UNBOUND, f"nothing says what {tool} touches", mend)
            turn_down(self.guard, Footprint(capability="team.unbound"), no)
        try:
            binding.require_parameters(flattened(schema)["properties"])
        except InvalidField as error:
            where = ("tools", tool, *error.location)
            _log.error("In the team's file: %s", located(where, str(error)))
            no = refuse(Code.UNBOUND, f"the binding of {tool} is faulty", "Go on without it.")
            turn_down(self.guard, Footprint(capability=binding.capability), no)
        try:
            if not isinstance(given := as_data(arguments or {}), dict):
                raise InvalidInput("its arguments are not a JSON object")
            checked = checked_arguments(self.guard, binding, given, schema)
        except InvalidInput as error:
            no = unbound(binding.capability, error)
            turn_down(self.guard, Footprint(capability=binding.capability), no)
        return await run_bound(self.guard, binding, tool, checked, lambda: run(checked))

    def require_none_hosted(self, hosted: list[str]) -> None:
        if hosted and self.is_strict:
            raise InvalidInput(
                f"{self.guard.holder} has {hosted[0]}, which runs where no guard can check it."
                " Give a receiver only function tools."
            )


def foreign_pause() -> InvalidInput:
    return InvalidInput(
        "The framework paused the run for a confirmation of its own, which a team cannot resume."
        " Have the policy ask for that approval: see docs/policy.md."
    )


def is_for_the_model(error: Exception) -> bool:
    """A refusal becomes the tool's result. An outage stops the run, so that it can be resumed."""
    return isinstance(error, HandoffError) and not isinstance(error, Unreachable)
