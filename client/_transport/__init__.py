"""The client/_transport package."""
