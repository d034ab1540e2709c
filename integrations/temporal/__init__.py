"""Handoffs from workflows of your own. See docs/temporal.md."""
