"""Read-only views of the state, shared by the API, the client, the CLI and the web UI.

replies: the API's response models.
brief, work: a packet as Markdown, and one job's history across its handoffs.
changes, enforcement: what a revision changed, and which terms are not enforced.
offers, waits, stuck: whom each handoff or action waits for, and the list of them.
agents: one agent's authority, spending and work.
inbox, notices: what a person can do, what waits for them, and what they are told.
keys, previews, membership: keys, what a change would do, and roles and groups, for admins.
search, words: a search, and how its text is matched.
report, report_csv: the report on a period, and what counts in it.
review, sentences: several requests decided at once, and a revision's changes in words.
selection, statements: the filter for an export, and a statement in words.
usage: the calls made under a link, whether actions or only reported.
"""
