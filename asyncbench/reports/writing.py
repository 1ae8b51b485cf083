"""Writes a report where the user asked for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asyncbench.core.errors import ResultError
from asyncbench.results.files import write_atomically


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the path's folder, and explains a failure to write."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ResultError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def write_output(path: Path, text: str) -> None:
    """Writes the text as UTF-8. A regular file is replaced in one step."""
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(text.encode())
        else:
            write_atomically(path.resolve(), text.encode(), sync=False)
