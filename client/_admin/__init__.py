"""What only admins and auditors need.

- `evidence`: exports and audits. `bootstrap`: the signed commands that create a tenant.
"""
