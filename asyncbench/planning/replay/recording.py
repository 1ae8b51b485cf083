"""Reads all the files of a trace, and merges their rows in order of time."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.bodies.rows import StoredRows
from asyncbench.core.errors import Note
from asyncbench.core.plan import DATA_CAPTURE, TraceReading
from asyncbench.core.units import KIB
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.replay.capture import CaptureReader, is_capture
from asyncbench.planning.replay.files import TraceFile, check_together
from asyncbench.planning.replay.parts import FileRows, ReadOptions, TimeBase
from asyncbench.planning.replay.store import RowWriter
from asyncbench.planning.replay.table import read_trace_table, times_format
from asyncbench.planning.tables.read import read_unless_too_long, row_limit
from asyncbench.spec.paths import read_stream
from asyncbench.spec.problems import BadValue, printable, show

_START_BYTES = 16 * KIB


@dataclass(frozen=True, eq=False)
class Recording:
    """A trace as its files have it, in order of time."""

    microseconds: NDArray[np.float64]  # from its first row
    start_s: float  # that row's Unix time, unless the times are relative
    base: TimeBase
    models: NDArray[np.int64] | None
    rows: StoredRows | None
    reading: TraceReading
    latest_row: tuple[str, int]  # its file and line


def read_recording(
    files: Sequence[TraceFile], options: ReadOptions, inputs: PlanInputs
) -> Recording:
    check_together(files, options, inputs)
    with closing(RowWriter(options, inputs.secrets)) as writer:
        parts = list(_read_files(files, options, inputs, writer))
        if not parts:
            raise options.refusal(options.source, "has no rows", "name files that hold some")
        first = parts[0].times
        # Each file's times stay as exact as it has them, however large its origin.
        seconds = np.concatenate(
            [part.times.seconds + (part.times.origin_s - first.origin_s) for part in parts]
        )
        latest = max(parts, key=lambda part: part.times.origin_s + part.times.seconds.max())
        earliest = float(seconds.min())
        # A float holds a Unix time to a quarter of a microsecond, so finer digits are only noise.
        with np.errstate(over="ignore"):  # such a trace is refused for its length
            seconds -= earliest
            microseconds = np.rint(np.multiply(seconds, 1e6, out=seconds), out=seconds)
        order = np.argsort(microseconds, kind="stable")
        return Recording(
            microseconds[order],
            first.origin_s + earliest,
            first.base,
            _model_numbers(parts, order, options, inputs),
            writer.finish(order) if len(writer) else None,
            _reading(parts),
            (latest.name, latest.latest_line),
        )


def _read_files(
    files: Sequence[TraceFile], options: ReadOptions, inputs: PlanInputs, writer: RowWriter
) -> Iterator[FileRows]:
    captures, rows = CaptureReader(options, writer), 0
    first: tuple[FileRows, bool] | None = None
    for file in files:
        stored = len(writer)
        with file.open(options) as stream:
            start = stream.read(_START_BYTES)
            stream.seek(0)
            if len(files) > 1 and len(start) < _START_BYTES and not start.strip():
                continue
            if is_capture(start):
                part = captures.read(file.name, stream)
            else:
                part = read_trace_table(
                    file.name, _table_bytes(file, stream, options, inputs), options, inputs, writer
                )
        if not len(part.times.seconds):
            continue
        first = first or (part, len(writer) > stored)
        _require_alike(first[0], part, options, stores_alike=first[1] == (len(writer) > stored))
        if (rows := rows + len(part.times.seconds)) > limits.TRACE_ROWS:
            cause = f"has more rows than the limit of {limits.TRACE_ROWS:,}"
            raise options.refusal(options.source, cause, "use a part of it")
        yield part
    if writer.has_replies and captures.unanswered:
        message = (
            f"{captures.unanswered:,} of the {rows:,} calls in {printable(options.source)} have no "
            "captured reply, so expect.captured does not check theirs."
        )
        inputs.warnings.append(Note("reply_not_captured", message))


def _table_bytes(
    file: TraceFile, stream: IO[bytes], options: ReadOptions, inputs: PlanInputs
) -> bytes:
    key, table_format = options.replay_key, times_format(options)
    if file.is_local and not file.is_compressed:
        return read_unless_too_long(key, file.name, table_format, inputs)[:]
    return read_stream(key, file.name, stream, check=row_limit(key, file.name, table_format))


def _require_alike(
    first: FileRows, other: FileRows, options: ReadOptions, *, stores_alike: bool
) -> None:
    name = printable(first.name)
    if (first.format == DATA_CAPTURE) != (other.format == DATA_CAPTURE):
        cause = f"is {other.format}, but {name} is {first.format}"
    elif first.times.base != other.times.base:
        cause = f"has its times in {other.times.unit}, but {name} has them in {first.times.unit}"
    elif not stores_alike:
        cause = f"has other columns to send than {name}"
    else:
        return
    raise options.refusal(other.name, cause, "give each kind a stage, and pick it with a glob")


def _model_numbers(
    parts: list[FileRows], order: NDArray[np.intp], options: ReadOptions, inputs: PlanInputs
) -> NDArray[np.int64] | None:
    """Each row's model, or -1. They are numbered in order of time, whatever the files' order."""
    if not any(part.models for part in parts):
        return None
    names = [name for part in parts for name in part.models or [""] * len(part.times.seconds)]
    in_order = [names[row] for row in order.data]
    numbers = {}
    for name in dict.fromkeys(in_order):
        try:
            numbers[name] = inputs.model_number(name) if name else -1
        except BadValue as error:
            cause = f"has the model {show(name)}, but it {error.cause}"
            raise options.refusal(options.source, cause, error.fix) from None
    return np.fromiter(map(numbers.__getitem__, in_order), np.int64, len(in_order))


def _reading(parts: list[FileRows]) -> TraceReading:
    used = dict.fromkeys(pair for part in parts for pair in part.used.items())
    return TraceReading(
        format=" and ".join(dict.fromkeys(part.format for part in parts)),
        files=len(parts),
        rows=sum(len(part.times.seconds) for part in parts),
        time_unit=" and ".join(dict.fromkeys(part.times.unit for part in parts)),
        used=tuple(used),
        ignored=tuple(dict.fromkeys(each for part in parts for each in part.ignored)),
    )
