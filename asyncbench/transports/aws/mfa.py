"""Asks for an MFA code, and remembers the keys that it gave, since a code works only once."""

import atexit
import getpass
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from asyncbench.core.errors import StartError
from asyncbench.core.plan import TemporaryKeys

_LEAST_USEFUL_S = 60

_keys_by_profile: dict[str, TemporaryKeys] = {}


class MfaCodeNeeded(StartError):
    """The profile needs an MFA code, and this process cannot ask for one."""

    def __str__(self) -> str:
        return (
            "The AWS profile asks for an MFA code, and there is no terminal to ask on. Get keys "
            "first: eval $(aws configure export-credentials --profile NAME --format env)"
        )


def _is_interactive() -> bool:
    """Whether someone is there to ask: at a terminal, or in a notebook, which replaces getpass."""
    return os.isatty(0) or getpass.getpass.__module__ != "getpass"


def can_be_answered() -> bool:
    """Whether this process has someone to ask for a code, or has had one already."""
    return _is_interactive() or any(map(remembered, _keys_by_profile))


def ask_for_code(prompt: str) -> str:
    if not _is_interactive() and os.path.samestat(os.fstat(0), Path(os.devnull).stat()):
        raise MfaCodeNeeded  # getpass would print a warning and a prompt that nobody can answer
    try:
        with _echo_restored_at_exit():
            return getpass.getpass(prompt).strip()
    except EOFError:
        raise MfaCodeNeeded from None


def remember(profile: str, keys: TemporaryKeys) -> None:
    _keys_by_profile[profile] = keys


def remembered(profile: str) -> TemporaryKeys | None:
    keys = _keys_by_profile.get(profile)
    return keys if keys and keys.expires_at > time.time() + _LEAST_USEFUL_S else None


@contextmanager
def _echo_restored_at_exit() -> Iterator[None]:
    """Ctrl-C does not reach the thread that asks, so getpass cannot turn the echo on again."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):
                restore = partial(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
                stack.callback(atexit.unregister, atexit.register(restore))
        yield
