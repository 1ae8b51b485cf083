"""Makes room for a run's connections."""

import os
import sys
from contextlib import suppress

_RESERVE = 24  # for files and pipes that are opened later


def room_for_connections(wanted: int) -> int:
    """Raises this process's limit on open files if it must, and says how many connections fit."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    others = _in_use() + _RESERVE
    needed = wanted + others if hard == resource.RLIM_INFINITY else min(wanted + others, hard)
    while needed > soft:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
            soft = needed
        needed //= 2  # macOS has a lower ceiling than the one that it reports
    return max(1, soft - others)


def _in_use() -> int:
    """An embedder's process may hold many already."""
    try:
        with os.scandir("/dev/fd") as entries:
            return sum(1 for _ in entries)
    except OSError:
        return _RESERVE
