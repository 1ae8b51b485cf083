"""Folds batches of samples into the tables of a tally."""

from dataclasses import dataclass, replace

import numpy as np

from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.slo import DISTRIBUTIONS
from asyncbench.core.units import NEVER, SECOND
from asyncbench.engine.events import Snapshot
from asyncbench.engine.timetable import Timetable
from asyncbench.metrics import keys
from asyncbench.metrics.builder import Grouping, Subset, TallyBuilder
from asyncbench.metrics.histogram import Ints, bucket_of, two_digits
from asyncbench.metrics.keys import Counter, Peak, TallyTable
from asyncbench.metrics.samples import PickTable, Samples, microseconds
from asyncbench.metrics.sparse import Sparse
from asyncbench.metrics.tally import Tally, merge
from asyncbench.results.timeline import locust_rounded_ms

Mask = np.ndarray
_CELL = keys.OUTCOME_CELLS
_MOST_THREE_DIGIT_MODELS = 16


_DISTURBING_DELAY_US = 10_000


@dataclass(frozen=True)
class _Span:
    """One distribution's values, with the samples for which it is defined."""

    us: Ints
    buckets: Ints
    known: Mask

    @classmethod
    def of(cls, nanoseconds: Ints, known: Mask) -> "_Span":
        us = microseconds(nanoseconds) * known
        return cls(us, bucket_of(us), known)


@dataclass(frozen=True)
class _Figures:
    outcome: Ints
    counters: dict[Counter, Ints]  # these go where the request was due...
    deliveries: dict[Counter, Ints]  # ...and these where it ended
    end_phase: Ints
    spans: dict[str, _Span]


