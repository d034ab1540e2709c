"""The commands, by topic. `cli.catalogue` lists them, and only the one that runs is imported."""
