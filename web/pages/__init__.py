"""The routes of the main pages: `inbox`, `handoffs`, `actions`, `exports` and `admin`.

`transitions` drafts the commands for a handoff's buttons. `snippets` has the code on Exports.
"""
