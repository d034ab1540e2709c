"""The redaction package."""
