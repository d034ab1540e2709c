"""The web/pages package."""
