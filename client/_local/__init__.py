"""What a client keeps on its own machine.

- `home`, `joining`: the HANDOFF_HOME folder, and setting it up from an invitation.
- `files`, `key_files`: size-limited reads, atomic writes and private keys. `tpm`: TPM quotes.
- `scratch`: collections in a temporary file, for checking a long record.
- `acknowledgements`: the service's signed acknowledgements of accepted commands.
"""
