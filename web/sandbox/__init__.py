"""The web/sandbox package."""
