"""The team file: who may hand off to whom and on what terms, the tools' bindings, and prices."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ....client._local.files import AnyPath, load
from ....core.authoring.drafts import PacketDraft
from ....core.authority.refusals import Code, Refused, refuse
from ....core.base.lenient import Lenient, OneOrMany, fold
from ....core.base.model import InvalidField, Name
from ....core.base.text import listed, quoted
from ....core.terms.contract import Mode
from ....core.tools.bindings import Binding
from .prices import Price

REQUEST, NOTE = "request", "note"
_RUN_FIELDS = ("context", "work", "parent", "trace")


class Route(PacketDraft):
    """A packet, without the fields that come from the conversation."""

    sender: Name
    mode: Mode = "transfer"
    share: Annotated[tuple[str, ...], OneOrMany] = (REQUEST, NOTE)  # type: ignore[assignment]
    remote: bool = False
    """Whether the receiver runs elsewhere, or is a person."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for key in _RUN_FIELDS:
            if getattr(self, key) is not None:
                raise InvalidField((key,), "comes from the conversation; remove it")
        for key in ("remote", "output_schema", "run") if self.until else ():
            if getattr(self, key):
                raise InvalidField((key,), "does not go with until; remove one of the two")
        return self

    @property
    def terms(self) -> dict[str, Any]:
        """The arguments for `delegate` that are the same in every conversation."""
        left_out = ("receiver", "remote", "share", "labels", *_RUN_FIELDS)
        return {key: value for key, value in self if key not in left_out} | {"to": self.receiver}


class TeamFile(Lenient):
    handoffs: Annotated[tuple[Route, ...], OneOrMany, Field(min_length=1)]
    tools: dict[str, Binding] = {}
    prices: dict[str, Price] = {}

    @classmethod
    def read(cls, source: AnyPath | Mapping[str, Any]) -> Self:
        return cls.of(source) if isinstance(source, Mapping) else load(cls, source)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        pairs = [(fold(route.sender), normalize_name(route.receiver)) for route in self.handoffs]
        for number, route in enumerate(self.handoffs):
            if pairs.index(pairs[number]) < number:
                twice = f"is a second handoff from {route.sender} to {route.receiver}; keep one"
                raise InvalidField(("handoffs", number), twice)
            for key in route.labels.keys() - set(route.share):  # a mistyped label would be lost
                raise InvalidField(("handoffs", number, "labels", key), "is not listed under share")
            into = [it for it in self.handoffs if it.receiver == route.sender != self.first]
            if route.until and into and not any(it.until for it in into):
                why = f"needs the same on the handoff to {route.sender}, which stays open meanwhile"
                raise InvalidField(("handoffs", number, "until"), why)
            self._require_amounts(route)
        return self

    def _require_amounts(self, route: Route) -> None:
        """Refuse a `max_amount` that no call would be held to, since no binding names an amount."""
        rules = (route.authority and route.authority.allow) or ()
        free = [rule.capability_patterns for rule in rules if not rule.max_amount]
        for rule in (it for it in rules if it.max_amount):
            covered = {
                tool: binding
                for tool, binding in self.tools.items()
                if rule.capability_patterns.matches(binding.capability)
                and not (binding.read_only or any(it.matches(binding.capability) for it in free))
            }
            if covered and not any(binding.amount for binding in covered.values()):
                raise InvalidField(
                    ("tools", next(iter(covered))),
                    f"has no amount, so the max_amount for {route.receiver} would limit nothing."
                    ' Add one, such as amount: "{dollars} USD". If it spends no money, give its'
                    " capability a rule without max_amount",
                )

    @property
    def first(self) -> str:
        """The agent that the user talks to first, unless the adapter is told of another."""
        return self.handoffs[0].sender

    @property
    def names(self) -> set[str]:
        return {name for route in self.handoffs for name in (route.sender, route.receiver)}

    def name_of(self, agent: str) -> str | None:
        """Return the identity that a framework's agent stands for, if the file has it."""
        return next((it for it in self.names if normalize_name(it) == normalize_name(agent)), None)

    def routes(self, sender: str) -> list[Route]:
        return [route for route in self.handoffs if route.sender == sender]

    def route(self, sender: str, agent: str) -> Route | None:
        name = self.name_of(agent)
        return next((route for route in self.routes(sender) if route.receiver == name), None)

    def no_route(self, sender: str, agent: str, back: str | None = None) -> Refused:
        others = [route.receiver for route in self.routes(sender)] + ([back] if back else [])
        return refuse(
            Code.WRONG_RECEIVER,
            f"{sender} does not hand work to {quoted(agent)}",
            f"Choose {listed(others)}, or go on yourself." if others else "Go on yourself.",
        )


def normalize_name(name: str) -> str:
    """Fold a name, so that `billing-desk`, `Billing Desk` and `billing_desk` are equal."""
    return "".join(filter(str.isalnum, name.removeprefix("group:"))).casefold()
