"""The guard: it checks each call where the tool runs. See docs/guard.md."""
