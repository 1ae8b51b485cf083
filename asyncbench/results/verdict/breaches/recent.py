"""Keeps the last seconds of a run that is under way, for `stop_if` rules on `breach`."""

import math
from collections.abc import Mapping

from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import Rule
from asyncbench.metrics.keys import DUE_VERSIONS, TallyTable, pair_row
from asyncbench.metrics.tally import Tally, TallyRow, merge
from asyncbench.results.verdict.breaches.finder import BreachFinder
from asyncbench.results.verdict.breaches.seconds import SecondJudge
from asyncbench.results.verdict.evidence import Conditions, Evidence
from asyncbench.results.verdict.judge import Judgement


class RecentSeconds:
    """As many seconds as the rules need. With no such rule it keeps nothing."""

    def __init__(self, metadata: PlanMetadata, timeout_s: float) -> None:
        self._metadata = metadata
        self._limits_s = [rule.limit for rule in metadata.slo.stop_if if rule.is_about_breach]
        # A second's last request may end a timeout after it, and a wait in it begin one before.
        longest_s = max(self._limits_s, default=0)
        self._kept_s = math.ceil(longest_s + metadata.slo.settle_s + 2 * timeout_s) + 2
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
        rows = pair_row(max(0, second - self._kept_s), 0), pair_row(second + 2, 0)
        tables = (TallyTable.DUE, *DUE_VERSIONS.values())
        self._tally = merge(
            *(each.row_range(table, *rows) for table in tables for each in (self._tally, tally))
        )

    def judge(self, rule: Rule, so_far: TallyRow) -> Judgement:
        metadata, end_s = self._metadata, self._end_s
        seconds = SecondJudge(metadata.slo, self._conditions, so_far).seconds(self._tally, end_s)
        return BreachFinder(metadata, seconds, end_s).judge(rule, self._conditions, is_over=False)
