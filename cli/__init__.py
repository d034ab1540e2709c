"""The `handoff` command.

main, catalogue: the entry point, and the table of commands, grouped by who uses them.
commands/: the commands. A command's docstring is the rest of its `--help`.
options, runner: shared options, and running a command through the Python client.
usage: the calls under a link. supervisor/: runs a program for `handoff run`.
render/: terminal output. starter/: the files that `handoff quickstart` copies.
"""
