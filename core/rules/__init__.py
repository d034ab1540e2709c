"""The rules that accept or refuse each command. They do no I/O and read no clock.

decide: the entry point for commands and system transitions. Start here.
decision_context, loading: what a decision reads, and how that is loaded.
handoffs, proposals, groups, results: rules for handoffs.
actions, grants, registry, keys: rules for the other subjects.
signers, veto: the policy's demands on keys and devices, and the external veto (OPA).
"""
