"""The base package."""
