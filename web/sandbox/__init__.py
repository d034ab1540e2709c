"""Sandboxes: temporary tenants with synthetic agents, in which to try the product.

`start` enters one, `lab` runs attempts and scenarios in it, and `lifecycle` creates and deletes it.
"""
