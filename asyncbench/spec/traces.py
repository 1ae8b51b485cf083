"""Loads recorded traffic: when each request came, and for which model."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.plan import Trace
from asyncbench.core.units import SECOND
from asyncbench.spec.instants import seconds_from_first
from asyncbench.spec.problems import BadValue, show
from asyncbench.spec.tables import BadCell, is_among, read_table
from asyncbench.spec.tenants import MODEL_HEADINGS, ModelNames, name_in

_IN_SECONDS = ("time (s)", "time (seconds)", "seconds")
_HEADINGS = {
    "time": ("time", "timestamp", *_IN_SECONDS, "datetime"),
    "model": MODEL_HEADINGS,
    "date": ("date",),
}


def load_trace(key: str, path: str, speed: float, names: ModelNames) -> Trace:
    table = read_table(key, path, _HEADINGS, limits.TRACE_ROWS)
    if "time" not in table.columns:
        found = ", ".join(map(show, table.other_headings[:8]))
        fix = "start it with the header row time,model, or give each JSON line those keys"
        raise table.refusal("has no time column" + (f", only {found}" if found else ""), fix)
    times = table.columns["time"]
    if "date" in table.columns and ":" in str(times[0])[:4]:  # a time of day, with its date apart
        times[:] = (f"{day} {time}" for day, time in zip(table.columns["date"], times, strict=True))
    # A cell that is not text came from JSON, which no spreadsheet writes.
    may_be_days = isinstance(times[0], str) and not is_among(table.headings["time"], _IN_SECONDS)
    seconds = table.convert("time", partial(seconds_from_first, may_be_days=may_be_days))
    if float(seconds.max()) / speed * SECOND > limits.DURATION_NS:
        last = table.lines[int(seconds.argmax())]
        cause = f"would take over a year to replay, to reach line {last:,}"
        raise table.refusal(cause, "check that the times are in seconds, or raise speed")
    # A float holds a Unix time to a quarter of a microsecond, so finer digits are only noise.
    offsets = np.rint(np.rint(seconds * 1e6) * 1e3 / speed).astype(np.int64)
    order = np.argsort(offsets, kind="stable")
    if "model" not in table.columns:
        return Trace(offsets[order])
    models = table.convert("model", lambda cells: _numbered(cells, order, names))
    return Trace(offsets[order], models if (models >= 0).any() else None)


def _numbered(cells: list[Any], order: NDArray[np.intp], names: ModelNames) -> NDArray[np.int64]:
    """In order of time, so that shuffling the rows changes nothing."""
    known: dict[Any, int] = {None: -1}
    models = []
    for row in order.tolist():
        cell = cells[row]
        try:
            if isinstance(cell, list | dict) or cell not in known:
                name = name_in(cell)
                known[cell] = names.number(name) if name else -1
        except BadValue as error:
            raise BadCell(row, error) from None
        models.append(known[cell])
    return np.array(models, np.int64)