class SampleAggregator:
    def __init__(self, plan: Plan, timetable: Timetable, builder: TallyBuilder) -> None:
        self._timetable, self._builder = timetable, builder
        self._picks = PickTable(plan)
        self._slow_after_ns = plan.slow_after_ns
        metadata = plan.metadata
        self._models, self._requests = len(metadata.models), len(metadata.requests)
        self._is_stage = np.array([not phase.warmup for phase in metadata.phases])
        self._is_judged = self._is_stage & [phase.judge for phase in metadata.phases]
        self._is_stream = np.array([kind.stream for kind in plan.requests])
        self._first_due = np.full(self._models + 1, NEVER)
        self._judged_spans = None
        if metadata.slo.per == "model":
            self._judged_spans = {rule.metric for rule in metadata.slo.require} & {*DISTRIBUTIONS}

    def fold(self, samples: Samples, first_uncounted: int) -> None:
        """Samples with an index below `first_uncounted` were counted as offered while in flight."""
        request, model, size = self._picks.read(samples.pick)
        figures = self._figures(samples, request, size)
        self._by_phase(samples, figures)
        latency = {"latency": figures.spans["latency"]}
        self._by_second(samples, request, latency["latency"], first_uncounted)
        if self._requests > 1:
            self._by(TallyTable.REQUEST, request, None, samples, figures, latency)
        if samples.variant.any():
            self._by(
                TallyTable.VARIANT, samples.variant, samples.variant > 0, samples, figures, latency
            )
        if self._models:
            self._by_model(samples, model, figures)

    def fold_unsent(self, phase: int, dues: Ints, picks: Ints, counts: Ints) -> Ints:
        """Returns each pick's request."""
        request, model, _ = self._picks.read(picks)
        second, dropped, add = self._second(dues), _CELL[Outcome.DROPPED], self._builder.add
        add(TallyTable.PHASE, phase, dropped, int(counts.sum()))
        add(TallyTable.SECOND, second, Counter.OFFERED, counts)
        add(TallyTable.SECOND, second, dropped, counts)
        if self._is_stage[phase]:
            named = model < self._models
            add(TallyTable.RESPONSE_TIMES, (second << keys.PAIR_SHIFT) + request, dropped, counts)
            add(TallyTable.REQUEST, request, dropped, counts)
            add(TallyTable.MODEL, model[named], dropped, counts[named])
            if self._judged_spans is not None and self._is_judged[phase]:
                add(TallyTable.JUDGED_MODEL, model[named], dropped, counts[named])
        return request

    def count_offered(self, dues: Ints) -> None:
        if len(dues):
            grouping = Grouping.by(TallyTable.SECOND, self._second(dues))
            self._builder.counter(grouping, Counter.OFFERED, np.ones_like(dues))

    def _second(self, instants: Ints) -> Ints:
        return (instants - self._timetable.origin) // SECOND

    def _figures(self, samples: Samples, request: Ints, size: Ints) -> _Figures:
        outcome, due, sent, end = samples.outcome, samples.due, samples.sent, samples.end
        ok, was_sent, took = outcome == 0, sent > 0, end - due
        slow = was_sent & (took > self._slow_after_ns)
        spans = {
            "latency": _Span.of(took, ok),
            "service_time": _Span.of(end - sent, ok),
            "first_byte": _Span.of(samples.first_byte - sent, ok & (samples.first_byte > 0)),
            "lag": _Span.of(sent - due - samples.waited, was_sent),
        }
        if not ok.all():
            slow |= (outcome == _CELL[Outcome.TIMEOUT]) | (outcome == _CELL[Outcome.NOT_READY])
            failed = was_sent & ~ok & (outcome != _CELL[Outcome.CANCELLED])
            spans["failed_latency"] = _Span.of(took, failed)
        end_phase = np.searchsorted(self._timetable.starts, end, side="right") - 1
        delivered = ok & (end < np.array(self._timetable.ends)[end_phase])
        counters = {
            Counter.SLOW: slow,
            Counter.RETRIES: samples.retries,
            Counter.BYTES_SENT: (size + samples.resized) * was_sent,
            Counter.BYTES_RECEIVED: samples.received,
        }
        deliveries = {Counter.DELIVERED: delivered}
        if samples.tokens.any() or self._is_stream.any():
            first, tokens = samples.first_token, samples.tokens
            has_text = ok & (first > 0)
            per_token = (samples.last_token - first) // np.maximum(tokens - 1, 1)
            spans["first_chunk"] = _Span.of(
                samples.first_chunk - due, ok & (samples.first_chunk > 0)
            )
            spans["first_token"] = _Span.of(first - due, has_text)
            spans["per_token"] = _Span.of(per_token, has_text & (tokens > 1))
            counters[Counter.TOKENS] = tokens * ok
            counters[Counter.TOKENLESS_STREAMS] = ok & self._is_stream[request] & ~has_text
            deliveries[Counter.DELIVERED_TOKENS] = tokens * delivered
        counters = {counter: values for counter, values in counters.items() if values.any()}
        return _Figures(outcome, counters, deliveries, end_phase, spans)

    def _by_phase(self, samples: Samples, figures: _Figures) -> None:
        grouping = Grouping.by(TallyTable.PHASE, samples.phase)
        self._add(grouping, np.ones(len(samples.phase), bool), figures, figures.spans)
        by_end = Grouping.by(TallyTable.PHASE, figures.end_phase)
        for counter, values in figures.deliveries.items():
            self._builder.counter(by_end, counter, values)
        last_us = int(samples.end.max() - self._timetable.origin) // 1000
        self._builder.peak(TallyTable.PHASE, int(samples.phase[-1]), Peak.LAST_RESPONSE_US, last_us)

    def _by_second(self, samples: Samples, request: Ints, latency: _Span, uncounted: int) -> None:
        builder, second = self._builder, self._second(samples.end)
        self.count_offered(samples.due[samples.index >= uncounted])
        grouping = Grouping.by(TallyTable.SECOND, second)
        builder.outcomes(grouping, samples.outcome)
        self._distribution(grouping, "latency", latency, latency.known)
        booked = self._is_stage[samples.phase] & (samples.outcome != _CELL[Outcome.CANCELLED])
        if (subset := _subset(booked)) is None:
            return
        grouping = Grouping.by(TallyTable.RESPONSE_TIMES, (second << keys.PAIR_SHIFT) + request)
        builder.outcomes(grouping.only(subset), samples.outcome[subset])
        builder.counter(grouping, Counter.BYTES_RECEIVED, samples.received * booked)
        timed = booked & (samples.sent > 0)
        us = microseconds(samples.end - samples.sent) * timed
        rounded = _Span(us, bucket_of(locust_rounded_ms(us)), timed)
        self._distribution(grouping, "service_time", rounded, timed)

    def _by_model(self, samples: Samples, model: Ints, figures: _Figures) -> None:
        named, latency = model < self._models, figures.spans["latency"]
        if self._judged_spans is not None:
            spans = {
                name: span for name, span in figures.spans.items() if name in self._judged_spans
            }
            self._by(
                TallyTable.JUDGED_MODEL, model, named, samples, figures, spans, self._is_judged
            )
        if self._models > _MOST_THREE_DIGIT_MODELS:
            latency = _Span(latency.us, bucket_of(two_digits(latency.us)), latency.known)
        self._by(TallyTable.MODEL, model, named, samples, figures, {"latency": latency})
        first = named & (samples.due < self._first_due[model])
        if first.any():
            first &= (samples.sent > 0) & (samples.outcome != _CELL[Outcome.CANCELLED])
            model, due = model[first], samples.due[first]
            np.minimum.at(self._first_due, model, due)
            when = microseconds(due - self._timetable.origin) << keys.MEASURE_SHIFT
            took = bucket_of(microseconds(samples.end[first] - due))
            self._builder.peak(
                TallyTable.FIRST_CALL, model, Peak.NEGATED_FIRST_CALL, -(when + took)
            )

    def _by(
        self,
        table: TallyTable,
        rows: Ints,
        has_row: Mask | None,
        samples: Samples,
        figures: _Figures,
        spans: dict[str, _Span],
        phases: Mask | None = None,
    ) -> None:
        """A table that spans the stages, or only some `phases`."""
        phases = self._is_stage if phases is None else phases
        due_within, ended_within = phases[samples.phase], phases[figures.end_phase]
        if has_row is not None:
            due_within, ended_within = due_within & has_row, ended_within & has_row
        grouping = Grouping.by(table, rows)
        self._add(grouping, due_within, figures, spans)
        for counter, values in figures.deliveries.items():
            self._builder.counter(grouping, counter, values * ended_within)

    def _add(
        self, grouping: Grouping, wanted: Mask, figures: _Figures, spans: dict[str, _Span]
    ) -> None:
        if (subset := _subset(wanted)) is None:
            return
        members = grouping.only(subset)
        self._builder.outcomes(members, figures.outcome[subset])
        for counter, values in figures.counters.items():
            self._builder.counter(members, counter, values[subset])
        for name, span in spans.items():
            self._distribution(grouping, name, span, wanted & span.known)

    def _distribution(self, grouping: Grouping, name: str, span: _Span, wanted: Mask) -> None:
        if (subset := _subset(wanted)) is not None:
            members = grouping.only(subset)
            self._builder.distribution(members, name, span.us[subset], span.buckets[subset])


