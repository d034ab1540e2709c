"""The endpoints. A function's name is its OpenAPI operation id, so it is public.

writes, joining: signed commands, and invitations.
handoffs, stream, watch, chains, actions, registry, evidence: reads.
"""
