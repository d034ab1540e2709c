"""The ways in for agents that live elsewhere."""
