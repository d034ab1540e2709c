"""The guard: it checks each call where the tool runs. See docs/how-to/guard-tools.md."""
