"""The check that every tool call passes during a team's run, in an agent at any depth."""

import logging
import re
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from ...client import Guard, HandoffError, NothingHappened, Task, Unreachable
from ...client.guard.decorator import is_guarded
from ...client.guard.proxying import checked_arguments, run_bound, turn_down
from ...core.authority import Footprint
from ...core.authority.refusals import Code, refuse
from ...core.base.errors import InvalidInput
from ...core.base.model import InvalidField, located
from ...core.base.text import nearest, quoted
from ...core.terms.call_identity import shortest
from ...core.tools.bindings import Binding, unbound
from ...core.tools.results import reports_error
from ..tool_schemas import Schema, flattened, with_defaults
from .conversations import as_data
from .file import as_agent
from .inventory import Inventory, checked_twice

Outcome = Literal["done", "not_done", "unknown"]

_log = logging.getLogger(__name__)
_CURRENT: ContextVar["ToolCheck"] = ContextVar("tool check")
_CHECKED: ContextVar[list[tuple[str, Any]]] = ContextVar("the running call")
_IN_A_TOOL: list["ToolCheck"] = []
"""One entry for each tool that is running under a team, in any thread."""
_UNBOUND = Footprint(capability="team.unbound")
_AN_ERROR = {"isError": True, "content": []}  # the guard settles it as a failure, unrecorded
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")


@dataclass(frozen=True, eq=False)
class ToolCheck:
    guard: Guard
    bindings: Mapping[str, Binding]
    inventory: Inventory
    receivers: Collection[str]
    """The other agents that work only under a handoff, spelled by `as_agent`."""
    thread: int = field(default_factory=threading.get_ident)

    @classmethod
    def current(cls) -> "ToolCheck | None":
        return _CURRENT.get(None)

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

    async def call(
        self,
        tool: str,
        schema: Schema,
        arguments: Any,
        run: Callable[[dict[str, Any]], Awaitable[Any]],
        outcome_of: Callable[[Any], Outcome],
        recorded_as: Callable[[Any], Any] = lambda result: result,
    ) -> Any:
        """Returns the tool's result, even an error, or else the one on record.

        `run` gets exactly the arguments that were checked. `outcome_of` gets its result or its
        exception, and knows the framework's ways to fail.
        """
        binding, checked = self._checked(tool, schema, arguments)
        # A tool that wraps another of the same name passes its one checked call on.
        if (tool, checked) in (outer := _CHECKED.get([])):
            outer.clear()
            return await run(checked)
        ended: list[Any] = []

        async def attempt() -> Any:
            token = _CHECKED.set([(tool, checked)])
            try:
                ended.append(await run(checked))
            except Exception as error:
                if outcome_of(error) != "not_done":
                    raise
                ended.append(error)
            finally:
                _CHECKED.reset(token)
            if (outcome := outcome_of(ended[0])) == "not_done":
                raise NothingHappened
            record = recorded_as(ended[0])
            if outcome == "unknown" or reports_error(as_data(record), checked, binding.read_only):
                return _AN_ERROR
            return record

        whole = with_defaults(checked, schema)
        # The guard itself knows how to compare the arguments that the binding reads.
        read = {path.partition(".")[0] for _, path in binding.named} & whole.keys()
        same = _one_spelling(whole, flattened(schema)) | {name: whole[name] for name in read}
        try:
            recorded = await run_bound(
                self.guard, binding, tool, checked, attempt, with_defaults=same
            )
        except NothingHappened:
            if not ended:
                raise
        if ended and isinstance(ended[0], Exception):
            raise ended[0]
        return ended[0] if ended else recorded

    def _steps_in(self, tool: str, function: object, agent: str, by_a_model: bool) -> bool:
        if as_agent(agent) in self.receivers:  # it would skip its handoff's terms and approval
            detail = f"{agent} works only under a handoff, and was started from a tool"
            turn_down(self.guard, _UNBOUND, refuse(Code.NOT_ALLOWED, detail, "Hand off to it."))
        if is_guarded(function) and tool in self.bindings:
            raise checked_twice(tool)
        return tool in self.bindings or (self.is_strict and by_a_model and not is_guarded(function))

    def _checked(self, tool: str, schema: Schema, arguments: Any) -> tuple[Binding, dict[str, Any]]:
        if (binding := self.bindings.get(tool)) is None:
            guess = nearest(tool, self.bindings)
            hint = f" Is {quoted(guess)} meant to be it?" if guess else ""
            _log.warning(
                "The team's file binds no tool %s, so it is refused.%s", quoted(tool), hint
            )
            mend = f"Go on without it. Its developer can bind {tool} under the team's `tools`."
            no = refuse(Code.UNBOUND, f"nothing says what {tool} touches", mend)
            turn_down(self.guard, _UNBOUND, no)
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
            return binding, checked_arguments(self.guard, binding, given, schema)
        except InvalidInput as error:
            no = unbound(binding.capability, error)
            turn_down(self.guard, Footprint(capability=binding.capability), no)

    def require_none_hosted(self, hosted: list[str]) -> None:
        """`hosted` are tools that are no function calls, such as a shell or a provider's search."""
        if refused := [each for each in hosted if self.is_strict or each in self.bindings]:
            raise InvalidInput(
                f"{self.guard.holder} has {refused[0]}, which runs where no guard can check it."
                " Only function tools can be bound, and a receiver may have no others."
            )


