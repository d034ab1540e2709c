"""What only admins and auditors need.

- `exports`, `evidence`: downloading a bundle, and audits.
- `bootstrap`: the signed commands that create a tenant.
"""
