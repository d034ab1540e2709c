"""A team's set-up, before any turn.

- `file`, `prices`: the team file. `inventory`: checks it against the agents and their tools.
- `drafting`: the grant that `handoff team` proposes.
"""
