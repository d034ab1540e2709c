"""The team file: who may hand off to whom and on what terms, and the bindings of the tools."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ...client._local.files import AnyPath, load
from ...core.authoring.drafts import PacketDraft
from ...core.authority.refusals import Code, refuse
from ...core.base.lenient import Lenient, OneOrMany, fold
from ...core.base.model import InvalidField, Name
from ...core.base.text import listed, quoted
from ...core.terms.context import LabelDraft
from ...core.terms.contract import Mode
from ...core.tools.bindings import Binding
from .conversations import NOTE, REQUEST

_RUN_FIELDS = ("context", "work", "parent", "trace")


class Route(PacketDraft):
    """A packet, without the fields that come from the conversation."""

    sender: Name
    mode: Mode = "transfer"
    share: Annotated[tuple[str, ...], OneOrMany] = (REQUEST, NOTE)  # type: ignore[assignment]
    remote: bool = False
    """Whether the receiver runs elsewhere, or is a person."""

    @model_validator(mode="after")
    def _reject_run_fields(self) -> Self:
        for key in _RUN_FIELDS:
            if getattr(self, key) is not None:
                raise InvalidField((key,), "comes from the conversation; remove it")
        return self

    def terms(self, context: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments for `delegate`."""
        left_out = ("receiver", "remote", *_RUN_FIELDS)
        labels = {REQUEST: LabelDraft(kind="instruction", source="the user")} | self.labels
        return {key: value for key, value in self if key not in left_out} | {
            "to": self.receiver,
            "context": context,
            "labels": {key: label for key, label in labels.items() if key in context},
            "share": {self.receiver: self.share},
        }


class TeamFile(Lenient):
    handoffs: Annotated[tuple[Route, ...], OneOrMany, Field(min_length=1)]
    tools: dict[str, Binding] = {}

    @classmethod
    def read(cls, source: AnyPath | Mapping[str, Any]) -> Self:
        return cls.of(source) if isinstance(source, Mapping) else load(cls, source)

    @model_validator(mode="after")
    def _require_unambiguous(self) -> Self:
        pairs = [(fold(route.sender), normalize_name(route.receiver)) for route in self.handoffs]
        for number, route in enumerate(self.handoffs):
            if pairs.index(pairs[number]) < number:
                twice = f"is a second handoff from {route.sender} to {route.receiver}; keep one"
                raise InvalidField(("handoffs", number), twice)
            for key in route.labels.keys() - set(route.share):  # a mistyped label would be lost
                raise InvalidField(("handoffs", number, "labels", key), "is not listed under share")
        return self

    @property
    def names(self) -> set[str]:
        return {name for route in self.handoffs for name in (route.sender, route.receiver)}

    def receivers(self, sender: str) -> list[str]:
        return [route.receiver for route in self.handoffs if route.sender == sender]

    def route(self, sender: str, agent: str) -> Route:
        for route in self.handoffs:
            if route.sender == sender and normalize_name(route.receiver) == normalize_name(agent):
                return route
        others = self.receivers(sender)
        raise refuse(
            Code.WRONG_RECEIVER,
            f"{sender} does not hand work to {quoted(agent)}",
            f"Choose {listed(others)}, or go on yourself." if others else "Go on yourself.",
        )


def normalize_name(name: str) -> str:
    """Fold a name, so that `billing-desk`, `Billing Desk` and `billing_desk` are equal."""
    return "".join(filter(str.isalnum, name.removeprefix("group:"))).casefold()
