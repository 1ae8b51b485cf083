"""Has the `stop_if` rules judged as the run goes."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import (
    ARRIVED_TOKENS,
    INPUT_TOKENS_PER_S,
    THROUGHPUT,
    TOKENS_PER_S,
)
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import GOOD_RATE, GOODPUT, PER_SECOND, Rule
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.results.model import Cause
from asyncbench.results.verdict.bounds import RankedTimes
from asyncbench.results.verdict.breaches.recent import RecentSeconds
from asyncbench.results.verdict.evidence import Conditions, Evidence
from asyncbench.results.verdict.judge import TOO_FEW_SAMPLES, UNANSWERED, Judgement, judge

_FEWEST_SAMPLES = 20
# One stall stays in view for a window. A doubt that outlasts this many will not clear.
_WINDOWS_OF_DOUBT = 2
_HUNG_FACTOR = 4  # a request this many times older than the last replies has hung
_MOMENTS = ("mean", "stddev")  # one request with no answer leaves these without a worst value

# What a judgement rests on: the window, a wider one, or all there is, which is not enough.
_Basis = Literal["window", "wider", "too_few"]


class StopReason(NamedTuple):
    cause: Cause
    note: Note


def overdue(rule: Rule, waiting: Histogram) -> Histogram:
    """The requests in flight that are already past a rule's ceiling on the time to their end."""
    is_limit_on_time = rule.is_time and rule.is_ceiling and rule.statistic != "stddev"
    if is_limit_on_time and rule.metric in ("latency", "service_time"):
        return waiting.above(rule.limit * 1000)
    return NO_TIMES


def _with_arrived_tokens(evidence: Evidence) -> Evidence:
    """The evidence with the tokens that have arrived, in place of those of ended streams."""
    arrived = evidence.row.count(ARRIVED_TOKENS.number)
    return replace(evidence, row=evidence.row.with_count(TOKENS_PER_S.number, arrived))


