"""Versions of the rules, and every difference between them.

An event names the version that decided it, and is replayed under that one. New work is always
decided under `CURRENT`. Each constant below is the first version that has the rule it names, so
code asks `standing.rules >= versions.NAME`.
"""

from typing import Final, Literal

RulesVersion = Literal[1, 2]
CURRENT: Final = 2

GRANTS_NEED_AN_ALLOW_RULE: Final = 2
"""Before, the policy's default of one approver did not keep an agent from giving a grant."""

FACTS_ARE_READ_BEFORE_SIGNING: Final = 2
"""Before, a `read_at` in the future, or a revision of another fact, hid a change of the source."""

RESTRICTIONS_MATCH_ANY_SPELLING: Final = 2
"""Before, a `deny` and a policy's rule matched a name only to the letter. So did a counter, and
a `deny` or a counter that could bind nothing was accepted."""

RESTRICTIONS_COVER_NAMES_BELOW: Final = 2
"""Before, a policy's rule on `payments` or `payments:refund` did not restrict `payments.refund`."""

DRIVE_PATHS: Final = 2
"""Before, `C:` was a URI's scheme, and all after a `?` or `#` was ignored, even a `..` segment."""

VOID_VOTES_ARE_SET_ASIDE: Final = 2
"""Before, a vote that had stopped counting stayed among the approvals, and so in the receipt."""

REPLACING_INVITATIONS_EXPIRE: Final = 2
"""Before, one applied only when it was used, so its key needed no expiry."""

CALL_KEYS_ARE_SALTED: Final = 2
"""Before, a guard made an action's idempotency key from an unsalted digest of the call."""
