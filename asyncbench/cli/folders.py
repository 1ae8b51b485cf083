"""The folder that a command saves to."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from asyncbench.cli.options import LoadOptions
from asyncbench.results.files import claim_folder

_HOME = Path("results")


@contextmanager
def output_folder(options: LoadOptions, name: str) -> Iterator[Path]:
    """Claims it before any load, and takes a new one away again if nothing comes of the command."""
    made = []
    with suppress(OSError):
        wanted = options.out or _HOME
        made = [folder for folder in (wanted, *wanted.parents) if not folder.exists()]
    folder = options.out or _fresh_folder(name)
    try:
        claim_folder(folder, force=options.force)
        yield folder
    finally:
        with suppress(OSError):
            for each in made if options.out else (folder, *made):
                each.rmdir()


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
