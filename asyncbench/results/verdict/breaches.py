"""Finds the stretches of a run in which too few requests were good, from the judge's seconds."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

from asyncbench.core.errors import Note
from asyncbench.core.metrics.times import LATENCY, SERVICE_TIME
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import GOOD_RATE, Rule
from asyncbench.metrics.keys import DUE_VERSIONS, TallyTable, WorkerCounter, pair_row, split_pair
from asyncbench.metrics.tally import Tally, TallyRow, merge
from asyncbench.results.model import Breach
from asyncbench.results.verdict.bounds import Bounds
from asyncbench.results.verdict.evidence import Conditions, Evidence
from asyncbench.results.verdict.good import count_misses
from asyncbench.results.verdict.judge import Judgement, judge, judge_breach

HUNG_FACTOR = 4  # a request this many times older than the usual reply has hung
_NO_ROW = TallyRow()
_HELD_UP = Note("generator_delay", "the generator was held up while all its users waited")


@dataclass(frozen=True, slots=True)
class _Second:
    """The requests that were due in one second, and whether too few of them were good."""

    t_s: int
    requests: int
    bad: int
    phases: tuple[int, ...] = ()  # whose part of it was bad, or may have been
    doubt: Note | None = None  # why it may not have been
    has_sure_miss: bool = False  # one request at least was bad through no fault of ours
    is_waiting: bool = False  # nothing was due, since every user had a request in flight

    @property
    def may_be_bad(self) -> bool:
        return bool(self.phases)

    @property
    def is_bad(self) -> bool:
        return self.may_be_bad and not self.doubt


class BreachFinder:
    """The breaches in a tally's tables by due time, up to `end_s`.

    `conditions` are by phase, and `usual_s` is the median latency, or 0 if there is none.
    """

    def __init__(
        self,
        metadata: PlanMetadata,
        tally: Tally,
        conditions: Mapping[int, Conditions],
        usual_s: float,
        end_s: float,
    ) -> None:
        self._phases, self._slo = metadata.phases, metadata.slo
        self._conditions, self._end_s = conditions, end_s
        self._floor = Rule("slo.good_floor", GOOD_RATE, ">=", metadata.slo.good_floor)
        seconds = self._with_stuck_users(self._read(tally), self._longest_fair_wait_s(usual_s))
        self._seconds = {second.t_s: second for second in seconds}

    def breaches(self) -> list[Breach]:
        return [self._describe(bad) for bad in self._stretches(attrgetter("is_bad"))]

    def judge(self, rule: Rule, phases: Collection[int], *, is_over: bool) -> Judgement:
        """Judges the longest breach that has a bad second in any of these phases.

        Unless the run `is_over` as planned, one that has not ended may be as short as it is now.
        """
        if not phases:  # one of many thousand models, say
            return judge_breach(rule, Bounds(0, 0, 0, 0), None)

        def touching(is_bad: Callable[[_Second], bool]) -> list[list[_Second]]:
            found = self._stretches(is_bad)
            return [bad for bad in found if any(at in phases for s in bad for at in s.phases)]

        sure, possible = touching(attrgetter("is_bad")), touching(attrgetter("may_be_bad"))
        best = max(map(self._length_s if is_over else _length_so_far_s, sure), default=0)
        longest = max(possible, key=self._length_s, default=[])
        worst = self._length_s(longest) if longest else 0
        requests = sum(second.requests for second in self._seconds.values())
        doubt = next((second.doubt for second in longest if second.doubt), None)
        return judge_breach(rule, Bounds(best, best, worst, requests), doubt)

    def _read(self, tally: Tally) -> Iterator[_Second]:
        versions = [dict(tally.rows(table)) for table in DUE_VERSIONS.values()]
        by_second = groupby(tally.rows(TallyTable.DUE), lambda each: split_pair(each[0])[0])
        for t_s, rows in by_second:
            parts = {
                phase: self._evidence(phase, row, *(each.get(pair, _NO_ROW) for each in versions))
                for pair, row in rows
                if (phase := split_pair(pair)[1]) in self._conditions
            }
            if parts and t_s < self._end_s:
                yield self._second(t_s, parts)

    def _evidence(
        self, phase: int, row: TallyRow, recorded: TallyRow, best: TallyRow, worst: TallyRow
    ) -> Evidence:
        conditions = replace(
            self._conditions[phase],
            exposed=row.count(WorkerCounter.EXPOSED),
            exposed_errors=row.count(WorkerCounter.EXPOSED_ERRORS),
        )
        to_come = max(0, row.count(WorkerCounter.OFFERED) - row.requests)
        return Evidence(row, recorded, best, worst, conditions, to_come=to_come)

    def _second(self, t_s: int, parts: dict[int, Evidence]) -> _Second:
        whole, *others = parts.values()
        if others:
            to_come = sum(each.to_come for each in parts.values())
            whole = replace(Evidence.joined(parts.values()), to_come=to_come)
        row = whole.row
        if not (row.requests or whole.to_come):
            return _empty_second(t_s, max(parts), row)
        if row.good == row.requests and not len(whole.uncertain_at_worst.sums.keys):
            return _Second(t_s, row.requests, 0)  # as most are, and the judge would agree
        has_sure_miss = row.errors - whole.excused("errors") + count_misses(whole).fewest > 0
        second = _Second(t_s, row.requests, row.requests - row.good, has_sure_miss=has_sure_miss)
        if (judgement := judge(self._floor, whole)).status == "passed":
            return second
        # A stage that shares the second with a bad one is not to blame for it.
        blamed = (at for at, part in parts.items() if not others or self._may_fail(part))
        return replace(second, phases=tuple(blamed), doubt=judgement.doubt)

    def _may_fail(self, part: Evidence) -> bool:
        return part.row.requests > 0 and judge(self._floor, part).status != "passed"

    def _longest_fair_wait_s(self, usual_s: float) -> float:
        """How long all users may wait, with no sign of a bad request, before they are stuck."""
        if not self._slo.good:
            return HUNG_FACTOR * usual_s or math.inf
        to_end = (
            each for each in self._slo.good if each.metric in (LATENCY.name, SERVICE_TIME.name)
        )
        return min((each.limit / 1000 for each in to_end), default=math.inf)

    @staticmethod
    def _with_stuck_users(seconds: Iterable[_Second], fair_wait_s: float) -> Iterator[_Second]:
        """The seconds, of which those spent waiting stay bad only if the wait was too long."""
        had_miss = False
        for is_waiting, group in groupby(seconds, attrgetter("is_waiting")):
            alike = list(group)
            if not is_waiting:
                had_miss = alike[-1].has_sure_miss  # what the last user waits for was due then
            elif not had_miss and sum(each.is_bad for each in alike) <= fair_wait_s:
                alike = [replace(each, phases=(), doubt=None) for each in alike]
            yield from alike

    def _stretches(self, is_bad: Callable[[_Second], bool]) -> list[list[_Second]]:
        """The bad seconds of each breach."""
        stretches: list[list[_Second]] = []
        for second in filter(is_bad, self._seconds.values()):
            if stretches and not self._has_settled(stretches[-1], second.t_s):
                stretches[-1].append(second)
            else:
                stretches.append([second])
        return stretches

    def _has_settled(self, bad: list[_Second], by_s: float) -> bool:
        return by_s - (bad[-1].t_s + 1) >= self._slo.settle_s

    def _length_s(self, bad: list[_Second]) -> float:
        return _length_so_far_s(bad) if self._has_settled(bad, self._end_s) else math.inf

    def _describe(self, bad: list[_Second]) -> Breach:
        start_s, end_s = bad[0].t_s, bad[-1].t_s + 1
        within = list(filter(None, map(self._seconds.get, range(start_s, end_s))))
        # Trouble seldom begins or ends on a whole second.
        beside = filter(None, map(self._seconds.get, (start_s - 1, end_s)))
        at_edges = sum(each.bad for each in beside if each.has_sure_miss and not each.doubt)
        return Breach(
            start_s=start_s,
            end_s=end_s if self._has_settled(bad, self._end_s) else None,
            stage=self._phases[bad[0].phases[0]].name,
            requests=sum(each.requests for each in within) + at_edges,
            bad=sum(each.bad for each in within) + at_edges,
        )


class RecentSeconds:
    """As many of a run's last seconds as a `stop_if` rule on `breach` needs."""

    def __init__(self, metadata: PlanMetadata, timeout_s: float) -> None:
        self._metadata = metadata
        self._limits_s = [rule.limit for rule in metadata.slo.stop_if if rule.is_about_breach]
        # A second's last request may end a whole timeout after it.
        self._kept_s = math.ceil(max(self._limits_s, default=0) + metadata.slo.settle_s + timeout_s)
        self._tally, self._end_s = Tally(), 0
        self._conditions: dict[int, Conditions] = {}

    def add(self, second: int, tally: Tally, ended: Mapping[int, Evidence]) -> None:
        """Adds a second's tally, whose evidence by phase is `ended`."""
        if not self._limits_s:
            return
        for phase, latest in ended.items():
            if not self._metadata.phases[phase].warmup:
                so_far = self._conditions.get(phase, Conditions())
                self._conditions[phase] = Conditions.joined([so_far, latest.conditions])
        self._end_s = second + 1
        rows = pair_row(max(0, second - self._kept_s - 2), 0), pair_row(second + 2, 0)
        tables = (TallyTable.DUE, *DUE_VERSIONS.values())
        self._tally = merge(
            *(each.row_range(table, *rows) for table in tables for each in (self._tally, tally))
        )

    def judge(self, rule: Rule, so_far: TallyRow) -> Judgement:
        usual_s = usual_latency_s(so_far)
        finder = BreachFinder(self._metadata, self._tally, self._conditions, usual_s, self._end_s)
        return finder.judge(rule, self._conditions, is_over=False)


def _empty_second(t_s: int, phase: int, row: TallyRow) -> _Second:
    if not 0 < row.count(WorkerCounter.USERS) == row.count(WorkerCounter.IN_FLIGHT):
        return _Second(t_s, 0, 0)
    was_held_up = 2 * row.count(WorkerCounter.LOST_US) > row.count(WorkerCounter.USER_US)
    return _Second(t_s, 0, 0, (phase,), _HELD_UP if was_held_up else None, is_waiting=True)


def _length_so_far_s(bad: list[_Second]) -> float:
    return bad[-1].t_s + 1 - bad[0].t_s


def usual_latency_s(row: TallyRow) -> float:
    latency = row.histogram(LATENCY.name)
    return latency.percentiles(50)[0] / 1e6 if latency.count else 0.0