def _one_spelling(value: Any, schema: Any) -> Any:
    """A `Decimal` parameter takes a number or text, and "1.50" is the same call as 1.5."""
    if not isinstance(schema, dict):
        return value
    choices = [it for it in (schema, *schema.get("anyOf", ())) if isinstance(it, dict)]
    if isinstance(value, dict):
        known = {k: v for each in choices for k, v in each.get("properties", {}).items()}
        return {key: _one_spelling(inner, known.get(key)) for key, inner in value.items()}
    if isinstance(value, list):
        items = next((each["items"] for each in choices if "items" in each), None)
        return [_one_spelling(inner, items) for inner in value]
    is_number = any(each.get("type") == "number" for each in choices)
    is_decimal = is_number and isinstance(value, str) and _DECIMAL.fullmatch(value)
    return shortest(Decimal(value)) if is_decimal else value


def may_check() -> bool:
    """False where no team has a say, so that the framework is left as it is."""
    return bool(ToolCheck.current() or _IN_A_TOOL)


@contextmanager
def checking(
    tool: str, function: object, agent: str, by_a_model: bool = True
) -> Iterator[ToolCheck | None]:
    """Wrap every tool call in this. It gives the check to call it through, if it needs one."""
    if (check := ToolCheck.current()) is None:
        # A thread that a tool starts has lost the context, and must not run a bound tool unchecked.
        thread = threading.get_ident()
        if any(tool in each.bindings and each.thread != thread for each in _IN_A_TOOL.copy()):
            raise refuse(
                Code.NO_GRANT,
                f"{tool} is bound by a running team, and was called in a thread outside that run",
                "Its developer can start the thread with `asyncio.to_thread`.",
            )
        yield None
        return
    _IN_A_TOOL.append(check)
    try:
        yield check if check._steps_in(tool, function, agent, by_a_model) else None
    finally:
        _IN_A_TOOL.remove(check)


def foreign_pause() -> InvalidInput:
    return InvalidInput(
        "The framework paused the run for a confirmation of its own, which a team cannot resume."
        " Have the policy ask for that approval: see docs/how-to/write-a-policy.md."
    )


def is_for_the_model(error: Exception) -> bool:
    """A refusal becomes the tool's result. An outage stops the run, so that it can be resumed."""
    return isinstance(error, HandoffError) and not isinstance(error, Unreachable)
