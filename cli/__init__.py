"""The `handoff` command and the embedded stack."""
