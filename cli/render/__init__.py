"""The cli/render package."""
