"""intervals.jsonl: a head line, then a line a second, from which a killed run is rebuilt."""

import base64
import struct
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from asyncbench.core import limits
from asyncbench.core.errors import Note, ResultError
from asyncbench.core.plan import Phase, PlanMetadata
from asyncbench.core.processes import WorkerInfo
from asyncbench.core.units import MIB
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.labels import Label, LabelKind
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, KeptFailure, Tally, merge, pack, unpack
from asyncbench.results.files import check_format
from asyncbench.results.model import FORMAT, RunInfo, TimelineRow
from asyncbench.results.saved.hdr import inflate
from asyncbench.results.timeline import RunTotals
from asyncbench.spec.problems import printable

UNREADABLE = (ValueError, LookupError, TypeError, ArithmeticError, struct.error, zlib.error)
_KEY_WIDTH: Final = 5  # the fields of an ErrorKey that begin each of `error_groups`
_LONGEST_LINE = 128 * MIB  # the head names every model
_PACKED_HEAD_BYTES = 8
_MOST_TALLY_BYTES = 64 * MIB

_Micros = Annotated[int, Field(gt=-(10**15), lt=10**15)]
_UnixTime = Annotated[float, Field(ge=0, lt=10**11)]
_Whole = Annotated[int, Field(ge=0, lt=2**62)]


class _IntervalLine(BaseModel):
    """What is read back from a line after the head."""

    model_config = ConfigDict(defer_build=True)

    t_s: _Whole
    tally: str
    error_groups: list[
        tuple[str, int | None, str | None, _Whole, bool, _Micros, str, _Micros, _Whole]
    ]
    original_statuses: list[int | None] | None = None
    notices: list[tuple[str, _Micros, str, _Micros, _Whole]] = []
    variants: list[tuple[int, str]]
    labels: list[tuple[_Whole, LabelKind, str, str]] = []
    failures: list[KeptFailure] = []
    steered: list[tuple[Annotated[int, Field(gt=0, lt=limits.PHASES)], Phase]] = []


def head_line(metadata: PlanMetadata, run_info: RunInfo) -> bytes:
    head = {
        "format": FORMAT,
        "started_at": run_info.started_at,
        "workers": run_info.workers,
        "outline": metadata,
    }
    return orjson.dumps(head, option=orjson.OPT_APPEND_NEWLINE)


def interval_line(metadata: PlanMetadata, row: TimelineRow, tally: Tally) -> bytes:
    # The tables by model are left out: with thousands of models they would dwarf the rest.
    first_kept = TallyTable.PHASE_BOUNDS if metadata.slo.per == "model" else TallyTable.SCOPE
    kept = merge(
        tally.tables(TallyTable.SECOND, TallyTable.BUSY),
        tally.tables(TallyTable.REQUEST, TallyTable.WORKER),
        tally.tables(first_kept, max(TallyTable)),
    )
    line = row.to_dict() | {
        "tally": base64.b64encode(pack(kept)).decode(),
        "error_groups": [[*key[:_KEY_WIDTH], *group] for key, group in tally.errors.items()],
        "original_statuses": [key.original_status for key in tally.errors],
        "notices": [[code, *group] for code, group in tally.notices.items()],
        "variants": list(tally.variants.items()),
    }
    if tally.labels:
        line["labels"] = [[number, *label] for (_, number), label in tally.labels.items()]
    if tally.failures:
        line["failures"] = [list(failure) for failure in tally.failures]
    if metadata.phases[-1].is_steered:
        phases = ((at, metadata.phases[at]) for at, _ in tally.rows(TallyTable.PHASE))
        line["steered"] = [(at, phase) for at, phase in phases if phase.is_steered]
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def recover(path: Path) -> tuple[RunTotals, RunInfo]:
    """Adds up the lines of a journal, with a warning if any is damaged, lost or doubled."""
    try:
        with path.open("rb") as file:
            lines = iter(partial(file.readline, _LONGEST_LINE), b"")
            metadata, run_info = _read_head(next(lines, b""), path)
            totals = RunTotals(metadata)
            damage = _add_lines(lines, totals)
    except OSError as error:
        raise ResultError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    run_info.reasons.append(
        Note(
            "recovered",
            "The run was killed, or is still going. These figures were rebuilt from its "
            "intervals, without the last second or two, the table of models or the model cache.",
        )
    )
    if damage:
        message = f"{path.name} is damaged ({damage}), so the figures may be short. Copy it again."
        run_info.warnings.append(Note("damaged_intervals", printable(message)))
    return totals, run_info


def _read_head(line: bytes, path: Path) -> tuple[PlanMetadata, RunInfo]:
    try:
        head = orjson.loads(line)
        check_format(head, path)
        metadata = TypeAdapter(PlanMetadata).validate_python(head["outline"])
        workers = TypeAdapter(list[WorkerInfo]).validate_python(head["workers"])
        started_at = TypeAdapter(_UnixTime).validate_python(head["started_at"])
        return metadata, RunInfo(started_at, workers, cause="interrupted")
    except UNREADABLE as error:
        raise ResultError(
            f"{path} has no readable first line, so there is nothing to recover. "
            "The run was probably killed before it began; run it again."
        ) from error


def _add_lines(lines: Iterable[bytes], totals: RunTotals) -> str:
    """Adds each second once. Returns what was wrong with the lines, or an empty string."""
    seconds: set[int] = set()
    unreadable = doubled = 0
    for text in lines:
        try:
            line = _IntervalLine.model_validate(orjson.loads(text))
            if line.t_s in seconds:
                doubled += 1
            else:
                totals.add(_read_tally(line, totals.metadata))
                seconds.add(line.t_s)
                for index, phase in line.steered:
                    totals.metadata.add_phase(index, phase)
        except UNREADABLE:
            # A last line with no ending is what a kill leaves, and is no surprise.
            unreadable += text.endswith(b"\n")
    counts = {
        "seconds missing": max(seconds, default=-1) + 1 - len(seconds),
        "lines unreadable": unreadable,
        "lines doubled and counted once": doubled,
    }
    return ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count)


def _read_tally(line: _IntervalLine, metadata: PlanMetadata) -> Tally:
    packed = base64.b64decode(line.tally)
    inflate(packed[_PACKED_HEAD_BYTES:], _MOST_TALLY_BYTES)
    groups = line.error_groups
    statuses = [None] * len(groups) if line.original_statuses is None else line.original_statuses
    errors = {
        ErrorKey(*group[:_KEY_WIDTH], status): ErrorGroup(*group[_KEY_WIDTH:])
        for group, status in zip(groups, statuses, strict=True)
    }
    if not metadata.has_scenario and any(key.request >= len(metadata.requests) for key in errors):
        raise ValueError("an error of no known request")
    notices = {notice[0]: ErrorGroup(*notice[1:]) for notice in line.notices}
    return replace(
        unpack(packed),
        errors=errors,
        variants=dict(line.variants),
        notices=notices,
        labels={(kind, number): Label(kind, name, key) for number, kind, name, key in line.labels},
        failures=tuple(line.failures),
    )
