"""The client's administrative methods.

- `registry`: identities, keys, grants, the policy and templates.
- `team`: invitations and destinations. `evidence`: exports, audits and erasure.
- `bootstrap`: the signed commands that create a tenant.
"""
