"""How a client talks to the service.

- `signer`, `connection`: signing commands, sending them, and retrying safely.
- `records`: verifying what the service sends. `loop`: an event loop on a background thread.
- `clock`: ages and timeouts in a process that can stall.
"""
