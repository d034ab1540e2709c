"""Terminal output: `output` prints text or JSON, and the other modules format what it prints."""
