"""The guard, which checks each call where the tool runs. See docs/how-to/guard-tools.md.

- `guard`, `decorator`, `proxying`: the entry points.
- `state`, `watch`, `symlinks`, `reporter`: local decisions, revocation, and call reports.
- `at_most_once`, `execution`, `earlier_actions`, `deliveries`: running a side effect at most once.
- `metering`: checking the budget for model requests, and reporting their use.
- `settlement`, `batcher`, `background`, `waiting`: sending commands from a background thread.
"""
