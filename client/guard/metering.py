"""A guard's calls for model use. They send from the background loop, so any loop may call them."""

import logging
from typing import Any

from ...core.authority import ActionScope
from ...core.authority.refusals import Code, Refused
from ...core.base.money import exact_money
from ...core.redaction.filter import redacted
from ...core.terms.budgets import Balance
from ...core.terms.metering import model_use, require_model_budget
from ...core.views.replies import Balances
from .state import GuardState
from .waiting import awaiting

_log = logging.getLogger(__name__)
_MODEL_REQUEST = ActionScope(capability="model")


async def balances(state: GuardState) -> dict[str, Balance]:
    reading = state.background.connection.get(Balances, f"/v1/links/{state.link.id}/budget")
    return (await state.background.run(reading)).budget


async def require_budget(state: GuardState, tokens: int, cost: str | None) -> None:
    use = model_use(state.link, tokens, None if cost is None else exact_money(cost))
    await state.confirm()
    try:
        _require_live(state)
        if use:
            require_model_budget(state.link, await balances(state), use)
    except Refused as error:
        if not state.observes:
            raise state.report_refusal(_MODEL_REQUEST, error) from None
        _log.warning("Observed, and would have refused: %s", error.refusal.detail)


async def meter(state: GuardState, model: str, key: str | None, **use: Any) -> None:
    named = {"link": state.link.id, "model": redacted(model)}
    command = state.signer.command("meter", (), key, **named, **use)
    sending = state.background.start(state.background.connection.send(command))
    await awaiting(sending)  # a cancelled caller has still used it


def _require_live(state: GuardState) -> None:
    try:
        state.watch.require_live()
    except Refused as error:
        if error.code != Code.TRANSFERRED:  # a sender that can no longer act must still complete
            raise