def _subset(wanted: Mask) -> Subset | None:
    """None for nothing, and a slice, which copies nothing, for everything."""
    count = np.count_nonzero(wanted)
    return slice(None) if count == len(wanted) else wanted if count else None


class Sealer:
    """Merges a worker's reports, in order, and adds the tables that are copies of others."""

    def __init__(self, plan: Plan, share: Share) -> None:
        self._worker = share.worker
        self._first_stage = sum(phase.warmup for phase in plan.metadata.phases)
        self._was_held_up = False

    def seal(self, report: Snapshot) -> Snapshot:
        tally = merge(report.tally)
        parts = [tally, self._worker_row(tally)]
        rows = [row for _, row in tally.rows(TallyTable.PHASE)]
        is_held_up, is_lagging = (
            any(row.histogram(name).highest > _DISTURBING_DELAY_US for row in rows)
            for name in ("loop_delay", "lag")
        )
        # Replies that waited out a stall may be read just after the report that shows the stall.
        if is_held_up or is_lagging or self._was_held_up:
            parts.append(_copy(tally, TallyTable.PHASE, TallyTable.DISTURBED_PHASE))
            parts.append(_copy(tally, TallyTable.JUDGED_MODEL, TallyTable.DISTURBED_MODEL))
        self._was_held_up = is_held_up
        return replace(report, tally=merge(*parts))

    def _worker_row(self, tally: Tally) -> Tally:
        stages = tally.span(TallyTable.PHASE, self._first_stage, keys.PAIR_MASK + 1)
        row = keys.key(TallyTable.WORKER, self._worker)

        def moved(part: Sparse) -> Sparse:
            fields = part.keys & keys.FIELD_MASK
            measures = fields >> keys.MEASURE_SHIFT
            wanted = (measures == keys.MEASURES["latency"]) | (measures == keys.COUNTERS)
            return Sparse(fields + row, part.values).where(wanted)

        return Tally(moved(stages.sums), moved(stages.peaks))


def _copy(tally: Tally, source: TallyTable, copy: TallyTable) -> Tally:
    return tally.tables(source).rekeyed(lambda key: key + keys.key(copy) - keys.key(source))
