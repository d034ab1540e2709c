"""Signing and verification.

keys, passkeys  key types and their signatures
envelope        DSSE envelopes around signed messages
attachments     content that is signed by its salted digest
merkle          the audit log's tree and its proofs
quotes          TPM attestation of a device
"""
