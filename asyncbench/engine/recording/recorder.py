"""Records what a worker measures, at the least cost to each request."""

from dataclasses import replace
from typing import Final, Protocol

import numpy as np

from asyncbench.core.call import Call, CallDetails, Failure, Notice
from asyncbench.core.metrics.base import OUTCOME_NUMBERS
from asyncbench.core.plan import Plan
from asyncbench.core.request import Outcome
from asyncbench.engine.clock import Clock
from asyncbench.engine.recording.logs import ErrorLog, FailureLog, NoticeLog
from asyncbench.engine.recording.replies import ReplyChecks
from asyncbench.engine.recording.rows import RowFinder
from asyncbench.engine.stalls import StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.metrics.builder import Grouping, TallyBuilder
from asyncbench.metrics.fold import SampleAggregator
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.hook_figures import HookFigures
from asyncbench.metrics.keys import TallyTable, WorkerCounter
from asyncbench.metrics.samples import (
    joined_samples,
    microseconds,
    pack_brief,
    pack_plain,
    pack_rest,
)
from asyncbench.metrics.tally import Tally
from asyncbench.metrics.tokens.gaps import PieceTimes
from asyncbench.metrics.tokens.rates import TokenArrivals

# A fold of this many takes about a millisecond, during which nothing is sent or read.
_FOLD_SIZE: Final = 4096
_FOLD_PIECES: Final = 8192


class FailureMonitor(Protocol):
    """Interprets failures, which the engine only counts. `ended` is the requests ended so far."""

    def mask(self, text: str) -> str:
        """The text without its secrets."""

    def redact(self, message: str) -> str:
        """The message as it may be saved and shown."""

    def failed(self, failure: Failure, ended: int) -> None: ...

    def second_ended(self, ended: int) -> None: ...

    def run_ended(self, ended: int) -> None: ...


class _FailureFacts:
    """What recording needs to know of a failure, worked out once for all that repeat it."""

    __slots__ = (
        "failure",
        "is_cancelled",
        "is_own_drop",
        "may_come_from_load",
        "outcome",
        "status",
    )

    def __init__(self, failure: Failure) -> None:
        self.failure = failure
        self.outcome: int = OUTCOME_NUMBERS[failure.outcome]
        self.status = failure.status or 0
        self.is_cancelled = failure.outcome is Outcome.CANCELLED
        self.is_own_drop, self.may_come_from_load = failure.is_own_drop, failure.may_come_from_load


_NO_FAILURE: Final = _FailureFacts(Failure(Outcome.OK))


