"""Folds batches of samples into the tables of a tally, as the table of metrics says."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from asyncbench.core import limits
from asyncbench.core.metrics import COUNTERS, TIMES
from asyncbench.core.metrics.base import OUTCOME_NUMBERS, CounterMetric, Samples
from asyncbench.core.metrics.counters import (
    ARRIVED_TOKENS,
    BYTES_RECEIVED,
    INPUT_TOKENS_PER_S,
    MISSES,
    TOKENS_PER_S,
)
from asyncbench.core.metrics.times import TOKEN_GAP
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.units import NEVER, SECOND
from asyncbench.metrics.builder import Grouping, Mask, Subset, TallyBuilder
from asyncbench.metrics.good import GoodLimits
from asyncbench.metrics.histogram import Int64s, bucket_of, locust_rounded_ms, two_digits
from asyncbench.metrics.keys import (
    SCENARIO_DURATION_AT_BEST,
    Peak,
    TallyTable,
    WorkerCounter,
    pair_row,
    scope_row,
)
from asyncbench.metrics.reuse.calls import pack_calls
from asyncbench.metrics.samples import SampleReader, microseconds
from asyncbench.metrics.tally import Tally, merge
from asyncbench.metrics.tokens.gaps import NO_GAPS, Gaps, PieceTimes
from asyncbench.metrics.tokens.rates import PhaseTimes, TokenCredit
from asyncbench.metrics.uncertainty import Stalls, UncertainSamples

_CANCELLED = OUTCOME_NUMBERS[Outcome.CANCELLED]
_DROPPED = OUTCOME_NUMBERS[Outcome.DROPPED]
_MOST_THREE_DIGIT_MODELS = 16


class _Times(NamedTuple):
    """One distribution's value for each sample. Only those that are `known` mean anything."""

    us: Int64s
    buckets: Int64s
    known: Mask


@dataclass(frozen=True)
class _SampleBatch:
    """Samples, with the values of each metric that any of them has."""

    samples: Samples
    end_phase: Int64s
    has_tokens: bool
    times: dict[str, _Times]
    counts: dict[CounterMetric, Int64s]  # these go to the phase in which the request was due
    rates: dict[CounterMetric, Int64s]  # these go to the phase in which it ended

    def at(self, places: Int64s) -> "_SampleBatch":
        """Some of the samples, with only the columns that a breakdown needs. They may repeat."""
        return _SampleBatch(
            {name: self.samples[name][places] for name in ("phase", "outcome")},
            self.end_phase[places],
            self.has_tokens,
            {name: _Times(*(each[places] for each in times)) for name, times in self.times.items()},
            {counter: amounts[places] for counter, amounts in self.counts.items()},
            {counter: amounts[places] for counter, amounts in self.rates.items()},
        )


