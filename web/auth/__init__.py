"""The web/auth package."""