class Recorder:
    """Packs each ended request into a sample, and folds the samples in batches."""

    def __init__(
        self,
        plan: Plan,
        clock: Clock,
        timetable: Timetable,
        stalls: StallLog,
        monitor: FailureMonitor,
    ) -> None:
        self.builder = TallyBuilder()
        self._timetable = timetable
        self._now, self._stalls = clock.now, stalls
        self._monitor = monitor
        self._phases = plan.metadata.phases
        self._plan = plan
        self._aggregator = SampleAggregator(plan, timetable, stalls, self.builder)
        self._arrivals = TokenArrivals(timetable)
        self._failures = FailureLog(monitor.mask, monitor.redact)
        self._errors = ErrorLog(monitor.redact)
        self._notices = NoticeLog(monitor.redact)
        self._finder = RowFinder(plan, monitor.redact)
        self._variant_ids = self._finder.variant_ids
        self.hook_figures = HookFigures(plan.metadata, self._finder.labels, self.builder)
        self._records: list[bytes] = []
        self._tags: list[tuple[int, int]] = []  # a place among the records, and a tag's number
        self._streams: list[PieceTimes] = []
        self._reply_checks = ReplyChecks(plan)
        self._folded = self._first_uncounted = self._pieces = 0
        self._has_own_variants = any(kind.variant for kind in plan.requests)
        self._is_grouped = bool(plan.metadata.group_by)
        self._last_facts = _NO_FAILURE
        self._keeps_samples = plan.samples
        self._kept: list[bytes] = []
        self._other_times: dict[str, list[tuple[int, int]]] = {"connect": [], "loop_delay": []}

    @property
    def ended(self) -> int:
        return self._folded + len(self._records)

    def record(self, call: Call) -> None:
        records, details = self._records, call.details
        if details is None:
            records.append(
                pack_plain(
                    call.index,
                    call.phase,
                    call.pick,
                    self._variant_ids[call.variant or self._own_variant(call)],
                    call.received,
                    call.resized,
                    call.due,
                    call.waited,
                    call.sent,
                    call.first_byte,
                    call.end,
                )
            )
        elif details.is_brief() and not self._is_grouped:
            self._record_brief(call, details)
        else:
            self._record_whole(call, details)
            if self._pieces >= _FOLD_PIECES:
                self._fold()
        if len(records) >= _FOLD_SIZE:
            self._fold()

    def _record_brief(self, call: Call, details: CallDetails) -> None:
        variant = self._variant_ids[call.variant or self._own_variant(call)]
        self._records.append(self._brief_sample(call, details, variant))
        if details.failure is not None:
            self._failed(details.failure, call, self._finder.request_of(call.pick))
        details.reply = None  # an idle connection keeps its last call

    def _brief_sample(self, call: Call, details: CallDetails, variant: int) -> bytes:
        failure = details.failure
        facts = _NO_FAILURE if failure is None else self._facts_of(failure)
        return pack_brief(
            call.index,
            call.phase,
            call.pick,
            variant,
            call.received,
            call.resized,
            call.due,
            call.waited,
            call.sent,
            call.first_byte,
            call.end,
            facts.outcome,
            facts.status,
            failure is not None and self._may_be_ours(call, facts),
            details.retries,
            details.earlier_sends,
            details.body_ns if call.user >= 0 else 0,  # it does not lower an open loop's rate
        )

    def _record_whole(self, call: Call, details: CallDetails) -> None:
        failure, invocation = details.failure, details.invocation
        rows = self._finder.rows(call, details)
        for tag in rows.tags:
            self._tags.append((len(self._records), tag))
        reason = 0
        if (details.tokens or details.asked or details.finish_reason) and not failure:
            reason = self._finder.finish_reason(details.finish_reason)
            self._note_generation(call, details)
        self._records.append(
            self._brief_sample(call, details, rows.variant)
            + pack_rest(
                details.tokens,
                details.later_tokens,
                details.has_ending,
                details.first_chunk,
                details.first_token,
                details.first_answer,
                details.last_token,
                0 if details.cached_tokens is None else details.cached_tokens + 1,
                details.asked.input_tokens if details.asked else 0,
                reason,
                details.input_tokens,
                rows.request + 1,
                rows.model + 1,
                invocation is not None and invocation.kind.stream,
                rows.scope,
            )
        )
        if details.arrivals is not None:
            self._arrivals.end(call, details, rows)
        for name, value in details.values:
            self.hook_figures.add_value(call.phase, rows.scope, name, value)
        for notice in details.notices:
            self.record_notice(notice, call.end)
        if failure is not None:
            self._failed(failure, call, rows.request)
        details.reply = details.piece_times = None

    def _own_variant(self, call: Call) -> str:
        if not self._has_own_variants:
            return ""
        return self._plan.requests[self._finder.request_of(call.pick)].variant or ""

    def _facts_of(self, failure: Failure) -> _FailureFacts:
        if failure is not self._last_facts.failure:  # a repeated error is the same object
            self._last_facts = _FailureFacts(failure)
        return self._last_facts

    def _failed(self, failure: Failure, call: Call, request: int) -> None:
        self._monitor.failed(failure, self.ended)
        if not self._facts_of(failure).is_cancelled:
            self._log(failure, call, request, 1)

    def _note_generation(self, call: Call, details: CallDetails) -> None:
        # Pieces that all came at once are a buffered reply, whose gaps are not known.
        if details.piece_times and details.last_token > details.first_token:
            self._streams.append((len(self._records), details.piece_times))
            self._pieces += len(details.piece_times)
        details.notices += tuple(self._reply_checks.notices(call, details))

    def _may_be_ours(self, call: Call, facts: _FailureFacts) -> bool:
        if facts.is_own_drop:
            return True
        self._stalls.catch_up(call.end)
        return facts.may_come_from_load and self._stalls.may_have_failed(call.sent or call.end)

    def record_unsent(
        self, phase: int, dues: Int64s, picks: Int64s, counts: Int64s, failure: Failure
    ) -> None:
        """Records requests that were dropped in bulk. Each pick stands for its count of them."""
        requests = self._aggregator.fold_unsent(phase, dues, picks, counts)
        for request in np.unique(requests).tolist():
            first, theirs = Call(), requests == request
            first.phase, first.pick, first.end = phase, int(picks[theirs][0]), int(dues[0])
            self._log(failure, first, request, int(counts[theirs].sum()))

    def _log(self, failure: Failure, call: Call, request: int, count: int) -> None:
        phase, at_us = call.phase, (call.end - self._timetable.origin) // 1000
        group = self._errors.add(failure, request, self._phases[phase].warmup, at_us, count)
        group.has_room = group.has_room and self._failures.claim(group.key)
        if group.has_room:
            kind, _, model = call.resolve(self._plan)
            row = self._plan.place_of(call.pick)
            self._failures.add(group.key, failure, at_us, kind.name, model, call.extend(), row)
        if self._facts_of(failure).is_own_drop:
            self.builder.add(TallyTable.PHASE, phase, WorkerCounter.OWN_DROPS, count)

    def record_notice(self, notice: Notice, at: int) -> None:
        has_begun = bool(self._timetable.starts)
        self._notices.add(notice, (at - self._timetable.origin) // 1000 if has_begun else 0)

    def record_time(self, distribution: str, phase: int, nanoseconds: int) -> None:
        """Records a time that belongs to no one request."""
        self._other_times[distribution].append((phase, nanoseconds))

    def take(self, in_flight: list[Call], started: int) -> Tally:
        """Everything since the last take, unmerged. `started` counts the requests so far."""
        self._fold()
        self.hook_figures.fold()
        self._arrivals.follow(in_flight)
        self._aggregator.fold_tokens(*self._arrivals.take())
        # A request that hangs must still show in the second in which it was due.
        fresh = [call for call in in_flight if call.index >= self._first_uncounted]
        dues, phases = [call.due for call in fresh], [call.phase for call in fresh]
        self._aggregator.count_offered(np.array(dues, np.int64), np.array(phases, np.int64))
        self._first_uncounted = started
        for distribution, times in self._other_times.items():
            if times:
                rows, nanoseconds = np.array(times).T
                grouping = Grouping.by(TallyTable.PHASE, rows)
                self.builder.distribution(grouping, distribution, microseconds(nanoseconds))
                times.clear()
        return replace(
            self.builder.take(),
            errors=self._errors.take(),
            variants=self._finder.variants(),
            notices=self._notices.take(),
            labels=self._finder.take_labels(),
            failures=self._failures.take(),
        )

    def take_model_calls(self) -> bytes:
        return self._aggregator.take_model_calls()

    def take_samples(self) -> list[bytes]:
        kept, self._kept = self._kept, []
        return kept

    def _fold(self) -> None:
        if not self._records:
            return
        batch, size = joined_samples(self._records, whole=self._keeps_samples)
        self._folded += len(self._records)
        self._records.clear()
        self._stalls.catch_up(self._now())
        self._aggregator.fold(batch, size, self._first_uncounted, self._tags, self._streams)
        self._tags.clear()
        self._streams.clear()
        self._pieces = 0
        if self._keeps_samples:
            self._kept.append(batch)
