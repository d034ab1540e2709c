"""Every rule of the product, with no I/O and no clock.

A package imports only from those listed below it.

authoring  reading the files that people write, and turning drafts into packets
views      what the API, the CLI and the web UI show
evidence   receipts, bundles, the audit log, and replay
rules      deciding a command: start at `rules/decide.py`
state      handoffs, grants, actions and their transitions: start at `state/lifecycle.py`
protocol   packets, signed commands and events
policy     an organisation's approval policy
tools      turning tool calls into actions, and reading their results
terms      the parts of a handoff's terms, delegation chains and budgets
identity   members, the service's keys and the trust file
authority  what may be done, how authorities compare, and refusals
redaction  removing secrets and model reasoning
crypto     keys, signed envelopes and Merkle trees
base       base models, value types, limits and errors
"""
