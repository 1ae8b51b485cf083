"""Has the `stop_if` rules judged as the run goes."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import ARRIVED_TOKENS, TOKENS_PER_S
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import PER_SECOND, Rule
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.results.model import Cause
from asyncbench.results.verdict.bounds import RankedTimes
from asyncbench.results.verdict.evidence import Conditions, Evidence
from asyncbench.results.verdict.judge import TOO_FEW_SAMPLES, UNANSWERED, Judgement, judge

_FEWEST_SAMPLES = 20
# One stall stays in view for a window. A doubt that outlasts this many will not clear.
_WINDOWS_OF_DOUBT = 2


class StopReason(NamedTuple):
    cause: Cause
    note: Note


def overdue(rule: Rule, waiting: Histogram) -> Histogram:
    """The requests in flight that are already past a rule's ceiling on the time to their end."""
    if rule.is_time and rule.is_ceiling and rule.metric in ("latency", "service_time"):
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

    def __init__(self, metadata: PlanMetadata) -> None:
        self.doubts: dict[Rule, Note] = {}  # rules that were met, perhaps only through our fault
        self._phases = metadata.phases
        self._rules = metadata.slo.stop_if
        self._window_s = math.ceil(metadata.slo.window_s)
        self._window: deque[Evidence] = deque()
        # At the start of the window, and at the end of each of its seconds.
        self._waiting = deque([NO_TIMES], maxlen=self._window_s + 1)
        self._recent = self._so_far = Evidence()
        self._doubted_s = dict.fromkeys(self._rules, 0)
        self._has_streams = metadata.streams
        self._streaming_s = 0  # since the first token of the stages, or the first after a pause

    def check(
        self, second: int, ended: Mapping[int, Evidence], waiting: Mapping[int, Histogram]
    ) -> StopReason | None:
        """Adds what ended in a second, and checks. `waiting` are ages. Both are by phase."""
        stages = {at: each for at, each in ended.items() if not self._phases[at].warmup}
        if not self._rules or not (stages or self._window):
            return None
        self._so_far = Evidence.joined([self._so_far, *stages.values()])
        ages = [each for at, each in waiting.items() if not self._phases[at].warmup]
        self._slide(stages, NO_TIMES.plus(*ages))
        reasons = [reason for rule in self._rules if (reason := self._check(rule, second))]
        return min(reasons, key=lambda reason: reason.cause != "stop_if", default=None)

    def _slide(self, stages: Mapping[int, Evidence], waiting: Histogram) -> None:
        loaded = [
            replace(each, conditions=Conditions()) if self._phases[at].is_pause else each
            for at, each in stages.items()
        ]
        self._window.append(_with_arrived_tokens(Evidence.joined(loaded)))
        has_tokens = self._window[-1].row.count(TOKENS_PER_S.number) > 0
        if any(self._phases[at].is_pause for at in stages):
            self._streaming_s = 0
        elif self._streaming_s or (self._has_streams and has_tokens):
            self._streaming_s += 1
        self._waiting.append(waiting)
        self._recent = Evidence.joined([self._recent, self._window[-1]])
        if len(self._window) > self._window_s:
            self._recent = self._recent.without(self._window.popleft(), self._window)

    def _check(self, rule: Rule, second: int) -> StopReason | None:
        judgement = self._judge(rule.negated())
        doubt = judgement.doubt if judgement else None
        if not (judgement and judgement.looks_missed) or (doubt and doubt.code == TOO_FEW_SAMPLES):
            self._doubted_s[rule] = 0
            return None
        stopped = Note(
            "stop_if",
            f"Stopped after {second + 1} s because {rule.text}: it measured {judgement.shown}. "
            "Look at the last seconds of the timeline for the cause.",
        )
        if doubt is None:
            return StopReason("stop_if", stopped)
        message = (
            f"stop_if {rule.text} was met after {second + 1} s: it measured {judgement.shown}, "
            f"but {doubt.message}. {judgement.advice}"
        )
        self.doubts.setdefault(rule, Note(doubt.code, message))
        self._doubted_s[rule] += 1
        may_clear = doubt.code != UNANSWERED and not rule.is_about_generator
        if may_clear and self._doubted_s[rule] <= _WINDOWS_OF_DOUBT * self._window_s:
            return None
        return StopReason("undecided", stopped)

    def _judge(self, rule: Rule) -> Judgement | None:
        """The judgement of a rule that a healthy run meets, or None if it is too early for one."""
        if rule.is_total:
            return judge(rule, self._so_far)
        recent, is_full = self._recent, len(self._window) == self._window_s
        # The first responses take time to come, so a healthy target's first seconds read low.
        is_rate_known = recent.conditions.duration_s and (is_full or rule.is_ceiling)
        if rule.metric in PER_SECOND and not is_rate_known:
            return None
        if rule.metric == TOKENS_PER_S.name and self._streaming_s > self._window_s:
            return judge(rule, recent)  # a few long streams would never reach the fewest samples
        late = overdue(rule, self._waiting[-1])
        if is_full and late.count and not recent.row.requests:
            # A few users who all hang would never reach the fewest samples.
            if rule.holds(RankedTimes(self._waiting[-1]).figure_ms(rule)):
                return None  # the others in flight are young, or still in our own queue
            longest = replace(rule, percentile=100) if rule.percentile is not None else rule
            return judge(longest, replace(recent, waiting=late))
        # Those that were overdue when the window began belong to an earlier one.
        late = late.lowest_of(late.count - overdue(rule, self._waiting[0]).count)
        judgement = judge(rule, replace(recent, waiting=late))
        return judgement if judgement.bounds.samples >= _FEWEST_SAMPLES else None
