"""Stored credentials: `expiring_tokens`, `logins`, `invitations`, and the guards' `salts`."""
