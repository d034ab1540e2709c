"""The commands, by topic. `cli.main` names them, and imports only the one that runs."""
