"""Has the judge decide which seconds of a run were bad, by the requests that were due in each."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from asyncbench.core.errors import Note
from asyncbench.core.metrics.times import LATENCY, SERVICE_TIME
from asyncbench.core.slo import GOOD_RATE, Rule, SloRules
from asyncbench.metrics.keys import DUE_VERSIONS, TallyTable, WorkerCounter, split_pair
from asyncbench.metrics.tally import Tally, TallyRow
from asyncbench.results.verdict.evidence import Conditions, Evidence
from asyncbench.results.verdict.good import count_misses
from asyncbench.results.verdict.judge import UNANSWERED, judge

_STUCK_FACTOR = 10  # with no `slo.good`, a wait this many times the p90 is too long
_NO_ROW = TallyRow()
_HELD_UP = Note("generator_delay", "the generator was held up while all its users waited")
_UNENDED = Note(UNANSWERED, "some requests had not ended")


@dataclass(frozen=True, slots=True)
class JudgedSecond:
    """The requests that were due in one second, and whether too few of them were good."""

    t_s: int
    requests: int
    bad: int
    phases: tuple[int, ...] = ()  # whose part of it was bad, or may have been
    doubt: Note | None = None  # why it may not have been
    has_sure_miss: bool = False  # one request at least was bad through no fault of ours

    @property
    def may_be_bad(self) -> bool:
        return bool(self.phases)

    @property
    def is_bad(self) -> bool:
        return self.may_be_bad and not self.doubt


@dataclass(frozen=True, slots=True)
class _Wait:
    """A second in which every user of a closed loop waited, and no request ended."""

    phase: int
    is_in_vain: bool  # most of those requests turned out bad
    was_held_up: bool  # the generator was


class SecondJudge:
    """`conditions` are those of each stage, and `latency` is a row with the stages' latencies."""

    def __init__(
        self, slo: SloRules, conditions: Mapping[int, Conditions], latency: TallyRow
    ) -> None:
        self._conditions = conditions
        self._floor = Rule("slo.good_floor", GOOD_RATE, ">=", slo.good_floor)
        self._fair_wait_s = _longest_fair_wait_s(slo, latency)

    def seconds(self, tally: Tally, end_s: float) -> list[JudgedSecond]:
        """Each second of the stages that the tally knows of, up to `end_s`."""
        seconds = list(self._with_stuck_users(self._read(tally, end_s)))
        if len(seconds) > 1 and seconds[-1].t_s + 1 > end_s:
            seconds[-1] = self._as_a_part(*seconds[-2:])
        return seconds

    def _read(self, tally: Tally, end_s: float) -> Iterator[tuple[JudgedSecond, _Wait | None]]:
        versions = [dict(tally.rows(table)) for table in DUE_VERSIONS.values()]
        by_due = dict(tally.rows(TallyTable.DUE))
        # Some waits may have begun before the first second that was kept.
        waiting, waiting_in_vain = 0, -_new_bad_waits(by_due.values())
        for t_s, group in groupby(by_due.items(), lambda row: split_pair(row[0])[0]):
            if t_s >= end_s:
                return
            rows = dict(group)
            waiting_in_vain += _new_bad_waits(rows.values())
            waited, waiting = waiting, _sum(rows.values(), WorkerCounter.IN_FLIGHT)
            parts = {
                phase: self._evidence(phase, row, *(each.get(pair, _NO_ROW) for each in versions))
                for pair, row in rows.items()
                if (phase := split_pair(pair)[1]) in self._conditions
            }
            if not parts:
                continue
            wait, users = None, _sum(rows.values(), WorkerCounter.USERS)
            only_new_users_sent = _sum(rows.values(), WorkerCounter.OFFERED) <= max(
                0, users - waited
            )
            if 0 < users == waiting and waited and only_new_users_sent:
                lost_us = _sum(rows.values(), WorkerCounter.LOST_US)
                was_held_up = 2 * lost_us > _sum(rows.values(), WorkerCounter.USER_US)
                wait = _Wait(max(parts), 2 * waiting_in_vain > waited, was_held_up)
            yield self._second(t_s, parts), wait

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

    def _second(self, t_s: int, parts: dict[int, Evidence]) -> JudgedSecond:
        whole, *others = parts.values()
        if others:
            to_come = sum(each.to_come for each in parts.values())
            whole = replace(Evidence.joined(parts.values()), to_come=to_come)
        row, due = whole.row, whole.row.requests + whole.to_come
        if row.good == due and not len(whole.uncertain_at_worst.sums.keys):
            return JudgedSecond(t_s, due, 0)  # as most are, and the judge would agree
        has_sure_miss = row.errors - whole.excused("errors") + count_misses(whole).fewest > 0
        second = JudgedSecond(t_s, due, row.requests - row.good, has_sure_miss=has_sure_miss)
        judgement = judge(self._floor, whole)
        if judgement.status != "failed" and whole.to_come and not self._floor.holds(row.good / due):
            return replace(second, phases=tuple(parts), doubt=_UNENDED)
        if judgement.status == "passed":
            return second
        # A stage that shares the second with a bad one is not to blame for it.
        blamed = (at for at, part in parts.items() if not others or self._may_fail(part))
        return replace(second, phases=tuple(blamed), doubt=judgement.doubt)

    def _may_fail(self, part: Evidence) -> bool:
        return part.row.requests > 0 and judge(self._floor, part).status != "passed"

    def _with_stuck_users(
        self, seconds: Iterable[tuple[JudgedSecond, _Wait | None]]
    ) -> Iterator[JudgedSecond]:
        """The seconds, with those bad in which all users waited too long or in vain."""
        for _, group in groupby(seconds, lambda each: each[1] is None):
            alike = list(group)
            waited_s = sum(not wait.was_held_up for _, wait in alike if wait)
            for second, wait in alike:
                if wait and not second.is_bad and (wait.is_in_vain or waited_s > self._fair_wait_s):
                    doubt = _HELD_UP if wait.was_held_up else None
                    yield replace(second, phases=(wait.phase,), doubt=doubt)
                else:
                    yield second

    def _as_a_part(self, before: JudgedSecond, last: JudgedSecond) -> JudgedSecond:
        """The last part of a second, whose few requests cannot begin a breach that never ends."""
        requests, bad = before.requests + last.requests, before.bad + last.bad
        if last.bad and not before.may_be_bad and self._floor.holds(1 - bad / requests):
            return replace(last, phases=(), doubt=None)
        return last


def _sum(rows: Iterable[TallyRow], counter: WorkerCounter) -> int:
    return sum(row.count(counter) for row in rows)


def _new_bad_waits(rows: Collection[TallyRow]) -> int:
    return _sum(rows, WorkerCounter.BAD_WAITS_BEGUN) - _sum(rows, WorkerCounter.BAD_WAITS_ENDED)


def _longest_fair_wait_s(slo: SloRules, row: TallyRow) -> float:
    """How long all users may wait before they are stuck, whatever becomes of their requests."""
    if slo.good:
        to_end = (each for each in slo.good if each.metric in (LATENCY.name, SERVICE_TIME.name))
        return min((each.limit / 1000 for each in to_end), default=math.inf)
    latency = row.histogram(LATENCY.name)
    return _STUCK_FACTOR * latency.percentiles(90)[0] / 1e6 if latency.count else math.inf