class StopIfMonitor:
    """Checks the rules over a sliding window of seconds, or for counts, over the run so far.

    A rule stops the run when the judge fails its opposite.
    """

    def __init__(self, metadata: PlanMetadata, by_due: RecentSeconds) -> None:
        self._by_due = by_due
        self._doubts: dict[Rule, Note] = {}  # rules that may have been met
        self._unproven: dict[Rule, Note] = {}  # rules that are met, but on too few samples so far
        self._phases = metadata.phases
        self._rules = metadata.slo.stop_if
        self._window_s = math.ceil(metadata.slo.window_s)
        self._window: deque[Evidence] = deque()
        # The last seconds before the window. One in which nothing ended joins the one before.
        self._earlier: deque[Evidence] = deque(maxlen=_FEWEST_SAMPLES)
        # At the start of the window, and at the end of each of its seconds.
        self._waiting = deque([NO_TIMES], maxlen=self._window_s + 1)
        self._missing = deque([0], maxlen=self._window_s + 1)  # of those, past `slo.good`
        self._recent = self._so_far = Evidence()
        self._doubted_s: dict[Rule, int] = {}  # for how long a doubt has lasted without a break
        self._has_streams = metadata.streams
        self._streaming_s = 0  # since the first token of the stages, or the first after a pause
        self._prompted_s = 0  # likewise, since the first count of a prompt

    @property
    def doubts(self) -> list[Note]:
        """Why the run could not pass if it ended now."""
        return list((self._unproven | self._doubts).values())

    def check(
        self,
        second: int,
        ended: Mapping[int, Evidence],
        waiting: Mapping[int, Histogram],
        missing: int = 0,
    ) -> StopReason | None:
        """Adds what ended in a second, and checks. `waiting` are ages. Both are by phase."""
        stages = {at: each for at, each in ended.items() if not self._phases[at].warmup}
        if not self._rules or not (stages or self._window):
            return None
        self._so_far = Evidence.joined([self._so_far, *stages.values()])
        ages = [each for at, each in waiting.items() if not self._phases[at].warmup]
        self._slide(stages, NO_TIMES.plus(*ages))
        self._missing.append(missing)
        reasons = [reason for rule in self._rules if (reason := self._check(rule, second))]
        return min(reasons, key=lambda reason: reason.cause != "stop_if", default=None)

    def _slide(self, stages: Mapping[int, Evidence], waiting: Histogram) -> None:
        loaded = [
            replace(each, conditions=Conditions()) if self._phases[at].is_pause else each
            for at, each in stages.items()
        ]
        self._window.append(_with_arrived_tokens(Evidence.joined(loaded)))
        has_tokens = self._window[-1].row.count(TOKENS_PER_S.number) > 0
        has_prompts = self._window[-1].row.count(INPUT_TOKENS_PER_S.number) > 0
        if any(self._phases[at].is_pause for at in stages):
            self._streaming_s = self._prompted_s = 0
        else:
            self._streaming_s += bool(self._streaming_s or (self._has_streams and has_tokens))
            self._prompted_s += bool(self._prompted_s or has_prompts)
        self._waiting.append(waiting)
        self._recent = Evidence.joined([self._recent, self._window[-1]])
        if len(self._window) > self._window_s:
            oldest = self._window.popleft()
            self._recent = self._recent.without(oldest, self._window)
            if self._earlier and not oldest.row.requests:
                oldest = Evidence.joined([self._earlier.pop(), oldest])
            self._earlier.append(oldest)

    def _check(self, rule: Rule, second: int) -> StopReason | None:
        self._unproven.pop(rule, None)
        doubted_s = self._doubted_s.pop(rule, 0)
        judgement, basis = self._judge(rule.negated())
        doubt = judgement.doubt if judgement else None
        if not (judgement and judgement.looks_missed) or (doubt and doubt.code == TOO_FEW_SAMPLES):
            return None
        measured = f"it measured {judgement.shown}"
        if basis == "too_few":
            self._unproven[rule] = Note(
                TOO_FEW_SAMPLES,
                f"stop_if {rule.text} may have been met: {measured}, "
                f"but on fewer than {_FEWEST_SAMPLES} samples. Run for longer.",
            )
            return None
        stopped = Note(
            "stop_if",
            f"Stopped after {second + 1} s because {rule.text}: {measured}. "
            "Look at the last seconds of the timeline for the cause.",
        )
        if doubt is None:
            return StopReason("stop_if", stopped)
        message = (
            f"stop_if {rule.text} may have been met after {second + 1} s: {measured}, "
            f"but {doubt.message}. {judgement.advice}"
        )
        self._doubts.setdefault(rule, Note(doubt.code, message))
        if rule.is_about_generator:
            is_final = True
        elif doubt.code == UNANSWERED:
            is_final = rule.statistic not in _MOMENTS
        elif basis == "wider":
            is_final = False  # one stall can stay in view for many windows
        else:
            self._doubted_s[rule] = doubted_s + 1
            is_final = self._doubted_s[rule] > _WINDOWS_OF_DOUBT * self._window_s
        return StopReason("undecided", stopped) if is_final else None

    def _judge(self, rule: Rule) -> tuple[Judgement | None, _Basis]:
        """The judgement of a rule that a healthy run meets, or None if it is too early for one."""
        if rule.is_about_breach:
            return self._by_due.judge(rule, self._so_far.row), "window"
        if rule.is_total:
            return judge(rule, self._so_far), "window"
        recent, is_full = self._recent, len(self._window) == self._window_s
        # The first responses take time to come, so a healthy target's first seconds read low.
        is_rate_known = recent.conditions.duration_s and (is_full or rule.is_ceiling)
        if rule.metric in PER_SECOND and not is_rate_known:
            return None, "window"
        if rule.metric == TOKENS_PER_S.name and self._streaming_s > self._window_s:
            return judge(rule, recent), "window"  # a few long streams give many tokens
        if rule.metric in PER_SECOND and self._is_hung():
            return judge(rule, recent), "window"
        is_counting_prompts = 0 < self._prompted_s <= self._window_s and not rule.is_ceiling
        if rule.metric == INPUT_TOKENS_PER_S.name and is_counting_prompts:
            return None, "window"  # a prompt's count comes only with the end of its reply
        if rule.metric == GOOD_RATE and (judgement := self._failed_in_flight(rule)):
            return judgement, "window"
        late = overdue(rule, self._waiting[-1])
        if is_full and late.count and not recent.row.requests:
            return self._judge_hung(rule, late), "window"
        # Those that were overdue when the window began belong to an earlier one.
        late = late.lowest_of(late.count - overdue(rule, self._waiting[0]).count)
        return self._judge_enough_samples(rule, late)

    def _failed_in_flight(self, rule: Rule) -> Judgement | None:
        """Fails a floor on `good_rate` that is missed even if all else in flight turns out good."""
        missing, in_flight = self._missing[-1], self._waiting[-1].count
        if self._recent.row.requests:
            # What was in flight when the window began belongs to an earlier one.
            missing, in_flight = missing - self._missing[0], in_flight - self._waiting[0].count
        if missing <= 0 or rule.is_ceiling:
            return None
        evidence = replace(self._recent, missing=missing, to_come=max(0, in_flight - missing))
        judgement = judge(rule, evidence)
        is_enough = judgement.bounds.samples >= _FEWEST_SAMPLES or self._is_hung()
        return judgement if is_enough and judgement.status == "failed" else None

    def _is_hung(self) -> bool:
        """Whether nothing ended in the window, though the replies before it were far quicker."""
        if self._recent.row.requests or not self._earlier:
            return False
        usual_us = self._earlier[-1].row.histogram("latency").highest
        return 0 < _HUNG_FACTOR * usual_us < self._waiting[-1].highest

    def _judge_hung(self, rule: Rule, late: Histogram) -> Judgement | None:
        """Judges a window in which nothing ended. A few users who all hang give few samples."""
        if rule.holds(RankedTimes(self._waiting[-1]).figure_ms(rule)):
            return None  # the others in flight are young, or still in our own queue
        longest = replace(rule, percentile=100) if rule.percentile is not None else rule
        return judge(longest, replace(self._recent, waiting=late))

    def _judge_enough_samples(self, rule: Rule, late: Histogram) -> tuple[Judgement, _Basis]:
        """Judges the window, with as many earlier seconds as it takes to hold enough samples."""
        evidence, earlier = self._recent, list(self._earlier)
        while True:
            judgement = judge(rule, replace(evidence, waiting=late))
            if rule.statistic in _MOMENTS and late.count and judgement.status != "failed":
                judgement = judge(rule, evidence)  # those in flight will count when they end
            samples = judgement.bounds.samples
            if rule.metric in (THROUGHPUT.name, GOODPUT):  # later replies add nothing to these
                samples = min(samples, evidence.row.count(THROUGHPUT.number) + evidence.row.errors)
            if samples >= _FEWEST_SAMPLES:
                return judgement, "window" if evidence is self._recent else "wider"
            if not earlier:
                return judgement, "too_few"
            evidence = Evidence.joined([evidence, earlier.pop()])
