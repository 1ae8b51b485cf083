"""The files of a result folder, and how they and other reports are written safely."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from asyncbench.core import limits
from asyncbench.core.errors import ResultError
from asyncbench.results.model import FORMAT, Record

RESULT = "result.json"
INTERVALS = "intervals.jsonl"
SAMPLES = "samples.jsonl"
FAILURES = "failures.jsonl"
REPORT = "report.html"
EXPERIMENT = "experiment.json"
SUMMARY = "summary.csv"
RECORDS = (RESULT, INTERVALS, EXPERIMENT, SAMPLES)  # the others can be made again from these
_FIRST_BYTES = 65_536


def write_output(path: Path, text: str) -> None:
    """Writes the text as UTF-8. A regular file is replaced in one step."""
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(text.encode())
        else:
            write_atomically(path.resolve(), text.encode(), sync=False)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the path's folder, and explains a failure to write."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ResultError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def write_atomically(path: Path, content: bytes | Iterable[bytes], *, sync: bool = True) -> None:
    """Replaces the file in one step, so that a reader never sees a part of it."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_error(folder: Path, error: OSError) -> ResultError:
    """A ResultError that is also the same kind of OSError, so that either `except` catches it."""
    message = f"Cannot write to {folder}: {error.strerror}. Choose another folder."
    methods = {"__str__": lambda _: message, "__reduce__": lambda _: (write_error, (folder, error))}
    both: ResultError = type("ResultError", (ResultError, type(error)), methods)()
    for name in ("errno", "strerror", "filename"):
        setattr(both, name, getattr(error, name))
    return both


def readable_json(value: Any, newline: bytes = b"\n") -> Iterator[bytes]:
    """Indented JSON, a piece at a time. A Record takes one line, which keeps long tables small."""
    if not value or not isinstance(value, dict | list):
        yield orjson.dumps(value.to_dict() if isinstance(value, Record) else value)
        return
    is_dict, indented = isinstance(value, dict), newline + b"  "
    yield b"{" if is_dict else b"["
    for position, key in enumerate(value if is_dict else range(len(value))):
        yield b"," + indented if position else indented
        if is_dict:
            yield orjson.dumps(key) + b": "
        yield from readable_json(value[key], indented)
    yield newline + (b"}" if is_dict else b"]")


def read_saved(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    try:
        saved: dict[str, Any] = orjson.loads(_read_json_text(path))
    except OSError as error:
        raise ResultError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except orjson.JSONDecodeError as error:
        fix = how_to_mend(path) if path.suffix == ".json" else "Name the folder of the result."
        raise ResultError(f"{path} is not whole JSON ({error}). {fix}") from error
    check_format(saved, path, newest)
    return saved


def how_to_mend(path: Path) -> str:
    """What to do about a damaged file."""
    if path.name == RESULT and (journal := path.with_name(INTERVALS)).exists():
        return f"Copy it again, or rebuild the figures by naming {journal}."
    return "Copy it again."


def _read_json_text(path: Path) -> bytes:
    """The file's bytes, or only its first ones if they are not those of a JSON object."""
    with path.open("rb") as file:
        start = file.read(_FIRST_BYTES).removeprefix(b"\xef\xbb\xbf")
        if not start.lstrip().startswith(b"{"):
            return start
        if os.fstat(file.fileno()).st_size > limits.DATA_FILE_BYTES:
            raise ResultError(
                f"{path} is past the limit of {limits.DATA_FILE_BYTES:,} bytes for a saved file. "
                + how_to_mend(path)
            )
        return start + file.read()


def check_format(saved: Any, path: Path, newest: int = FORMAT) -> None:
    found = saved.get("format") if isinstance(saved, dict) else None
    if type(found) is not int or found < 1:
        raise ResultError(f"{path} was not written by asyncbench: it has no format number.")
    if found > newest:
        raise ResultError(
            f"{path} is in format {found}, and this asyncbench reads formats up to {newest}. "
            "Upgrade asyncbench to open it."
        )
