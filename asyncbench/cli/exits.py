"""Exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    COULD_NOT_START = 4
    BUG = 70
    INTERRUPTED = 130


def exit_for(status: str) -> Exit:
    return Exit[status.upper()]
