"""Takes a folder for one run or experiment, and keeps others out of it meanwhile."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from asyncbench.core.errors import ResultError, argument
from asyncbench.results import files


def claim_folder(folder: Path, *, force: bool) -> None:
    """Makes sure, before any load, that a run's files can be written and overwrite nothing."""
    with _explained(folder):
        held = [name for name in files.RECORDS if (folder / name).exists()]
        if held and not force:
            what = files.SAMPLES if held == [files.SAMPLES] else "a result"
            raise ResultError(
                f"{folder} already holds {what}. Choose another folder with {argument('out')}, "
                f"or overwrite it with {argument('force', True)}."
            )
        folder.mkdir(parents=True, exist_ok=True)
        trial = folder / ".writable"
        files.write_atomically(trial, b"yes", sync=False)
        trial.unlink()


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps every other run out of it. A killed run leaves no lock behind."""
    with ExitStack() as stack:
        with _explained(folder):
            new = _missing(folder)
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = _open_for_locking(folder)
        stack.callback(os.close, descriptor)
        with suppress(OSError):  # some network file systems have no locks
            # With no links, the run that held it has just removed it.
            if not lock_descriptor(descriptor, blocking=False) or not os.fstat(descriptor).st_nlink:
                raise ResultError(
                    f"{folder} is in use by another run. Choose another {argument('out')}."
                )
            stack.callback(unlock_descriptor, descriptor)  # a forked child would keep it locked
        try:
            yield
        finally:
            if sys.platform == "win32":  # the lock's file must go before its folder can
                stack.close()
            _remove_if_empty(new)


@contextmanager
def removed_if_unused(folder: Path) -> Iterator[None]:
    """Removes this folder and its parents, if the block made them and left them empty."""
    new = []
    with suppress(OSError):
        new = _missing(folder)
    try:
        yield
    finally:
        _remove_if_empty(new)


def _open_for_locking(folder: Path) -> int:
    if sys.platform == "win32":  # it cannot open a folder, but deletes this file when it is closed
        return os.open(folder / ".lock", os.O_CREAT | os.O_RDWR | os.O_TEMPORARY)
    return os.open(folder, os.O_RDONLY)


def _missing(folder: Path) -> list[Path]:
    return [each for each in (folder, *folder.parents) if not each.exists()]


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for each in folders:
            each.rmdir()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResultError(
            f"Cannot write to {folder}: {error.strerror}. "
            f"Choose another folder with {argument('out')}."
        ) from error
