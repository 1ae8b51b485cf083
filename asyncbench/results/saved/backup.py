"""Keeps what `force` overwrites until there is a new result in its place."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from asyncbench.core.errors import ResultError, argument
from asyncbench.results import files
from asyncbench.results.failures import holds_failures
from asyncbench.results.model import ResultData
from asyncbench.results.sample_log import holds_samples

_PREFIX = "before-force-"


class Backup:
    """A folder's earlier result, which waits in before-force-N/ while a new one is being made.

    After a kill it is still there, and cannot be mistaken for the killed run's.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._place: Path | None = None
        self._overwritten = [folder]
        self._moved: list[Path] = []
        self.is_needed = any((folder / name).exists() for name in files.RECORDS)

    def make(self, *run_folders: Path) -> None:
        """Moves our files aside, with those of these run folders. It is done only once."""
        if self._place or not self.is_needed:
            return
        places = (self._folder / f"{_PREFIX}{number}" for number in count(1))
        self._place = place = next(each for each in places if not each.exists())
        try:
            folders = dict.fromkeys([self._folder, *run_folders, *_run_folders(self._folder)])
            for path in [path for folder in folders for path in _our_files(folder)]:
                name = path.relative_to(self._folder)
                (place / name).parent.mkdir(parents=True, exist_ok=True)
                path.rename(place / name)
                self._moved.append(name)
        except OSError as error:
            self._overwritten = []  # what has not been moved is still the earlier result
            self.restore()
            raise ResultError(
                f"Cannot move the earlier result aside in {self._folder}: {error.strerror}. "
                f"Choose another folder with {argument('out')}."
            ) from error
        self._overwritten += run_folders
        for folder in folders.keys() - self._overwritten:
            with suppress(OSError):  # it also holds files of the user's
                folder.rmdir()

    def restore(self) -> None:
        """Puts the earlier result back, in place of whatever has been written since `make`."""
        place, moved = self._place, self._moved
        overwritten, self._overwritten = self._overwritten, [self._folder]
        self._place, self._moved = None, []
        if not place:
            return
        with suppress(OSError):  # then the rest stays where it is, and is not lost
            for folder in overwritten:
                clear_folder(folder)
            for name in reversed(moved):
                (self._folder / name).parent.mkdir(exist_ok=True)
                (place / name).replace(self._folder / name)
            shutil.rmtree(place)
            for folder in overwritten[1:]:
                folder.rmdir()  # unless the earlier result has files in it


@contextmanager
def replacing(folder: Path) -> Iterator[None]:
    """For a block that fills the folder. If it fails, the earlier result is put back."""
    backup = Backup(folder)
    try:
        backup.make()
        yield
    except BaseException:
        backup.restore()
        raise
    if any((folder / name).exists() for name in files.RECORDS):
        remove_backups(folder)
    else:
        backup.restore()


def backups_in(folder: Path) -> list[Path]:
    found = folder.glob(f"{_PREFIX}*")
    return sorted(each for each in found if re.fullmatch(f"{_PREFIX}[0-9]+", each.name))


def remove_backups(folder: Path) -> None:
    """Deletes our files from the folder's backups, those left by killed runs included."""
    with suppress(OSError):
        for place in backups_in(folder):
            if not place.is_symlink():
                for each in [*_subfolders(place), place]:
                    clear_folder(each)
                    each.rmdir()


def clear_folder(folder: Path) -> None:
    """Deletes our files from the folder, and none of the user's."""
    for path in list(_our_files(folder)):
        path.unlink()


def never_began(result: ResultData) -> bool:
    """Whether the run ended before its load did anything, so that it replaces no other result."""
    if result.total.requests or (result.warmup and result.warmup.requests):
        return False
    return result.verdict.status == "interrupted" or not result.total.duration_s


def has_intervals(folder: Path) -> bool:
    """Whether the folder's journal has a line after its head."""
    with suppress(OSError), (folder / files.INTERVALS).open("rb") as journal:
        return bool(journal.readline() and journal.readline())
    return False


def _our_files(folder: Path) -> Iterator[Path]:
    names = [files.RESULT, files.INTERVALS, files.REPORT]
    if (folder / files.EXPERIMENT).exists():
        names = [files.EXPERIMENT, files.SUMMARY, *names]
    yield from (folder / name for name in names if (folder / name).is_file())
    if holds_samples(folder / files.SAMPLES):
        yield folder / files.SAMPLES
    if holds_failures(folder / files.FAILURES):
        yield folder / files.FAILURES


def _run_folders(folder: Path) -> list[Path]:
    """Those that the folder's experiment names. A user's own may have similar names."""
    try:
        names = {run["dir"] for run in files.read_saved(folder / files.EXPERIMENT)["runs"]}
    except (ResultError, KeyError, TypeError):
        return []
    return [each for each in _subfolders(folder) if each.name in names]


def _subfolders(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if each.is_dir() and not each.is_symlink()]
