"""What a client keeps on its own machine.

- `home`, `joining`: the HANDOFF_HOME folder, and setting it up from an invitation.
- `files`, `key_files`: size-limited reads, atomic writes and private keys. `tpm`: TPM quotes.
- `bundle_files`, `scratch`: loading a long record, and the temporary file in which it is checked.
- `acknowledgements`: the service's signed acknowledgements of accepted commands.
"""
