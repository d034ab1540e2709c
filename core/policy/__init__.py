"""The tenant's signed policy: what needs whose approval. See docs/how-to/write-a-policy.md.

model, login: the policy file, and its mapping from a login provider's groups to roles.
evaluation: match the rules against a handoff or an action, giving a `Ruling`.
quorum: count votes.
validation: check a new policy against the tenant's identities.
"""

from .evaluation import Matter, Recent, Ruling, judge, mismatch, require_admitted
from .login import Gives, Login
from .model import DeviceDemand, Policy, PolicyDraft, PolicyRule, default_policy
from .quorum import (
    Approval,
    Need,
    VoidReason,
    VoidVote,
    Votes,
    in_play,
    needed,
    require_voice,
    set_aside,
    shortfall,
    void_among,
    vote,
)
from .validation import require_known, require_workable

__all__ = [
    "Approval",
    "DeviceDemand",
    "Gives",
    "Login",
    "Matter",
    "Need",
    "Policy",
    "PolicyDraft",
    "PolicyRule",
    "Recent",
    "Ruling",
    "VoidReason",
    "VoidVote",
    "Votes",
    "default_policy",
    "in_play",
    "judge",
    "mismatch",
    "needed",
    "require_admitted",
    "require_known",
    "require_voice",
    "require_workable",
    "set_aside",
    "shortfall",
    "void_among",
    "vote",
]
