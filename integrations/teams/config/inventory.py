"""Find a team's agents and tools, so that what cannot be checked is refused at set-up.

An agent inside a tool is often only a variable that the tool's function uses. So the search follows
attributes, containers, closures and the globals that each function names.
"""

import gc
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ....client.guard.decorator import is_guarded
from ....core.base.errors import InvalidInput
from ....core.base.text import listed, nearest, quoted
from ....core.tools.schemas import Schema
from .file import TeamFile, normalize_name

_MAX_OBJECTS = 200_000
_TYPO_RATIO = 0.8  # difflib's ratio
_AGENT_TYPO_RATIO = 0.9  # higher, since the names of agents often end alike
_INSTALLED = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
_FRAMEWORKS = ("agents.", "google.adk.", "langchain", "langgraph", "pydantic_ai")
_TOOL_MODULES = (*_FRAMEWORKS, "builtins", "functools", "collections", "types")
_OWN_PACKAGE = __name__.partition(".")[0]


@dataclass(frozen=True)
class FoundTool:
    """A tool or, without a name, a source of tools that are listed only during a run."""

    name: str | None = None
    function: object = None
    agent: str | None = None
    """The agent that it runs or transfers to, if it does nothing else."""
    schema: Callable[[], Schema] = dict


@dataclass(frozen=True)
class FoundAgent:
    name: str
    unguarded: Collection[str] = ()
    """What it has that no guard can check, such as a provider's search."""


Found = FoundTool | FoundAgent


class Inventory:
    def __init__(
        self,
        agents: Iterable[object],
        describe: Callable[[Any], Iterable[Found]],
        file: TeamFile,
        is_whole: bool,
        first: str | None = None,
    ) -> None:
        """Raise `InvalidInput` for a binding that checks nothing, or an agent that cannot be."""
        search, bound = _Search(describe), file.tools
        is_complete = search.run(agents)
        is_complete &= is_whole and file.names <= {file.name_of(it.name) for it in search.agents}
        self._describe, self._reached = describe, dict[tuple[str | None, int], set[str]]()
        _require_no_misspelled_agent(file, [each.name for each in search.agents])
        for agent in search.agents:
            is_receiver = file.name_of(agent.name) not in (None, first)
            for each in (it for it in agent.unguarded if is_receiver or it in bound):
                raise unguarded_error(agent.name, each)
        found, plain = search.tools, search.functions
        self._bound, self._tools = bound, {tool.name: tool for tool in found if tool.name}
        renamed = {plain.get(id(tool.function)) for tool in found}
        self._missing = set(bound) - self._tools.keys() - (set(plain.values()) - renamed)
        self._require_checked_once(self._tools.values())
        unbound = self._unbound(self._tools.values())
        if is_complete and all(tool.name for tool in found) and unbound and self._missing:
            raise _unknown_tool_error(min(self._missing), unbound)
        self._require_no_typo(unbound)

    def check_offered(self, offered: Collection[FoundTool]) -> None:
        """Check the tools that a model is about to be offered, which include MCP servers'."""
        self._missing -= {tool.name for tool in offered}
        self._require_checked_once(offered)
        new = self._unbound(tool for tool in offered if tool.name not in self._tools)
        self._require_no_typo(new)
        for name in self._missing:  # frameworks can put the server's name in front
            if prefixed := [each for each in new if each.endswith(f"_{name}")]:
                raise _unknown_tool_error(name, prefixed)

    def agents_in(self, tool: FoundTool) -> set[str]:
        """Return the names of the agents that a tool may run."""
        if (key := (tool.name, id(tool.function))) not in self._reached:
            search = _Search(self._describe)
            search.run([tool.function])
            self._reached[key] = {each.name for each in search.agents}
        return {tool.agent} if tool.agent else self._reached[key]

    def _unbound(self, tools: Iterable[FoundTool]) -> list[str]:
        unchecked = (it for it in tools if not (it.agent or is_guarded(it.function)))
        return sorted(it.name for it in unchecked if it.name and it.name not in self._bound)

    def _require_checked_once(self, tools: Iterable[FoundTool]) -> None:
        for tool in tools:
            if tool.name in self._bound and is_guarded(tool.function):
                raise checked_twice_error(tool.name or "")

    def _require_no_typo(self, unbound: list[str]) -> None:
        for name in sorted(self._missing):
            if meant := _likely_meant(name, unbound, _TYPO_RATIO):
                raise _unknown_tool_error(name, [meant])


