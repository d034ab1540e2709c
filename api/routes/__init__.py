"""The api/routes package."""
