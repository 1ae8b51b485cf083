"""Chooses the folder that a command saves to, when --out does not."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from asyncbench.core.errors import ResultError
from asyncbench.results.experiment import load_experiment
from asyncbench.results.files import EXPERIMENT, removed_if_unused

_HOME = Path("results")


@contextmanager
def output_folder(out: Path | None, name: str) -> Iterator[Path]:
    """`out`, or else a new folder in results/, which is removed again if nothing is saved."""
    if out:
        yield out
        return
    with removed_if_unused(_HOME):
        folder = _fresh_folder(name)
        try:
            yield folder
        finally:
            with suppress(OSError):
                folder.rmdir()


def _fresh_folder(name: str) -> Path:
    safe_name = re.sub(r"[^\w.-]+", "-", name)[:60].strip(".-") or "run"
    stem = f"{safe_name}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = _HOME / stem
    with suppress(OSError):  # claiming it will say why
        _HOME.mkdir(exist_ok=True)
        for number in count(2):
            # Making it is what tells two runs apart that start in the same second.
            with suppress(FileExistsError):
                folder.mkdir()
                break
            folder = _HOME / f"{stem}-{number}"
    return folder


def latest_experiment(kind: str, name: str) -> Path:
    """The folder in results/ that --resume goes on with."""
    records = _HOME.glob(f"*/{EXPERIMENT}")
    for record in sorted(records, key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(ResultError):
            saved = load_experiment(record)
            if (saved.kind, saved.name) == (kind, name):
                return record.parent
    raise ResultError(
        f"There is nothing to resume: results/ holds no {kind} named {name!r}. Name its folder "
        "with --out, or leave out --resume."
    )
