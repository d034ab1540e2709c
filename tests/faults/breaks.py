"""Defects to plant in the service, to show that the run notices them: `make chaos BREAK=NAME`.

`BREAKS` has, for each, the source that an API or a worker runs before it starts.
"""

import os
import time
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.exc import OperationalError

from handoff_workbench.core.base.ids import is_grant
from handoff_workbench.core.protocol.commands import Reserve
from handoff_workbench.core.rules import decide
from handoff_workbench.ledger.db import dialects
from handoff_workbench.ledger.lookups import SqlRecords

_TIGHT = 100_00  # cents


def idempotency():
    """Answer a reservation whose key has been used as if it were the first.

    Merely skipping the lookup of keys pays nothing twice: an action's id comes from its key, and
    both are unique in the database, so the commit fails. This defect stores nothing twice. The
    ledger stays consistent, and only the tools' own record shows the harm.
    """
    earlier_outcome = decide._earlier_outcome

    def as_if_new(submission, ctx):
        outcome = earlier_outcome(submission, ctx)
        if outcome and isinstance(submission.command, Reserve):
            return outcome.replace(command=submission.digest, repeat=False)
        return outcome

    decide._earlier_outcome = as_if_new


def budget_lock():
    """Read balances without locking them, and drop the constraint that would stop an overdraft."""
    balances = SqlRecords.balances

    def unlocked(self, link_id):
        found = balances(replace(self, locking=False), link_id)
        if self.locking and is_grant(link_id) and found["money"].total < _TIGHT:
            time.sleep(2)  # so that the race is lost every time, and not once in a while
        return found

    SqlRecords.balances = unlocked
    engine = dialects.postgresql(os.environ["HANDOFF_DATABASE_URL"]).engine
    with suppress(OperationalError), engine.begin() as db:  # a restart may find PostgreSQL down
        db.exec_driver_sql("ALTER TABLE budgets DROP CONSTRAINT IF EXISTS ck_budgets_no_overdraft")
    engine.dispose()


_MODULE = "handoff_workbench.tests.faults.breaks"  # under pytest, `__name__` is another
BREAKS = {
    it.__name__.replace("_", "-"): f"from {_MODULE} import {it.__name__}\n{it.__name__}()\n"
    for it in (idempotency, budget_lock)
}
