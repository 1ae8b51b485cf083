"""Makes a stage's trace from a recording: picks the part, spreads it, and applies the speed."""

import hashlib
import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.bodies.rows import StoredRows
from asyncbench.core.errors import Note
from asyncbench.core.plan import DATA_CAPTURE, Trace
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.replay.files import find_trace_files, within_hours
from asyncbench.planning.replay.parts import ReadOptions, unix_time
from asyncbench.planning.replay.recording import Recording, read_recording
from asyncbench.spec.problems import refusal, show
from asyncbench.spec.sections import Stage, Target

_MINUTE_US = 60 * 10**6
_STEPS_US = (1_000_000, 100_000, 10_000, 1_000, 100, 10, 1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class LoadedTrace(NamedTuple):
    """A stage's trace, and its rows if they have bodies or arguments to send."""

    trace: Trace
    rows: StoredRows | None


def read_options(index: int, stage: Stage, **wishes: bool) -> ReadOptions:
    return ReadOptions(
        str(stage.replay),
        tuple(sorted((stage.columns or {}).items())),
        stage.time_unit,
        has_speed=stage.speed is not None and stage.time_unit is None,
        key=f"stage.{index}",
        **wishes,
    )


def load_trace(
    stage: Stage, options: ReadOptions, target: Target, inputs: PlanInputs
) -> LoadedTrace:
    key = options.replay_key
    listing = ("trace files", options.source)
    files, _ = inputs.load(key, listing, partial(find_trace_files, options, target))
    ends = [end for end in (stage.since, stage.until) if end is not None]
    if ends and all(isinstance(end, str) for end in ends):  # a duration needs the trace's start
        since_s, until_s = _time_of(stage.since, -math.inf), _time_of(stage.until, math.inf)
        if not (files := within_hours(files, since_s, until_s)):
            cause = "has no folder for an hour between since and until"
            raise options.refusal(options.source, cause, "check them; the folders are in UTC")
    identity = (options, tuple(file.name for file in files))
    recording, numbers = inputs.load(key, identity, partial(read_recording, files, options))
    part = _part(recording, stage, options, inputs)
    speed = stage.speed or 1
    is_spread = recording.reading.format == DATA_CAPTURE if stage.spread is None else stage.spread
    return inputs.cache.once(
        (recording, part.start, part.stop, speed, is_spread, numbers),
        lambda: _trace(recording, part, speed, is_spread, numbers, options),
    )


def _trace(
    recording: Recording,
    part: slice,
    speed: float,
    is_spread: bool,
    numbers: tuple[int, ...],
    options: ReadOptions,
) -> LoadedTrace:
    first_us = float(recording.microseconds[part][0])
    span_us = float(recording.microseconds[part][-1]) - first_us
    if not span_us * 1e3 / speed <= limits.DURATION_NS:
        file, line = recording.latest_row
        cause = f"would take over a year to replay, to reach line {line:,}"
        raise options.refusal(
            file, cause, "check the unit of its times (time_unit), or raise speed"
        )
    times = recording.microseconds[part] - first_us
    resolution_us = _resolution_us(recording) if is_spread else 0
    if resolution_us:
        _spread(times, resolution_us)
    times *= 1e3
    times /= speed
    reading = replace(
        recording.reading,
        start="" if recording.base == "relative" else _written(recording, first_us),
        span_s=span_us / 1e6,
        speed=speed,
        spread_s=resolution_us / 1e6,
    )
    models = None
    if numbers and recording.models is not None:
        renumbering = np.array([*numbers, -1], np.int64)  # a row with no model picks the last
        models = renumbering[recording.models[part]]
    if rows := recording.rows:
        digest = hashlib.sha256(rows.digest.encode())
        digest.update(rows.starts[part].astype("<u8").data)
        rows = replace(rows, starts=rows.starts[part], sizes=rows.sizes[part], models=models)
        totals = None if rows.token_totals is None else rows.token_totals[part]
        rows = replace(rows, digest=digest.hexdigest(), token_totals=totals)
    return LoadedTrace(Trace(np.rint(times, out=times).astype(np.int64), models, reading), rows)


def _resolution_us(recording: Recording) -> int:
    """The coarsest of a minute, a second, a tenth and so on that every time is a multiple of."""
    common_us = int(np.gcd.reduce(recording.microseconds.astype(np.int64)))
    # Two rows may be a minute apart by chance, and Data Capture is known to have seconds.
    is_on_minute = recording.start_s % 60 == 0 and recording.reading.format != DATA_CAPTURE
    if is_on_minute and common_us and common_us % _MINUTE_US == 0:
        return _MINUTE_US
    common_us = math.gcd(common_us, round(recording.start_s % 1 * 1e6))
    return next(step for step in _STEPS_US if common_us % step == 0)


def _spread(times: NDArray[np.float64], resolution_us: int) -> None:
    """Spaces the rows that share a time evenly, from that time until the next possible one."""
    starts = np.flatnonzero(np.diff(times, prepend=-1))
    counts = np.diff(starts, append=len(times))
    shifts = np.arange(len(times), dtype=np.float64)
    shifts -= starts.repeat(counts)
    shifts *= (resolution_us / counts).repeat(counts)
    times += shifts


def _part(recording: Recording, stage: Stage, options: ReadOptions, inputs: PlanInputs) -> slice:
    """The rows from `since` up to, but without, `until`."""

    def row_at(name: str, end: float | str | None) -> int | None:
        if isinstance(end, str):
            _check_moment(f"{options.key}.{name}", end, recording, inputs)
            end = _time_of(end, 0) - recording.start_s
        return None if end is None else int(recording.microseconds.searchsorted(round(end * 1e6)))

    part = slice(row_at("since", stage.since), row_at("until", stage.until))
    if not len(recording.microseconds[part]):
        last_us = float(recording.microseconds[-1])
        extent = f"it lasts {last_us / 1e6:,g} s"
        if recording.base != "relative":
            extent = f"it runs from {_written(recording, 0)} to {_written(recording, last_us)}"
        cause = f"has no row between since and until: {extent}"
        raise options.refusal(options.source, cause, "move them")
    return part


def _check_moment(key: str, text: str, recording: Recording, inputs: PlanInputs) -> None:
    if recording.base == "relative":
        cause = f"is {show(text)}, but the trace's times are not dates"
        raise refusal(key, cause, 'give a duration from its start, such as "10m"')
    has_zone = datetime.fromisoformat(text).tzinfo is not None
    if has_zone != (recording.base == "zoned"):
        lacking = "The trace's times have" if has_zone else f"{key} has"
        message = f"{lacking} no time zone, so UTC is assumed. Give both a zone, or neither."
        inputs.warnings.append(Note("zone_assumed", message))


def _time_of(end: float | str | None, otherwise: float) -> float:
    return unix_time(datetime.fromisoformat(end)) if isinstance(end, str) else otherwise


def _written(recording: Recording, offset_us: float) -> str:
    """A time of the trace in ISO 8601. One with no date lies in year 1, and is given as a time."""
    try:
        moment = _EPOCH + timedelta(seconds=recording.start_s, microseconds=offset_us)
    except OverflowError:
        return "a time out of range"
    text = moment.replace(tzinfo=None).isoformat(timespec="seconds").removeprefix("0001-01-01T")
    return f"{text}Z" if recording.base == "zoned" else text
