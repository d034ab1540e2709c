"""The current state of each subject, computed from its events.

lifecycle: a handoff's states and transitions. Start here.
handoff, action, grant, member: the state models, and the `evolve` functions that apply events.
projections: applying events and their budget movements, for both the ledger and a replay.
access: who has which role in a handoff, and who may read it.
timeouts, transfers, votes, invitations, last_change: values derived from that state.
"""
