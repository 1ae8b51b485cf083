"""The output that keeps Locust's four CSV files current during a run."""

from pathlib import Path

from asyncbench.core.plan import PlanMetadata
from asyncbench.outputs.base import Interval, Output, progress_of
from asyncbench.reports.export.locust import LocustFiles
from asyncbench.results.result import Result


class LocustOutput(Output):
    """Raises ResultError at once, and so before any load, if the files cannot be written."""

    def __init__(self, prefix: Path, *, full_history: bool = False) -> None:
        self._prefix, self._full_history = prefix, full_history
        self._files = self._open(PlanMetadata("", {}, (), ()))

    def interval(self, interval: Interval) -> None:
        if interval.t_s == 0:
            self._files = self._open(progress_of(interval).metadata)
        self._files.update(progress_of(interval))

    def stop(self, result: Result) -> None:
        self._files.finish(result)

    def _open(self, metadata: PlanMetadata) -> LocustFiles:
        return LocustFiles(self._prefix, full_history=self._full_history, metadata=metadata)
