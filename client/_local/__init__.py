"""The client/_local package."""
