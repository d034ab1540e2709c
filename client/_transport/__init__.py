"""How a client talks to the service.

- `signer`, `connection`, `turns`: signing commands, sending a few at a time, and retrying safely.
- `streams`: sharing a few streams among all waits and guards.
- `records`: verifying what the service sends. `loop`: an event loop on a background thread.
- `clock`: ages and timeouts in a process that can stall.
"""
