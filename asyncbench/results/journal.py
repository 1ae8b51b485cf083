"""intervals.jsonl: a head line, then a line a second, from which a killed run is rebuilt."""

import base64
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter

from asyncbench.core.errors import Note, ResultError
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, Tally, merge, pack, unpack
from asyncbench.results.files import check_format
from asyncbench.results.model import FORMAT, RunInfo, TimelineRow, WorkerInfo
from asyncbench.results.timeline import RunTotals

_DAMAGE = (ValueError, KeyError, TypeError, struct.error, zlib.error)
_KEY_WIDTH = 5  # the fields of an ErrorKey that begin each of `error_groups`


def head_line(metadata: PlanMetadata, run_info: RunInfo) -> bytes:
    head = {
        "format": FORMAT,
        "started_at": run_info.started_at,
        "workers": run_info.workers,
        "outline": metadata,
    }
    return orjson.dumps(head, option=orjson.OPT_APPEND_NEWLINE)


def interval_line(row: TimelineRow, tally: Tally) -> bytes:
    # The table by model is left out: with thousands of models it would dwarf the rest.
    kept = merge(
        tally.tables(TallyTable.SECOND, TallyTable.BUSY),
        tally.tables(TallyTable.REQUEST, TallyTable.WORKER),
        tally.tables(TallyTable.PHASE_BOUNDS),
    )
    line = row.to_dict() | {
        "tally": base64.b64encode(pack(kept)).decode(),
        "error_groups": [[*key[:_KEY_WIDTH], *group] for key, group in tally.errors.items()],
        "original_statuses": [key.original_status for key in tally.errors],
        "notices": [[code, *group] for code, group in tally.notices.items()],
        "variants": list(tally.variants.items()),
    }
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def recover(path: Path) -> tuple[RunTotals, RunInfo]:
    """Adds up the lines of a journal, skipping damaged ones."""
    with path.open("rb") as lines:
        try:
            head = orjson.loads(lines.readline())
            check_format(head, path)
            metadata = TypeAdapter(PlanMetadata).validate_python(head["outline"])
            workers = [WorkerInfo(**worker) for worker in head["workers"]]
            run_info = RunInfo(head["started_at"], workers, cause="interrupted")
        except _DAMAGE as error:
            raise ResultError(
                f"{path} has no readable first line, so there is nothing to recover. "
                "The run was probably killed before it began; run it again."
            ) from error
        totals = RunTotals(metadata)
        damaged = 0
        for line in lines:
            try:
                totals.add(_read_tally(orjson.loads(line)))
            except _DAMAGE:
                # A last line with no ending is what a kill leaves, and is no surprise.
                damaged += line.endswith(b"\n")
    run_info.reasons.append(
        Note(
            "recovered",
            "The run was killed, or is still going. These figures were rebuilt from its "
            "intervals, without the last second or two or the table of models.",
        )
    )
    if damaged:
        message = f"{damaged:,} lines of {path.name} are damaged; their seconds are missing."
        run_info.warnings.append(Note("damaged_intervals", message))
    return totals, run_info


def _read_tally(line: dict[str, Any]) -> Tally:
    groups = line["error_groups"]
    statuses = line.get("original_statuses", [None] * len(groups))
    keys = [ErrorKey(*each[:_KEY_WIDTH]) for each in groups]
    return replace(
        unpack(base64.b64decode(line["tally"])),
        errors={
            key._replace(original_status=status): ErrorGroup(*each[_KEY_WIDTH:])
            for key, status, each in zip(keys, statuses, groups, strict=True)
        },
        variants=dict(line["variants"]),
        notices={code: ErrorGroup(*group) for code, *group in line.get("notices", [])},
    )
