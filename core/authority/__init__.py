"""What may be done, to what, for how much and until when. See docs/concepts/authority.md."""

from .check import check
from .compare import compare
from .model import Action, Authority, AuthorityDraft, Budget, Facet, Footprint, Rule, Violation

__all__ = [
    "Action",
    "Authority",
    "AuthorityDraft",
    "Budget",
    "Facet",
    "Footprint",
    "Rule",
    "Violation",
    "check",
    "compare",
]