class SampleAggregator:
    """Computes the metrics of one worker's samples, and adds them to a TallyBuilder."""

    def __init__(
        self, plan: Plan, phase_times: PhaseTimes, stalls: Stalls, builder: TallyBuilder
    ) -> None:
        metadata = plan.metadata
        self._metadata = metadata
        self._phase_times = phase_times
        self._builder = builder
        self._reader = SampleReader(plan)
        self._stalls, self._good = stalls, GoodLimits(metadata)
        self._uncertain = UncertainSamples(metadata, phase_times, stalls, builder)
        has_streams = any(kind.stream or kind.chat for kind in plan.requests)
        # `send` can report tokens, and a scenario can ask for a stream.
        self._may_have_tokens = has_streams or plan.target is None or metadata.has_scenario
        self._is_stage = metadata.phase_mask(lambda phase: not phase.warmup)
        self._is_judged = self._is_stage & metadata.phase_mask(lambda phase: phase.judge)
        self._no_model = len(metadata.models)
        self._model_calls: list[bytes] = []
        # A scenario may name more models, and after those comes the pooled one.
        self._first_due = np.full(self._no_model + limits.SCENARIO_MODELS + 2, NEVER)
        metrics = TIMES | COUNTERS
        self._carried = {
            table: {name for name in metrics if table in metrics[name].tables}
            for table in TallyTable
        }
        judged = {rule.metric for rule in metadata.slo.require}
        self._carried[TallyTable.SCOPE] = judged | COUNTERS.keys()

    def fold(
        self,
        packed: bytes,
        sample_size: int,
        first_uncounted: int,
        tags: list[tuple[int, int]],
        streams: list[PieceTimes],
    ) -> None:
        """Adds packed samples. Those before `first_uncounted` are already counted as offered.

        Each of `tags` is a sample's place in the batch, and the number of one of its tags.
        `streams` are the ok ones with several pieces of text.
        """
        samples, slo = self._reader.read(packed, sample_size), self._metadata.slo
        if slo.has_scopes:
            rows = (samples[name] for name in ("request", "model", "variant", "own_scope"))
            samples = {**samples, "scope": scope_row(slo.per, *rows)}
        gaps = Gaps.of(streams, samples["sent"], self._stalls.lost) if streams else NO_GAPS
        if slo.good:
            samples = {**samples, **gaps.longest(len(samples["end"]))}
        samples = self._good.mark(samples)
        batch = self._compute(samples)
        is_new = samples["index"] >= first_uncounted
        self.count_offered(samples["due"][is_new], samples["phase"][is_new])
        self._add_by_due(batch)
        second = self._second(samples["end"])
        everything = np.ones(len(second), bool)
        self._add(TallyTable.SECOND, Grouping.by(TallyTable.SECOND, second), everything, batch)
        self._add_response_times(samples, second)
        self._add_phases(batch, everything)
        if len(self._metadata.requests) > 1 or self._metadata.has_scenario:
            self._add_breakdown(TallyTable.REQUEST, samples["request"], everything, batch)
            pairs = pair_row(samples["request"], samples["phase"])
            self._builder.outcomes(Grouping.by(TallyTable.PHASE_REQUEST, pairs), samples["outcome"])
        if (variant := samples["variant"]).any():
            self._add_breakdown(TallyTable.VARIANT, variant, variant > 0, batch)
        if self._metadata.may_call_models:
            self._add_models(batch)
        if slo.has_scopes:
            self._add_breakdown(TallyTable.SCOPE, samples["scope"], everything, batch)
        if tags:
            places, numbers = np.array(tags).T
            self._add_breakdown(TallyTable.TAG, numbers, everything[places], batch.at(places))
        if streams:
            self._add_gaps(samples, gaps)
        if batch.has_tokens:
            self._add_finish_reasons(samples)
        self._uncertain.fold(samples, gaps)

    def fold_unsent(self, phase: int, dues: Int64s, picks: Int64s, counts: Int64s) -> Int64s:
        """Adds requests that were dropped in bulk, and returns each pick's request."""
        body, model = self._reader.split_picks(picks)
        request = self._reader.requests_of(body)
        second = self._second(dues)
        slo, unknown = self._metadata.slo, np.zeros_like(model)
        scope = scope_row(slo.per, request, model, unknown, unknown)
        add, dropped = self._builder.add, int(counts.sum())
        if self._metadata.has_scenario:
            add(TallyTable.PHASE, phase, WorkerCounter.SCENARIOS_FAILED, dropped)
            self._builder.zeros(TallyTable.PHASE, phase, SCENARIO_DURATION_AT_BEST, dropped)
        add(TallyTable.PHASE, phase, _DROPPED, dropped)
        add(TallyTable.SECOND, second, WorkerCounter.OFFERED, counts)
        add(TallyTable.SECOND, second, _DROPPED, counts)
        if len(self._metadata.requests) > 1 or self._metadata.has_scenario:
            add(TallyTable.PHASE_REQUEST, pair_row(request, phase), _DROPPED, counts)
        by_due = pair_row(second, phase)
        add(TallyTable.DUE, by_due, WorkerCounter.OFFERED, counts)
        add(TallyTable.DUE, by_due, _DROPPED, counts)
        if self._is_stage[phase]:
            named = model != self._no_model
            add(TallyTable.RESPONSE_TIMES, pair_row(second, request), _DROPPED, counts)
            add(TallyTable.REQUEST, request, _DROPPED, counts)
            add(TallyTable.MODEL, model[named], _DROPPED, counts[named])
            if slo.has_scopes and self._is_judged[phase]:
                add(TallyTable.SCOPE, scope, _DROPPED, counts)
        self._uncertain.fold_unsent(phase, scope, by_due, counts)
        return request

    def fold_tokens(self, ended: list[TokenCredit], running: Mapping[int, int]) -> None:
        """Adds the tokens of streams to the phases in which they arrived."""
        for at, count in running.items():
            self._builder.add(TallyTable.PHASE, at, ARRIVED_TOKENS.number, count)
        if not ended:
            return
        columns = [
            (at, output, prompt, rows.request, rows.model, rows.variant, rows.scope)
            for at, output, prompt, rows in ended
        ]
        phase, output, prompt, request, model, variant, scope = np.array(columns, np.int64).T
        in_stage, every = self._is_stage[phase], np.arange(len(ended))
        tables = [
            (TallyTable.PHASE, phase, every, True),
            (TallyTable.REQUEST, request, every, in_stage),
            (TallyTable.VARIANT, variant, every, in_stage & (variant > 0)),
            (TallyTable.MODEL, model, every, in_stage & (model != self._no_model)),
        ]
        if self._metadata.slo.has_scopes:
            tables.append((TallyTable.SCOPE, scope, every, self._is_judged[phase]))
        if tagged := [(at, tag) for at, each in enumerate(ended) for tag in each.rows.tags]:
            places, tags = np.array(tagged).T
            tables.append((TallyTable.TAG, tags, places, in_stage))
        for table, rows, places, covered in tables:
            grouping = Grouping.by(table, rows)
            for counter, tokens in ((TOKENS_PER_S, output), (INPUT_TOKENS_PER_S, prompt)):
                self._builder.counter(grouping, counter.number, (tokens * covered)[places])

    def take_model_calls(self) -> bytes:
        """The records of the calls to models that were folded since the last take."""
        packed, self._model_calls = self._model_calls, []
        return b"".join(packed)

    def count_offered(self, dues: Int64s, phases: Int64s) -> None:
        if len(dues):
            seconds, ones = self._second(dues), np.ones_like(dues)
            by_second = Grouping.by(TallyTable.SECOND, seconds)
            for grouping in (by_second, Grouping.by(TallyTable.DUE, pair_row(seconds, phases))):
                self._builder.counter(grouping, WorkerCounter.OFFERED, ones)

    def _second(self, instants: Int64s) -> Int64s:
        return (instants - self._phase_times.starts[0]) // SECOND

    def _compute(self, samples: Samples) -> _SampleBatch:
        end_phase = np.searchsorted(self._phase_times.starts, samples["end"], side="right") - 1
        ended_in_phase = samples["end"] < np.array(self._phase_times.ends)[end_phase]
        has_tokens = self._may_have_tokens or bool(samples["tokens"].any())
        batch = _SampleBatch(samples, end_phase, has_tokens, {}, {}, {})
        for name, time in TIMES.items():
            is_computed = has_tokens or not time.needs_tokens
            if is_computed and time.nanoseconds and (known := time.where(samples)).any():
                us = microseconds(time.nanoseconds(samples))
                batch.times[name] = _Times(us, bucket_of(us), known)
        for counter in COUNTERS.values():
            is_computed = has_tokens or not counter.needs_tokens
            if is_computed and (amounts := counter.amount(samples)).any():
                if counter.unit == "per_second":
                    batch.rates[counter] = amounts * ended_in_phase
                else:
                    batch.counts[counter] = amounts
        return batch

    def _add_phases(self, batch: _SampleBatch, everything: Mask) -> None:
        table, phase = TallyTable.PHASE, batch.samples["phase"]
        self._add(table, Grouping.by(table, phase), everything, batch)
        by_end = Grouping.by(table, batch.end_phase)
        for counter, amounts in batch.rates.items():
            self._builder.counter(by_end, counter.number, amounts)
        last_us = int(batch.samples["end"].max() - self._phase_times.starts[0]) // 1000
        self._builder.peak(table, int(phase[-1]), Peak.LAST_RESPONSE_US, last_us)

    def _add_by_due(self, batch: _SampleBatch) -> None:
        samples = batch.samples
        rows = pair_row(self._second(samples["due"]), samples["phase"])
        grouping = Grouping.by(TallyTable.DUE, rows)
        self._builder.outcomes(grouping, samples["outcome"])
        for counter in MISSES:
            if counter in batch.counts:
                self._builder.counter(grouping, counter.number, batch.counts[counter])

    def _add_gaps(self, samples: Samples, gaps: Gaps) -> None:
        us, phase = microseconds(gaps.nanoseconds), samples["phase"][gaps.places]
        times, everything = _Times(us, bucket_of(us), np.array(True)), np.ones(len(us), bool)
        self._add_times(Grouping.by(TallyTable.PHASE, phase), TOKEN_GAP.name, times, everything)
        if self._metadata.slo.has_scopes and TOKEN_GAP.name in self._carried[TallyTable.SCOPE]:
            scopes = Grouping.by(TallyTable.SCOPE, samples["scope"][gaps.places])
            self._add_times(scopes, TOKEN_GAP.name, times, self._is_judged[phase])

    def _add_finish_reasons(self, samples: Samples) -> None:
        if (given := samples["finish_reason"] > 0).any():
            rows = pair_row(samples["phase"], samples["finish_reason"])[given]
            grouping = Grouping.by(TallyTable.FINISH_REASON, rows)
            self._builder.outcomes(grouping, samples["outcome"][given])

    def _add_response_times(self, samples: Samples, second: Int64s) -> None:
        """Adds what Locust's files need: service times in its rounding, failures included."""
        counted = self._is_stage[samples["phase"]] & (samples["outcome"] != _CANCELLED)
        if (subset := _subset(counted)) is None:
            return
        grouping = Grouping.by(TallyTable.RESPONSE_TIMES, pair_row(second, samples["request"]))
        self._builder.outcomes(grouping.only(subset), samples["outcome"][subset])
        self._builder.counter(grouping, BYTES_RECEIVED.number, samples["received"] * counted)
        us = microseconds(samples["end"] - samples["sent"])
        rounded = _Times(us, bucket_of(locust_rounded_ms(us)), samples["was_sent"])
        self._add_times(grouping, "service_time", rounded, counted)

    def _add_models(self, batch: _SampleBatch) -> None:
        samples, models = batch.samples, len(self._metadata.models)
        model, due = samples["model"], samples["due"]
        named = model != self._no_model
        if models > _MOST_THREE_DIGIT_MODELS:
            coarse = {
                name: times._replace(buckets=bucket_of(two_digits(times.us)))
                for name, times in batch.times.items()
                if name in self._carried[TallyTable.MODEL]
            }
            batch = replace(batch, times=coarse)
        self._add_breakdown(TallyTable.MODEL, model, named, batch)
        self._model_calls.append(pack_calls(samples, named, self._phase_times.starts[0]))
        first = named & (due < self._first_due[model])
        if first.any():
            first &= samples["was_sent"] & (samples["outcome"] != _CANCELLED)
            model, due = model[first], due[first]
            np.minimum.at(self._first_due, model, due)
            due_us = microseconds(due - self._phase_times.starts[0])
            self._builder.first_calls(model, due_us, microseconds(samples["end"][first] - due))

    def _add_breakdown(
        self, table: TallyTable, rows: Int64s, has_row: Mask, batch: _SampleBatch
    ) -> None:
        """Adds to a table whose rows each cover all the stages, or all the judged ones."""
        is_covered = self._is_judged if table is TallyTable.SCOPE else self._is_stage
        grouping = Grouping.by(table, rows)
        self._add(table, grouping, has_row & is_covered[batch.samples["phase"]], batch)
        ended_within = has_row & is_covered[batch.end_phase]
        for counter, amounts in batch.rates.items():
            if counter.name in self._carried[table]:
                self._builder.counter(grouping, counter.number, amounts * ended_within)

    def _add(
        self, table: TallyTable, grouping: Grouping, wanted: Mask, batch: _SampleBatch
    ) -> None:
        """Adds the wanted samples' outcomes, and the counts and times that `table` carries."""
        if (subset := _subset(wanted)) is None:
            return
        members = grouping.only(subset)
        self._builder.outcomes(members, batch.samples["outcome"][subset])
        for counter, amounts in batch.counts.items():
            if counter.name in self._carried[table]:
                self._builder.counter(members, counter.number, amounts[subset])
        for name, times in batch.times.items():
            if name in self._carried[table]:
                self._add_times(grouping, name, times, wanted)

    def _add_times(self, grouping: Grouping, name: str, times: _Times, wanted: Mask) -> None:
        if (subset := _subset(wanted & times.known)) is not None:
            members = grouping.only(subset)
            self._builder.distribution(members, name, times.us[subset], times.buckets[subset])


def _subset(wanted: Mask) -> Subset | None:
    """An index for the wanted samples, or None for none. For all it is a slice, which is free."""
    count = np.count_nonzero(wanted)
    if count == len(wanted):
        return slice(None)
    return wanted if count else None


class TallyFinisher:
    """The last step of aggregation, off the sending loop. It takes a worker's tallies in order."""

    def __init__(self, plan: Plan, share: Share) -> None:
        self._worker = share.worker
        self._phases = plan.metadata.phases

    def finish(self, unmerged: Tally) -> Tally:
        """Merges a second's tally, and adds the worker's own row."""
        tally = merge(unmerged)
        first_stage = sum(phase.warmup for phase in self._phases)
        stages = tally.row_range(TallyTable.PHASE, first_stage, len(self._phases))
        return merge(tally, stages.as_one_row(TallyTable.WORKER, self._worker))
