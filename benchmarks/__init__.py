"""`make bench`. See docs/reference/performance.md for the method."""
