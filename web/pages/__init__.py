"""The routes of the main pages: `inbox`, `handoffs`, `actions`, `fleet`, `report` and `exports`.

`review` decides on several items at once, and `comparison` finds what their terms have in common.
`transitions` drafts the commands for a handoff's buttons, and `results` reads the form for a
result. `statements` is for a handoff that ended unverified. `snippets` has the code on Exports, and
`snippet_parents` finds a grant under which it works.
"""
