"""How a client talks to the service.

- `signer`, `connection`, `unconfirmed`: signing commands, sending them, and retrying safely.
- `session`, `remote`: the state of one client, and of one handoff.
- `records`, `acknowledgements`: verifying signed records, and storing acknowledgements.
"""
