"""Reads Prometheus's text format, a piece at a time and within limits. It does no I/O."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.monitors.queues import QUEUE_GAUGES

Floats = NDArray[np.float64]
_SeriesKind = Literal["counter", "gauge", "skipped"]

_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
# The labels, the value, and perhaps a timestamp or an exemplar.
_AFTER_NAME = re.compile(
    r'(?:\s*(\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\})\s*|\s+)(\S+)(?:\s+[-+.0-9e]+)?(?:\s+#.*)?'
)
_LARGEST = 1e30  # so that no sum of readings overflows


@dataclass
class SeriesColumns:
    """A column for each series that the pages of one run have had, up to the limit."""

    places: dict[str, int] = field(default_factory=dict)
    is_counter: list[bool] = field(default_factory=list)
    is_full: bool = False  # whether a series has been left out

    def place(self, series: str, *, is_counter: bool) -> int | None:
        if series not in self.places:
            if len(self.places) >= limits.SCRAPED_SERIES:
                self.is_full = True
                return None
            self.places[series] = len(self.places)
            self.is_counter.append(is_counter)
        return self.places[series]


class PageParser:
    """Parses one page into `values`. A value that is missing or not a number is NaN there."""

    def __init__(self, columns: SeriesColumns) -> None:
        self.samples = self.bad_lines = 0
        self.queue_gauges: dict[str, float] = defaultdict(float)  # each summed over its labels
        self._columns = columns
        self._values = np.full(limits.SCRAPED_SERIES, np.nan)
        self._types: dict[str, str] = {}
        self._unended = b""

    @property
    def values(self) -> Floats:
        return self._values[: len(self._columns.places)].copy()

    def feed(self, data: bytes) -> None:
        *lines, unended = (self._unended + data).split(b"\n")
        # Just enough of a long line is kept for it to be found too long when it ends.
        self._unended = unended[: limits.SCRAPED_LINE_BYTES + 1]
        for line in lines:
            self._read_line(line)

    def end(self) -> None:
        self.feed(b"\n")

    def _read_line(self, raw: bytes) -> None:
        line = raw.decode(errors="replace").strip()
        if line.startswith("#"):
            match line.split(maxsplit=4):
                case ["#", "TYPE", family, declared]:
                    self._types[family] = declared
        elif line and (len(raw) > limits.SCRAPED_LINE_BYTES or not self._read_sample(line)):
            self.bad_lines += 1

    def _read_sample(self, line: str) -> bool:
        """Whether the line was a sample."""
        if not (found := _NAME.match(line)):
            return False
        name = found[0]
        if (kind := self._kind_of(name)) == "skipped":
            return True
        if not (rest := _AFTER_NAME.fullmatch(line, found.end())):
            return False
        try:
            value = float(rest[2])
        except ValueError:
            return False
        self.samples += 1
        if not abs(value) < _LARGEST:
            value = math.nan
        elif name in QUEUE_GAUGES:
            self.queue_gauges[name] += value
        labels = rest[1] if rest[1] not in (None, "{}") else ""
        if (place := self._columns.place(name + labels, is_counter=kind == "counter")) is not None:
            self._values[place] = value
        return True

    def _kind_of(self, name: str) -> _SeriesKind:
        declared = self._types.get(name)
        family, _, suffix = name.rpartition("_")
        has_family = family in self._types or f"{family}_total" in self._types
        # Quantiles cannot be added up, and `_created` is only the time at which a series began.
        if declared == "summary" or (suffix == "created" and has_family):
            return "skipped"
        if declared == "counter":
            return "counter"
        if declared == "gauge":
            return "gauge"
        if suffix == "bucket":
            return "skipped"
        is_part = suffix in ("sum", "count") and self._types.get(family) in ("histogram", "summary")
        return "counter" if is_part or suffix in ("total", "sum") else "gauge"
