"""Sandboxes: temporary tenants with synthetic agents, in which to try the product.

`routes` has the start page and the lab. `lifecycle` creates and deletes a sandbox.
"""
