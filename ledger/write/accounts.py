"""The `budgets` table as `Accounts`. `core.state.projections` computes the changes."""

from collections.abc import Iterable

from sqlalchemy import bindparam, delete, update

from ...core.terms.budgets import BALANCE_PARTS, Balance, Movement
from ..db.statements import add, run
from ..db.tables import budgets
from ..lookups import SqlRecords

_ADD = (
    update(budgets)
    .filter_by(tenant=bindparam("of"), link=bindparam("in_link"), counter=bindparam("named"))
    .values({part: budgets.c[part] + bindparam(f"more_{part}") for part in BALANCE_PARTS})
)


class SqlAccounts(SqlRecords):
    def add_counter(self, link_id: str, counter: str, balance: Balance) -> None:
        row = {"tenant": self.tenant, "link": link_id, "counter": counter}
        add(self.db, budgets, row | balance.fields())

    def drop_counter(self, link_id: str, counter: str) -> None:
        row = {"tenant": self.tenant, "link": link_id, "counter": counter}
        self.db.execute(delete(budgets).filter_by(**row))

    def move(self, movements: Iterable[Movement]) -> None:
        """Update each row once, in lock order: links as given, then counters by name."""
        sums: dict[str, dict[str, dict[str, int]]] = {}
        for link, counter, change in movements:
            row = sums.setdefault(link, {}).setdefault(counter, dict.fromkeys(BALANCE_PARTS, 0))
            for part in BALANCE_PARTS:
                row[part] += getattr(change, part)
        rows = [
            {"of": self.tenant, "in_link": link, "named": counter}
            | {f"more_{part}": more for part, more in counters[counter].items()}
            for link, counters in sums.items()
            for counter in sorted(counters)
        ]
        if rows:
            run(self.db, _ADD, *rows)
