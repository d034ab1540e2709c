"""The authority over what is not a tool: resources, prompts, sampling and elicitation."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn, TypeVar
from urllib.parse import unquote

from ...client import Guard
from ...client.guard import proxying
from ...client.guard.folders import Folders
from ...client.guard.guard import state_of
from ...client.guard.symlinks import require_symlinks_permitted
from ...core.authority import ActionScope, Authority
from ...core.authority.check import permits, rules_for
from ...core.authority.refusals import Code, Refused, refuse
from ...core.authority.resources import is_uri
from ...core.base.text import quoted, visible
from ...core.rules.actions import evaluate_action
from ...core.tools.bindings import Binding, unbound

T = TypeVar("T")

RESOURCES, PROMPTS = "mcp.resources", "mcp.prompts"
SAMPLING, ELICITATION = "mcp.sampling", "mcp.elicitation"
FILES = "files.read"
_ARGUMENT = {
    RESOURCES: "uri",
    FILES: "path",
    PROMPTS: "name",
    SAMPLING: "server",
    ELICITATION: "server",
}
_BINDINGS = {
    capability: Binding(capability=capability, resources=(f"{{{argument}}}",), read_only=True)
    for capability, argument in _ARGUMENT.items()
}
_FILE_URI = re.compile(
    r"file:(?://(?:localhost)?)?(?:/(?=[a-z]:/)|(?=/(?!/)))([^?#]+)", re.IGNORECASE
)


class Permissions:
    """Checks these requests with the guard.

    A rule must name an `mcp.` capability in full. Nothing in the gateway file switches these on,
    so a wildcard that was approved for the file's tools must not reach them.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard, self._observes, authority = guard, proxying.observes(guard), guard.authority
        self._naming: dict[str, Authority] = {}
        for each in _BINDINGS:
            rules = (rule for rule in rules_for(authority, each) if each in rule.capabilities)
            self._naming[each] = authority.replace(allow=tuple(rules))

    def offers(self, capability: str) -> bool:
        """Return whether some request of this kind could be permitted."""
        is_named = self._observes or bool(self._naming[capability].allow)
        return is_named and proxying.is_offered(self._guard, _BINDINGS[capability])

    async def confirm(self) -> None:
        """Await this just before `permits` or `permits_some`, which cannot ask the service."""
        await state_of(self._guard).confirm()

    def permits(self, capability: str, resource: str, folders: Folders | None = None) -> bool:
        """Return whether to show this in a list. Nothing is reported or spent."""
        try:
            for each in [] if self._observes else _checks(capability, resource):
                self._evaluate(*each, folders)
        except Refused:
            return False
        return True

    def permits_some(self, template: str, folders: Folders | None = None) -> bool:
        """Return whether a URI template may lead to a permitted resource."""
        start, is_open, _ = template.partition("{")
        if self._observes or not is_open:
            return self.permits(RESOURCES, template, folders)
        rules = self._naming[RESOURCES].allow
        fixed = (pattern.partition("*")[0] for rule in rules for pattern in rule.resources)
        return any(start.startswith(each) or each.startswith(start) for each in fixed)

    async def require(self, capability: str, resource: str) -> None:
        """Report and raise a refusal that needs no upstream, so that none is contacted for it."""
        if not self._observes:
            await self._to_guard(capability, resource)

    def refuse_unbound(self, prompt: str) -> NoReturn:
        """Report and refuse a prompt that is named after a tool which is not served."""
        detail = f"{quoted(prompt)} is also a tool, which the gateway file does not serve"
        scope = ActionScope(capability=PROMPTS, resources=(visible(prompt[:500]),))
        proxying.refuse_call(self._guard, scope, refuse(Code.UNBOUND, detail, "Use a listed one."))

    async def run(
        self,
        capability: str,
        resource: str,
        work: Callable[[], Awaitable[T]],
        folders: Folders | None = None,
    ) -> T:
        """Do `work` as a read-only call: under the policy and the budget, and reported."""
        for each, name in reversed(await self._to_guard(capability, resource)):
            arguments = {_ARGUMENT[each]: name}
            work = partial(
                proxying.run_bound, self._guard, _BINDINGS[each], each, arguments, work, folders
            )
        return await work()

    async def run_as_tool(
        self,
        binding: Binding,
        arguments: dict[str, str],
        work: Callable[[], Awaitable[T]],
        folders: Folders | None,
    ) -> T:
        """Do `work` if a call of this binding's tool is permitted, with no record of its result."""
        read = binding.replace(read_only=True, repeatable=False, key=None)
        result: T = await proxying.run_bound(self._guard, read, PROMPTS, arguments, work, folders)
        return result

    async def _to_guard(self, capability: str, resource: str) -> list[tuple[str, str]]:
        """Return the checks to make. Raise if one fails at once, or leave it out if observing."""
        await self.confirm()
        checks, passed = [], []
        with self._reporting(capability, resource):
            checks = _checks(capability, resource)
        for each in checks:
            with self._reporting(*each):
                self._evaluate(*each)
                passed.append(each)
        return passed

    @contextmanager
    def _reporting(self, capability: str, resource: str) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            scope = ActionScope(capability=capability, resources=(visible(resource[:500]),))
            state_of(self._guard).refuse_call(scope, error)

    def _evaluate(self, capability: str, resource: str, folders: Folders | None = None) -> None:
        state, now = state_of(self._guard), datetime.now(UTC)
        action = _BINDINGS[capability].call({_ARGUMENT[capability]: resource}).action
        state.watch.require_live()
        evaluate_action(action, state.link, state.watch.policy, now)
        if capability != FILES and not permits(self._naming[capability], action):
            detail = f"a wildcard does not permit {capability}"
            raise refuse(Code.EXCEEDS_AUTHORITY, detail, "Ask for a rule that names it.")
        require_symlinks_permitted(action, state.authorities, folders)


def _checks(capability: str, resource: str) -> list[tuple[str, str]]:
    """Return each capability and resource to check. A file's URI is also a read of its path."""
    if capability != RESOURCES:
        return [(capability, resource)]
    if not is_uri(resource) or resource != resource.strip():
        raise unbound(capability, f"{quoted(resource, 200)} is not a URI")
    if not resource.lower().startswith("file:"):
        return [(RESOURCES, resource)]
    if (found := _FILE_URI.fullmatch(resource)) is None:
        raise unbound(capability, f"{quoted(resource, 200)} is not like file:///srv/a.txt")
    return [(RESOURCES, resource), (FILES, unquote(found[1]))]