def unguarded_error(agent: str, what: str) -> InvalidInput:
    return InvalidInput(
        f"{agent} has {what}, which runs where no guard can check it."
        " Only function tools can be bound, and a receiver may have no others."
    )


def checked_twice_error(tool: str) -> InvalidInput:
    return InvalidInput(
        f"{quoted(tool)} is @guarded and is also bound in the team's file, where that binding"
        " would check nothing. Keep one of the two."
    )


def _require_no_misspelled_agent(file: TeamFile, agents: list[str]) -> None:
    unknown = [it for it in agents if not file.name_of(it)]
    remote = {route.receiver for route in file.handoffs if route.remote}
    for name in sorted(file.names - remote - set(map(file.name_of, agents))):
        if meant := _likely_meant(name, unknown, _AGENT_TYPO_RATIO):
            raise InvalidInput(
                f"The team's file has {name}, but no agent of that name was found."
                f" Is {quoted(meant)} meant?"
            )


def _likely_meant(name: str, known: Iterable[str], ratio: float) -> str | None:
    spelled = {normalize_name(each): each for each in known}
    close = get_close_matches(normalize_name(name), spelled, 1, ratio)
    return spelled[close[0]] if close else None


def _unknown_tool_error(name: str, unbound: list[str]) -> InvalidInput:
    meant = listed(map(quoted, [guess] if (guess := nearest(name, unbound)) else unbound[:10]))
    return InvalidInput(
        f"The team's file binds {quoted(name)}, but no tool of that name was found. Is {meant}"
        " meant? If not, and a tool gets it from somewhere that the team cannot see, use @guarded"
        " in place of the binding. A tool that merely has a similar name needs a binding too."
    )


@dataclass
class _Search:
    describe: Callable[[Any], Iterable[Found]]
    agents: list[FoundAgent] = field(default_factory=list)
    tools: list[FoundTool] = field(default_factory=list)
    functions: dict[int, str] = field(default_factory=dict)
    """The application's plain functions, which a tool may give to an agent that it builds."""
    packages: set[str] = field(default_factory=set)
    """Packages that define tools. They count as the application's, even if installed."""

    def run(self, roots: Iterable[object]) -> bool:
        """Search from `roots`. Return False if there were too many objects to finish."""
        pending = list(roots)
        seen = set(map(id, pending))
        for each in islice(pending, _MAX_OBJECTS):  # the list grows during the loop
            for tool in self.describe(each):
                if isinstance(tool, FoundAgent):
                    self.agents.append(tool)
                    continue
                self.tools.append(tool)
                module = str(getattr(tool.function, "__module__", "builtins"))
                if not module.startswith(_TOOL_MODULES):
                    self.packages.add(module.partition(".")[0])
            parts = {id(it): it for it in self._referents(each) if id(it) not in seen}
            seen.update(parts)
            pending += parts.values()
        return len(pending) <= _MAX_OBJECTS

    def _referents(self, value: Any) -> list[object]:
        """Return what a value refers to. Use `type`, since `isinstance` loads a lazy proxy."""
        kind = type(value)
        if kind is FunctionType:
            parts = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
            if not self._is_application(value):
                return parts
            self.functions[id(value)] = value.__name__
            names = set(_names(value.__code__))
            used = [*map(value.__globals__.get, names), *map(sys.modules.get, names)]
            modules = [vars(each) for each in used if type(each) is ModuleType]
            return parts + used + [module.get(name) for module in modules for name in names]
        if issubclass(kind, type):
            return [*vars(value).values(), *value.__bases__] if self._is_application(value) else []
        holds_tools = str(kind.__module__).startswith(_TOOL_MODULES) or self._is_application(kind)
        is_open = holds_tools and kind not in (ModuleType, FrameType)
        return [kind, *gc.get_referents(value)] if is_open else []

    def _is_application(self, defined: type | FunctionType) -> bool:
        name = str(defined.__module__)
        package = name.partition(".")[0]
        if package == _OWN_PACKAGE or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        return package in self.packages or not file.startswith(_INSTALLED)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()
