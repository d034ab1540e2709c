"""Running the service: its settings, its files, its Temporal server and its processes."""
