"""How a plan's traces were read, in words."""

from collections.abc import Iterator

import numpy as np

from asyncbench.core.plan import DATA_CAPTURE, Phase, Trace
from asyncbench.core.units import SECOND
from asyncbench.reports.figures import clipped, counted, duration, number

_MOST_COLUMNS = 12
_SAMPLING = (
    "A capture does not record its sampling rate. One of 20% is a fifth of the real load; "
    "speed = 5 makes up for that."
)


def trace_facts(phase: Phase, trace: Trace) -> Iterator[tuple[str, str]]:
    """A label and a line for each fact."""
    reading, sent = trace.reading, len(trace.offsets_ns)
    rows = counted(sent, "row") + (f" of {reading.rows:,}" if sent < reading.rows else "")
    yield "Trace", f"{phase.name}: {reading.format}, {rows} in {counted(reading.files, 'file')}"
    columns = " or ".join(clipped(heading) for name, heading in reading.used if name == "time")
    span = duration(reading.span_s) + (f" from {reading.start}" if reading.start else "")
    if reading.spread_s:
        span += f"; rows that share a time are spread over {reading.spread_s:g} s"
    yield "  Time", f"{columns}, in {reading.time_unit}; spans {span}"
    peak = int(np.unique(trace.offsets_ns // SECOND, return_counts=True)[1].max())
    speed = f", at speed {reading.speed:g}" if reading.speed != 1 else ""
    yield "  Rate", f"mean {number(phase.load)}/s, peak {peak:,} in one second{speed}"
    used = (
        heading if heading.lower() == name.lower() else f"{heading} ({name})"
        for name, heading in reading.used
    )
    yield "  Uses", _listed(list(used))
    yield "  Ignores", _listed(list(reading.ignored)) or "nothing"
    if reading.format == DATA_CAPTURE:
        yield "  Note", _SAMPLING


def _listed(headings: list[str]) -> str:
    shown = ", ".join(map(clipped, headings[:_MOST_COLUMNS]))
    return shown + (f" and {len(rest):,} more" if (rest := headings[_MOST_COLUMNS:]) else "")
