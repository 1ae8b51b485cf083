"""Adds up the workers' snapshots, writes them to the run's files, and checks `stop_if`."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, PlanMetadata
from asyncbench.core.units import SECOND
from asyncbench.engine.events import Snapshot
from asyncbench.execution.aggregation.breaks import Breaks
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.metrics.keys import Peak, TallyTable
from asyncbench.metrics.renumbering import Renumbering
from asyncbench.metrics.reuse.history import CallHistory
from asyncbench.metrics.tally import Tally, merge
from asyncbench.metrics.uncertainty import exposure
from asyncbench.results import files
from asyncbench.results.failures import error_details, failed_requests, save_failures
from asyncbench.results.model import Progress, RunInfo
from asyncbench.results.result import Result, make_result
from asyncbench.results.sample_log import SampleFormatter, SampleLog, remove_samples
from asyncbench.results.saved import journal
from asyncbench.results.saved.privacy import without_recorded_data
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals
from asyncbench.results.verdict.breaches.recent import RecentSeconds
from asyncbench.results.verdict.early_stop import EarlyStopMonitor
from asyncbench.results.verdict.stages import phase_evidence
from asyncbench.results.verdict.stop_if import StopIfMonitor, StopReason


class Aggregator:
    """Turns a run's snapshots into its result. It blocks, so call it on a thread."""

    def __init__(
        self, plan: Plan, folder: Path | None, run_info: RunInfo, *, takes_breaks: bool = False
    ) -> None:
        self._metadata = plan.metadata
        self._folder = folder
        self._breaks = Breaks() if takes_breaks else None
        self._run_info = run_info
        self._totals = RunTotals(plan.metadata)
        self._history = CallHistory(plan.metadata)
        self._renumbering = Renumbering(plan.metadata)
        self._by_due = RecentSeconds(plan.metadata, plan.timeout_ns / SECOND)
        self._stop_if = StopIfMonitor(plan.metadata, self._by_due)
        self._early_stop = EarlyStopMonitor(plan.metadata)
        self._formatter = SampleFormatter(plan) if plan.samples else None
        self._journal: IO[bytes] | None = None
        self._samples: SampleLog | None = None
        self._unwritable: set[str] = set()
        self._later_seconds = Tally()
        self._failures = Tally()  # whole, as only failures.jsonl may have them
        self._starts_s = {0: 0.0}  # of the phases that have begun
        self._ended: Counter[int] = Counter()  # by phase: what its count is of
        self._requests = self._error_count = 0
        # This imports the encoder now, while there is no load to disturb and descriptors are free.
        Histogram.of(np.zeros(1, np.int64)).encode()

    def open(self) -> None:
        self._write(files.INTERVALS, self._open_journal)
        if self._formatter:
            self._write(files.SAMPLES, self._open_samples)

    def add(
        self, second: int, snapshots: Sequence[Snapshot]
    ) -> tuple[Progress | None, StopReason | None]:
        """Adds one second. Returns the progress, unless it is empty, and any reason to stop."""
        is_draining = all(snapshot.draining for snapshot in snapshots)
        take_break = self._begin_breaks(is_draining)
        tallies = [self._renumbering.apply(each.worker, each.tally) for each in snapshots]
        tally = merge(*tallies, exposure(tallies, [snapshot.backlog_us for snapshot in snapshots]))
        if tally.failures:
            self._failures = merge(self._failures, Tally(failures=tally.failures))
        if self._metadata.sends_recorded_bodies:
            tally = without_recorded_data(self._metadata, tally)
        self._totals.add(tally)
        take_break()
        self._add_model_calls(snapshots)
        take_break()
        progress = self._progress(second, tally, is_draining)
        take_break()
        line = journal.interval_line(self._metadata, progress.row, tally)
        self._write(files.INTERVALS, lambda: self._journal and self._journal.write(line))
        self._write(files.SAMPLES, lambda: self._log_samples(snapshots))
        if tally.failures:
            self._write(files.FAILURES, self._save_failures)
        stop_reason = None if progress.draining else self._check_rules(second, tally, snapshots)
        return progress if second < self._totals.timeline.seconds else None, stop_reason

    def result(self) -> Result:
        samples = self._samples.source() if self._samples else None
        self._history.finish()
        fields = summarize(self._totals, self._run_info, self._history)
        is_withheld = self._metadata.sends_recorded_bodies
        return make_result(
            fields, samples, failed_requests(self._failures) if is_withheld else None
        )

    def close(self, *, discard: bool) -> None:
        with suppress(OSError):
            if self._journal:
                self._journal.close()
            if self._samples:
                self._samples.finish()
            if discard and self._folder and self._journal:
                (self._folder / files.INTERVALS).unlink(missing_ok=True)
                remove_samples(self._folder / files.SAMPLES)
                save_failures(self._folder, [])

    def _begin_breaks(self, is_draining: bool) -> Callable[[], None]:
        if self._breaks is None or is_draining:
            return lambda: None
        self._breaks.begin_second()
        return self._breaks.take

    def _add_model_calls(self, snapshots: Sequence[Snapshot]) -> None:
        reported = [(each.worker, each.model_calls) for each in snapshots if each.model_calls]
        if reported:
            parts = [calls.records(self._renumbering.new_models(at)) for at, calls in reported]
            self._history.add(parts, min(calls.complete_until_ns for _, calls in reported))

    def _check_rules(
        self, second: int, tally: Tally, snapshots: Sequence[Snapshot]
    ) -> StopReason | None:
        if not (self._metadata.slo.stop_if or self._metadata.slo.early_stop):
            return None
        ended = phase_evidence(self._metadata.phases, tally, second)
        waiting = {
            phase: NO_TIMES.plus(*(each.waiting.get(phase, NO_TIMES) for each in snapshots))
            for phase in {phase for each in snapshots for phase in each.waiting}
        }
        missing = sum(each.missing for each in snapshots)
        self._by_due.add(second, tally, ended)
        stop_reason = self._stop_if.check(second, ended, waiting, missing)
        self._run_info.doubts = self._stop_if.doubts
        return stop_reason or self._early_stop.check(second, ended, waiting)

    def _open_journal(self) -> None:
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            # If this run were killed, an earlier run's files would be mistaken for its own.
            for name in (files.RESULT, files.REPORT):
                (self._folder / name).unlink(missing_ok=True)
            remove_samples(self._folder / files.SAMPLES)
            save_failures(self._folder, [])
            self._journal = (self._folder / files.INTERVALS).open("wb", buffering=0)
            self._journal.write(journal.head_line(self._metadata, self._run_info))

    def _open_samples(self) -> None:
        self._samples = SampleLog(self._folder / files.SAMPLES if self._folder else None)

    def _log_samples(self, snapshots: Sequence[Snapshot]) -> None:
        for raw in (snapshot.samples for snapshot in snapshots):
            if raw and self._samples and self._formatter:
                for lines in self._formatter.lines(raw, self._renumbering.labels_of[raw.worker]):
                    self._samples.append(lines)

    def _save_failures(self) -> None:
        if self._folder:
            save_failures(self._folder, failed_requests(self._failures))

    def _write(self, name: str, write: Callable[[], object]) -> None:
        """Writes to a file. A failure, such as a full disk, ends that file and gives a warning."""
        if name in self._unwritable:
            return
        try:
            write()
        except OSError as error:
            self._unwritable.add(name)
            message = f"{name} is incomplete, since writing it failed: {error.strerror}. Make room."
            self._run_info.warnings.append(Note("write_failed", message))

    def _progress(self, second: int, tally: Tally, draining: bool) -> Progress:
        # A snapshot leaves just after its second ends, so it holds the first moments of the next.
        recent = merge(
            self._later_seconds, tally.tables(TallyTable.SECOND, TallyTable.RESPONSE_TIMES)
        )
        self._later_seconds = recent.seconds(second + 1, second + 1 + 3600)
        for phase, row in tally.rows(TallyTable.PHASE):
            self._requests += row.requests
            self._ended[phase] += row.scenarios if self._metadata.has_scenario else row.requests
            self._error_count += row.errors
            start_us = row.peak(Peak.START_US)
            if start_us is not None and phase > max(self._starts_s):
                self._starts_s[phase] = start_us / 1e6
        return Progress(
            self._without_skipped_phases(),
            self._run_info.started_at,
            *self._totals.timeline.second(recent, second),
            phase_starts_s=tuple(self._starts_s.values()),
            phase_requests=self._ended[max(self._starts_s)],
            draining=draining,
            requests=self._requests,
            errors=self._error_count,
            error_details=error_details(self._metadata, self._totals.names),
            tally=tally,
            labels=self._totals.names.labels,
            all_phases=self._metadata.phases,
        )

    def _without_skipped_phases(self) -> PlanMetadata:
        """The metadata with the phases that have begun, and those that are planned to follow."""
        phases = self._metadata.phases
        if not phases[-1].is_steered:
            return self._metadata
        ahead = [phase for phase in phases[max(self._starts_s) + 1 :] if not phase.is_steered]
        return replace(self._metadata, phases=[*(phases[at] for at in self._starts_s), *ahead])
