"""Joins a run's bad seconds into breaches, and judges the rules on them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import Rule
from asyncbench.results.model import Breach
from asyncbench.results.verdict.bounds import Bounds
from asyncbench.results.verdict.breaches.seconds import JudgedSecond
from asyncbench.results.verdict.judge import Judgement, judge_breach


@dataclass
class _Stretch:
    """The bad seconds of one breach."""

    seconds: list[JudgedSecond]
    has_ended: bool = False

    @property
    def start_s(self) -> int:
        return self.seconds[0].t_s

    @property
    def end_s(self) -> int:
        return self.seconds[-1].t_s + 1

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s if self.has_ended else math.inf

    def touches(self, phases: Collection[int]) -> bool:
        return any(phase in phases for second in self.seconds for phase in second.phases)


class BreachFinder:
    """The breaches among some seconds, of stages that end at `end_s`."""

    def __init__(
        self, metadata: PlanMetadata, seconds: Sequence[JudgedSecond], end_s: float
    ) -> None:
        self._phases, self._settle_s, self._end_s = metadata.phases, metadata.slo.settle_s, end_s
        self._seconds = {second.t_s: second for second in seconds}
        self._requests = sum(second.requests for second in seconds)
        self._sure = self._stretches(at_worst=False)
        self._possible = self._stretches(at_worst=True)

    def breaches(self) -> list[Breach]:
        """Those that are certain. The last has no end if doubtful seconds may have hidden it."""
        stretches = list(self._sure)
        if stretches and (last := self._possible[-1]).start_s <= stretches[-1].start_s:
            stretches[-1] = _Stretch(stretches[-1].seconds, last.has_ended)
        return list(map(self._describe, stretches))

    def judge(self, rule: Rule, phases: Collection[int], *, is_over: bool) -> Judgement:
        """Judges the longest breach that has a bad second in any of these phases.

        Unless the run `is_over` as planned, one that has not ended may be as short as it is now.
        """
        if not phases:  # one of many thousand models, say
            return judge_breach(rule, Bounds(0, 0, 0, 0), None)
        sure = (each for each in self._sure if each.touches(phases))
        lengths_s = (each.length_s if is_over else each.end_s - each.start_s for each in sure)
        best = worst = max(lengths_s, default=0)
        doubt = None
        if possible := [each for each in self._possible if each.touches(phases)]:
            longest = max(possible, key=lambda each: each.length_s)
            worst = longest.length_s
            doubt = next((second.doubt for second in longest.seconds if second.doubt), None)
        return judge_breach(rule, Bounds(best, best, worst, self._requests), doubt)

    def _stretches(self, *, at_worst: bool) -> list[_Stretch]:
        """`at_worst` takes the doubtful seconds for bad ones, and otherwise they are good."""
        stretches: list[_Stretch] = []
        was_good = False  # since the last bad second; with nothing due, nothing shows a recovery

        def settle(by_s: float) -> None:
            if stretches and was_good and by_s - stretches[-1].end_s >= self._settle_s:
                stretches[-1].has_ended = True

        for second in self._seconds.values():
            if not (second.may_be_bad if at_worst else second.is_bad):
                was_good |= second.requests > 0 or second.may_be_bad
                continue
            settle(second.t_s)
            if not stretches or stretches[-1].has_ended:
                stretches.append(_Stretch([]))
            stretches[-1].seconds.append(second)
            was_good = False
        settle(self._end_s)
        return stretches

    def _describe(self, stretch: _Stretch) -> Breach:
        start_s, end_s = stretch.start_s, stretch.end_s
        within = list(filter(None, map(self._seconds.get, range(start_s, end_s))))
        # Trouble seldom begins or ends on a whole second.
        beside = filter(None, map(self._seconds.get, (start_s - 1, end_s)))
        at_edges = sum(each.bad for each in beside if each.has_sure_miss and not each.may_be_bad)
        return Breach(
            start_s=start_s,
            end_s=end_s if stretch.has_ended else None,
            stage=self._phases[stretch.seconds[0].phases[0]].name,
            requests=sum(each.requests for each in within) + at_edges,
            bad=sum(each.bad for each in within) + at_edges,
        )
