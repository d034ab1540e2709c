"""What the service signs on request, as of the log's checkpoint: exports and statements.

Both can be of any size, so they are read in many short transactions. They are still consistent,
because the events in a checkpoint never change.

steps: work that can pause between transactions.
subjects: the links that a selection names, and who may export them.
record: their events, and all that those depend on.
bundle, statements: the signed results.
"""
