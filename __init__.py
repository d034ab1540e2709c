"""Handoff Workbench: signed, bounded handoffs between AI agents. Start at `.client`."""
