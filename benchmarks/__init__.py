"""`make bench`. See docs/speed.md for the method."""
