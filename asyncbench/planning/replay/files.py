"""Finds the files of a trace, on this machine or in S3, and opens them."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatch
from functools import partial
from pathlib import Path, PurePath
from typing import IO, cast

from asyncbench.core import limits
from asyncbench.core.errors import Note
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.replay.parts import ReadOptions
from asyncbench.planning.replay.table import times_format
from asyncbench.planning.tables.read import read_unless_too_long
from asyncbench.spec.paths import S3, find_files
from asyncbench.spec.problems import printable
from asyncbench.spec.sections import Target

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
# Where Data Capture puts its files.
_CAPTURE_PATH = re.compile(r"([^/]+)/[^/]+/(20\d\d/\d\d/\d\d/\d\d)/[^/]+\.jsonl(?:\.gz)?$")
_HOUR_S = 3600


@dataclass(frozen=True)
class TraceFile:
    """A file of a trace. `fetch` opens its bytes as they are kept, in a stream that can seek."""

    name: str
    size: int
    fetch: Callable[[], IO[bytes]]
    is_local: bool = True

    @property
    def is_compressed(self) -> bool:
        return self.name.lower().endswith(".gz")

    @contextmanager
    def open(self, options: ReadOptions) -> Iterator[IO[bytes]]:
        """Its content. A failure to read it, within the block too, is a SpecError."""
        try:
            with self.fetch() as kept:
                yield cast("IO[bytes]", gzip.GzipFile(fileobj=kept)) if self.is_compressed else kept
        except (gzip.BadGzipFile, EOFError, zlib.error):
            fix = "copy it again, or if it is not compressed, take .gz off its name"
            raise options.refusal(self.name, "is not a whole gzip file", fix) from None
        except UnicodeError:
            raise options.refusal(self.name, "is not whole text", "save it in UTF-8") from None
        except OSError as error:
            cause = f"cannot be read ({error.strerror})"
            raise options.refusal(self.name, cause, "check its permissions") from None


def find_trace_files(options: ReadOptions, target: Target, inputs: PlanInputs) -> list[TraceFile]:
    """The files in order of name. Of a folder, they are those with a trace's endings."""
    key, source = options.replay_key, options.source
    if source.startswith(S3):
        from asyncbench.planning.replay.s3 import Bucket

        bucket = Bucket(key, source, target)
        listed = bucket.objects()
        files = [TraceFile(at, size, partial(bucket.fetch, at), False) for at, size in listed]
    else:
        paths = find_files(key, source, folders=True)
        files = [_local(path, options, inputs) for path in paths]
    if [file.name for file in files] == [source]:
        return files
    pattern = PurePath(source).name
    named = pattern if pattern.strip("*") else ""  # a glob that says more than * picks its own

    def is_wanted(name: str) -> bool:
        has_suffix = name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        return has_suffix or fnmatch(PurePath(name).name, named)

    wanted = [file for file in files if is_wanted(file.name)]
    if not wanted:
        cause = f"has no file that ends in {', '.join(_SUFFIXES)}, with or without .gz"
        raise options.refusal(source, cause, 'name the files with a glob, such as "*.log"')
    if others := [file.name for file in files if file.size and not is_wanted(file.name)]:
        more = f" and {len(others) - 1:,} more" if others[1:] else ""
        message = f"Left out, as not named like a trace: {printable(others[0])}{more}."
        inputs.warnings.append(Note("file_skipped", f"{message} A glob such as *.log takes it in."))
    return wanted


def within_hours(files: Sequence[TraceFile], since_s: float, until_s: float) -> list[TraceFile]:
    """The files, less those in a folder of Data Capture that is over an hour outside the span."""

    def may_overlap(file: TraceFile) -> bool:
        if not (match := _capture_path(file)):
            return True
        try:
            hour_s = datetime.strptime(match[2], "%Y/%m/%d/%H").replace(tzinfo=UTC).timestamp()
        except ValueError:
            return True
        return since_s - 2 * _HOUR_S < hour_s < until_s + _HOUR_S

    return list(filter(may_overlap, files))


def check_together(files: Sequence[TraceFile], options: ReadOptions, inputs: PlanInputs) -> None:
    if sum(file.size for file in files) > limits.TRACE_BYTES:
        cause = f"is over the limit of {limits.TRACE_BYTES:,} bytes"
        fix = "name fewer files; of Data Capture's folders, since and until can pick by ISO times"
        raise options.refusal(options.source, cause, fix)
    names = {file.name for file in files}
    if twice := next((file.name for file in files if f"{file.name}.gz" in names), None):
        cause = "is there compressed too, so its rows would be sent twice"
        raise options.refusal(twice, cause, "remove one of the two, or pick with a glob")
    endpoints = sorted({match[1] for match in map(_capture_path, files) if match})
    if len(endpoints) > 1:
        message = (
            f"{options.source} has the captures of {len(endpoints):,} endpoints, such as "
            f"{endpoints[0]} and {endpoints[1]}, and all are sent. Name one's folder for its own."
        )
        inputs.warnings.append(Note("several_captures", printable(message)))


def _capture_path(file: TraceFile) -> re.Match[str] | None:
    return _CAPTURE_PATH.search(PurePath(file.name).as_posix())


def _local(path: Path, options: ReadOptions, inputs: PlanInputs) -> TraceFile:
    file = TraceFile(str(path), path.stat().st_size, lambda: path.open("rb"))
    if path.is_file():
        return file
    # A pipe can be read only once.
    kept = read_unless_too_long(options.replay_key, str(path), times_format(options), inputs)
    return replace(file, fetch=lambda: io.BytesIO(kept[:]))
