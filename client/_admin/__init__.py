"""The client/_admin package."""
