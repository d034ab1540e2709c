"""The web/builder package."""
