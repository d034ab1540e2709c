"""The names of this machine: what goes to them needs no TLS, and must pass no proxy."""

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
