"""The process's limit on open files. Each connection takes one."""

import sys
from contextlib import suppress

# Children inherit the limit, and some programs loop over every possible descriptor as they start.
_HIGHEST = 1 << 20
_HIGHEST_ON_MACOS = 10_240  # it reports no hard limit, but may refuse more than this

if sys.platform == "win32":

    def file_limit() -> int:
        return _HIGHEST

    def raise_file_limit() -> None:
        """Windows has no such limit on sockets."""

else:
    import resource

    def file_limit() -> int:
        return _finite(resource.getrlimit(resource.RLIMIT_NOFILE)[0])

    def raise_file_limit() -> None:
        """Raise the soft limit, which is often 256 or 1,024, to the hard one."""
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        for wanted in (_finite(hard), _HIGHEST_ON_MACOS):
            if file_limit() < wanted:
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    def _finite(limit: int) -> int:
        return _HIGHEST if limit == resource.RLIM_INFINITY else min(limit, _HIGHEST)
