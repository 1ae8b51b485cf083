"""Counts the samples whose true values are uncertain: as recorded, at best and at worst.

They are those that the generator delayed, those with no answer, and failures that the generator
may have caused. The judge puts each version in the place of the recorded one.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from asyncbench.core.metrics import TIMES
from asyncbench.core.metrics.base import OUTCOME_NUMBERS, Samples, TimeMetric
from asyncbench.core.metrics.counters import (
    MISSES,
    ONLY_REASONING,
    RETRIES,
    SLOW,
    THROUGHPUT,
)
from asyncbench.core.metrics.times import FIRST_ANSWER, TOKEN_GAP
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.metrics.builder import Grouping, Mask, TallyBuilder
from asyncbench.metrics.good import GoodLimits
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.keys import DUE_VERSIONS, Peak, TallyTable, Version, WorkerCounter, pair_row
from asyncbench.metrics.samples import microseconds
from asyncbench.metrics.tally import Tally
from asyncbench.metrics.tokens.gaps import Gaps
from asyncbench.metrics.tokens.rates import PhaseTimes

# A hook that holds the loop for longer is no noise, since it does so again in every run.
SLOW_HOOK_US = 200

_TIMEOUT, _CANCELLED, _DROPPED = (
    OUTCOME_NUMBERS[each] for each in (Outcome.TIMEOUT, Outcome.CANCELLED, Outcome.DROPPED)
)
_STREAM_INSTANTS = ("first_chunk", "first_token", "first_answer", "last_token")
_NEGLIGIBLE_SHARE_OF_LIMIT = 0.05
_NEGLIGIBLE_WITHOUT_RULES_MS = 20  # only `compare` may ask, and it takes that for noise
_SHARE_THAT_EXPLAINS_A_TIMEOUT = 0.1
_NOTABLE_BACKLOG_US = 20_000


class Stalls(Protocol):
    """What a worker knows of its own stalls. `engine/stalls.py` describes each method."""

    def lost(self, since: Int64s, until: Int64s) -> Int64s | int: ...

    def in_hooks(self, since: Int64s, until: Int64s) -> Int64s | int: ...

    def backlog_delay(self, sent: Int64s) -> Int64s | int: ...


class UncertainSamples:
    """Adds one worker's uncertain samples to the tables of bounds."""

    def __init__(
        self, metadata: PlanMetadata, phase_times: PhaseTimes, stalls: Stalls, builder: TallyBuilder
    ) -> None:
        self._phase_times, self._stalls, self._builder = phase_times, stalls, builder
        self._has_scopes, self._is_closed = metadata.slo.has_scopes, not metadata.phases[-1].is_open
        self._is_judged = metadata.phase_mask(lambda phase: phase.is_judged)
        self._in_rules = {rule.metric for rule in metadata.slo.require}
        self._good, self._has_limits = GoodLimits(metadata), bool(metadata.slo.good)
        rules = (*metadata.slo.require, *metadata.slo.stop_if, *metadata.slo.good)
        by_rule_ms = [min(1, _NEGLIGIBLE_SHARE_OF_LIMIT * r.limit) for r in rules if r.is_time]
        self._negligible_ns = min(by_rule_ms, default=_NEGLIGIBLE_WITHOUT_RULES_MS) * MILLISECOND

    def fold(self, samples: Samples, gaps: Gaps) -> None:
        outcome = samples["outcome"]
        sent = np.where(samples["was_sent"], samples["sent"], samples["end"])
        left = sent - samples["waited"]  # when it stopped waiting for us
        backlog = self._stalls.backlog_delay(sent)
        early = left - samples["due"] + backlog
        own = early + self._stalls.lost(left, samples["end"])
        unanswered = (outcome == _TIMEOUT) | (outcome == _CANCELLED)
        if self._is_closed:
            self._add_bad_waits(samples, own)
        wanted = (own > self._negligible_ns) | unanswered | (samples["excused"] > 0)
        wanted |= self._stalls.in_hooks(samples["due"], samples["end"]) > 0
        if samples["first_token"].any():
            wanted |= ONLY_REASONING.amount(samples) > 0
        if len(gaps.places):
            wanted[self._add_gaps(samples, gaps)] = True
        if not wanted.any():
            return
        ages = samples["end"] - samples["due"]
        explained = (outcome == _TIMEOUT) & (own > _SHARE_THAT_EXPLAINS_A_TIMEOUT * ages)
        columns = {
            **samples,
            "left": left,
            "early": early,
            "unanswered": unanswered,
            "excused": (samples["excused"] > 0) | explained,
            "in_backlog": np.broadcast_to(backlog > 0, len(sent)),
        }
        self._add({name: each[wanted] if each.ndim else each for name, each in columns.items()})

    def fold_unsent(self, phase: int, scopes: Int64s, by_due: Int64s, counts: Int64s) -> None:
        """Adds requests that the generator dropped in bulk. `by_due` are their rows in DUE."""
        add = self._builder.add
        add(TallyTable.DUE_RECORDED, by_due, _DROPPED, counts)
        add(TallyTable.PHASE_BOUNDS, pair_row(phase, Version.RECORDED), _DROPPED, int(counts.sum()))
        if self._has_scopes and self._is_judged[phase]:
            add(TallyTable.SCOPE_BOUNDS, pair_row(scopes, Version.RECORDED), _DROPPED, counts)

    def _add(self, recorded: Samples) -> None:
        best = self._at_best(recorded)
        has_streams = any(recorded[name].any() for name in ("is_stream", "tokens", "first_token"))
        times = {
            name: self._versions(time, recorded, best)
            for name, time in TIMES.items()
            if time.nanoseconds and time.until and (has_streams or not time.needs_tokens)
        }
        if (is_hung := recorded["unanswered"] & recorded["is_stream"]).any():
            times[TOKEN_GAP.name] = self._open_gaps(recorded, is_hung)
        marked = self._marked(recorded, best) if self._has_limits else {}
        self._add_by_due(recorded, marked)
        phase_end = np.array(self._phase_times.ends)[recorded["phase"]]
        read_too_late = recorded["ok"] & (best["end"] < phase_end) & (phase_end <= recorded["end"])
        for table, rows, covered in self._tables(recorded, np.arange(len(phase_end))):
            groupings = {each: Grouping.by(table, pair_row(rows, each)) for each in Version}
            if (excused := recorded["excused"] & covered).any():
                failures = groupings[Version.RECORDED].only(excused)
                self._builder.outcomes(failures, recorded["outcome"][excused])
            for counter in (SLOW, RETRIES):
                for version, samples in ((Version.RECORDED, recorded), (Version.BEST, best)):
                    amounts = counter.amount(samples) * covered
                    self._builder.counter(groupings[version], counter.number, amounts)
            for version, samples in marked.items():
                for counter in MISSES:
                    amounts = counter.amount(samples) * covered
                    self._builder.counter(groupings[version], counter.number, amounts)
            in_time_at_best = (read_too_late & covered).astype(np.int64)
            self._builder.counter(groupings[Version.BEST], THROUGHPUT.number, in_time_at_best)
            for name, versions in times.items():
                self._add_times(table, groupings, name, versions, covered)

    def _add_bad_waits(self, samples: Samples, own: Int64s) -> None:
        """Adds the whole seconds that users spent on requests which the target made bad."""
        due, end = samples["due"], samples["end"]
        if not (is_long := end - due >= SECOND).any():
            return
        is_bad = samples["missed"] & ~samples["untimed"]
        is_bad = is_bad | (~samples["ok"] & (samples["outcome"] != _CANCELLED))
        is_ours = (samples["excused"] > 0) | (own > _SHARE_THAT_EXPLAINS_A_TIMEOUT * (end - due))
        if (chosen := is_long & is_bad & ~is_ours).any():
            first, last = (
                (each[chosen] - self._phase_times.starts[0]) // SECOND for each in (due, end)
            )
            edges = {WorkerCounter.BAD_WAITS_BEGUN: first + 1, WorkerCounter.BAD_WAITS_ENDED: last}
            for counter, seconds in edges.items():
                grouping = Grouping.by(TallyTable.DUE, pair_row(seconds, samples["phase"][chosen]))
                self._builder.counter(grouping, counter, np.ones_like(seconds))

    def _add_by_due(self, recorded: Samples, marked: dict[Version, Samples]) -> None:
        """Adds what decides whether the requests due in a second were good."""
        seconds = (recorded["due"] - self._phase_times.starts[0]) // SECOND
        rows = pair_row(seconds, recorded["phase"])
        if (excused := recorded["excused"]).any():
            failures = Grouping.by(TallyTable.DUE_RECORDED, rows[excused])
            self._builder.outcomes(failures, recorded["outcome"][excused])
        for version, samples in marked.items():
            grouping = Grouping.by(DUE_VERSIONS[version], rows)
            for counter in MISSES:
                self._builder.counter(grouping, counter.number, counter.amount(samples))

    def _tables(self, samples: Samples, places: Int64s) -> list[tuple[TallyTable, Int64s, Mask]]:
        """Each table of bounds, with the row of the sample at each place, and which have one."""
        phase = samples["phase"][places]
        tables = [(TallyTable.PHASE_BOUNDS, phase, np.ones(len(places), bool))]
        if self._has_scopes:
            scope = samples["scope"][places]
            tables.append((TallyTable.SCOPE_BOUNDS, scope, self._is_judged[phase]))
        return tables

    def _add_times(
        self,
        table: TallyTable,
        groupings: dict[Version, Grouping],
        name: str,
        versions: list[tuple[Int64s, Mask]],
        covered: Mask,
    ) -> None:
        if table is TallyTable.PHASE_BOUNDS or name in self._in_rules:
            for version, (us, known) in zip(Version, versions, strict=True):
                if (chosen := known & covered).any():
                    self._builder.distribution(groupings[version].only(chosen), name, us[chosen])

    def _add_gaps(self, samples: Samples, gaps: Gaps) -> Int64s:
        """Adds the gaps that a stall touched, and returns the places of their streams."""
        touched = gaps.at_worst - gaps.at_best > self._negligible_ns
        if len(places := gaps.places[touched]):
            columns = (gaps.nanoseconds, gaps.at_best, gaps.at_worst)
            versions = [(microseconds(each[touched]), np.array(True)) for each in columns]
            for table, rows, covered in self._tables(samples, places):
                groupings = {each: Grouping.by(table, pair_row(rows, each)) for each in Version}
                self._add_times(table, groupings, TOKEN_GAP.name, versions, covered)
        return places

    def _open_gaps(self, samples: Samples, is_hung: Mask) -> list[tuple[Int64s, Mask]]:
        """The gap that each unanswered stream was in. It has a best value, and no other."""
        since = np.where(samples["last_token"] > 0, samples["last_token"], samples["end"])
        us = microseconds(samples["end"] - since - self._stalls.lost(since, samples["end"]))
        return [(us, np.array(False)), (us, is_hung), (us, np.array(False))]

    def _marked(self, recorded: Samples, best: Samples) -> dict[Version, Samples]:
        """The columns of `slo.good` in each Version."""
        at_best = self._good.mark({**best, "longest_gap": recorded["longest_gap_at_best"]})
        sooner = self._with_first_token_sooner(recorded)
        at_worst = self._good.mark({**sooner, "longest_gap": recorded["longest_gap_at_worst"]})
        was_missed = recorded["missed"]
        return {
            Version.RECORDED: recorded,
            Version.BEST: {**at_best, "missed": at_best["missed"] & was_missed},
            Version.WORST: {**at_worst, "missed": at_worst["missed"] | was_missed},
        }

    def _with_first_token_sooner(self, samples: Samples) -> Samples:
        """A first token that was read late shortens the time after it."""
        first = samples["first_token"]
        return {**samples, "first_token": first - self._stalls.lost(samples["left"], first)}

    def _at_best(self, samples: Samples) -> Samples:
        """The samples without our delays, and as if each unanswered one was answered just then."""
        due, end, left = samples["due"], samples["end"], samples["left"]
        unanswered = samples["unanswered"]
        # A burst that made a request fail at first also made it wait for its retries.
        was_retried = samples["in_backlog"] & (samples["retries"] > 0)
        early = np.where(was_retried, end - due, samples["early"])
        best = {**samples, "retries": samples["retries"] * ~was_retried}
        for name in ("first_byte", "end", *_STREAM_INSTANTS):
            is_awaited = (
                unanswered & samples["is_stream"] if name in _STREAM_INSTANTS else unanswered
            )
            instant = np.where(is_awaited & (samples[name] == 0), end, samples[name])
            if instant.any():
                moved = np.maximum(due, instant - early - self._stalls.lost(left, instant))
                best[name] = np.where(instant > 0, moved, 0)
        best["last_token"] = np.where(unanswered, best["first_token"], best["last_token"])
        best["sent"] = due + samples["waited"]
        best["outcome"] = np.where(samples["excused"], 0, samples["outcome"])
        return best

    def _versions(
        self, time: TimeMetric, recorded: Samples, best: Samples
    ) -> list[tuple[Int64s, Mask]]:
        """One time of each sample in each Version, and which samples have it.

        A sample that has a best value and no worst may have taken any time at all.
        """
        assert time.nanoseconds and time.until
        us, known = microseconds(time.nanoseconds(recorded)), time.where(recorded)
        awaited = recorded["unanswered"] & ~known
        if time.needs_tokens:
            awaited &= recorded["is_stream"]
        if time is FIRST_ANSWER:  # an answer that never began would have come after the end
            awaited |= ONLY_REASONING.amount(recorded) > 0
            best = {**best, time.until: np.where(best[time.until], best[time.until], best["end"])}
        is_timed = awaited & (recorded[time.until] > 0) & (time.until != "end")
        best_us = microseconds(time.nanoseconds(best))
        worst_us = us
        if time.needs_tokens:
            sooner = time.nanoseconds(self._with_first_token_sooner(recorded))
            worst_us = np.maximum(us, microseconds(sooner))
        return [
            (us, known),
            (np.where(known, np.minimum(us, best_us), best_us), known | awaited),
            (worst_us, known | is_timed),
        ]


def exposure(tallies: Sequence[Tally], backlogs_us: Sequence[int]) -> Tally:
    """Counts one second's requests that may have met the burst of a worker other than their own."""
    builder = TallyBuilder()
    worst_us, next_worst_us = sorted([0, 0, *backlogs_us], reverse=True)[:2]
    for tally, own_us in zip(tallies, backlogs_us, strict=True):
        others_us = next_worst_us if own_us == worst_us else worst_us
        if others_us <= _NOTABLE_BACKLOG_US:
            continue
        for table in (TallyTable.PHASE, TallyTable.DUE):
            for at, row in tally.rows(table):
                # A burst takes the places of no more requests than it holds.
                in_burst = math.ceil(row.requests * len(tallies) * others_us / 1e6)
                builder.add(table, at, WorkerCounter.EXPOSED, row.requests)
                builder.add(table, at, WorkerCounter.EXPOSED_ERRORS, min(row.errors, in_burst))
                builder.peak(table, at, Peak.EXPOSED_US, others_us)
    return builder.take()
