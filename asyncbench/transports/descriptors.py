"""Makes room for a run's connections."""

import sys
from contextlib import suppress

_RESERVE = 40  # for files, pipes and the event loop


def room_for_connections(wanted: int) -> int:
    """Raises this process's limit on open files if it must, and says how many connections fit."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    needed = wanted + _RESERVE if hard == resource.RLIM_INFINITY else min(wanted + _RESERVE, hard)
    while needed > soft:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
            soft = needed
        needed //= 2  # macOS has a lower ceiling than the one that it reports
    return max(1, soft - _RESERVE)
