"""Collects the figures that hooks give: recorded values, scenarios, and the hooks' own time."""

from collections import defaultdict

import numpy as np

from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics import keys
from asyncbench.metrics.builder import Grouping, TallyBuilder
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.keys import TallyTable, WorkerCounter
from asyncbench.metrics.labels import LabelKind, LabelNumbers
from asyncbench.metrics.samples import microseconds

NO_SCOPE = -1
NO_BOUND = -1  # of a scenario that was answered with a failure, which says nothing of its length
_FOLD_SIZE = 4096


class HookFigures:
    """Adds one worker's to a TallyBuilder, in batches."""

    def __init__(self, metadata: PlanMetadata, labels: LabelNumbers, builder: TallyBuilder) -> None:
        self._labels, self._builder = labels, builder
        self._slots = len(metadata.slo.recorded_names)
        self._has_scopes = metadata.slo.has_scopes
        self._is_stage = metadata.phase_mask(lambda phase: not phase.warmup)
        self._is_judged = metadata.phase_mask(lambda phase: phase.is_judged)
        self._values: list[tuple[int, int, int, int]] = []
        self._scenarios: list[tuple[int, int, int, int]] = []
        self._held_ns: dict[tuple[str, int], list[int]] = defaultdict(lambda: [0, 0])

    def add_value(self, phase: int, scope: int, name: str, value: float) -> None:
        metric = self._labels.number(LabelKind.METRIC, name)
        self._values.append((phase, scope, metric, round(value * keys.RECORDED_SCALE)))
        if len(self._values) >= _FOLD_SIZE:
            self._fold_values()

    def add_scenario(self, phase: int, end: WorkerCounter, duration_ns: int, best_ns: int) -> None:
        """Adds an ended scenario. `end` is one of SCENARIO_ENDS, and `best_ns` may be NO_BOUND."""
        self._scenarios.append((phase, end, duration_ns, best_ns))
        if len(self._scenarios) >= _FOLD_SIZE:
            self._fold_scenarios()

    def add_time(self, hook: str, phase: int, nanoseconds: int) -> None:
        """Adds a stretch for which a hook held the loop."""
        total_and_longest = self._held_ns[hook, phase]
        total_and_longest[0] += nanoseconds
        if nanoseconds > total_and_longest[1]:
            total_and_longest[1] = nanoseconds

    def fold(self) -> None:
        if self._values:
            self._fold_values()
        if self._scenarios:
            self._fold_scenarios()
        for (hook, phase), (total_ns, longest_ns) in self._held_ns.items():
            counter, peak = keys.HOOK_TIMES[hook]
            self._builder.add(TallyTable.PHASE, phase, counter, total_ns // 1000)
            self._builder.peak(TallyTable.PHASE, phase, peak, longest_ns // 1000)
        self._held_ns.clear()

    def _fold_values(self) -> None:
        phase, scope, metric, values = np.array(self._values, np.int64).T
        self._values.clear()
        self._add(TallyTable.METRIC, metric, keys.RECORDED, values, self._is_stage[phase])
        for slot in range(self._slots):
            wanted = metric == slot
            self._add(TallyTable.PHASE, phase, keys.RECORDED + slot, values, wanted)
            if self._has_scopes:
                wanted &= self._is_judged[phase] & (scope != NO_SCOPE)
                self._add(TallyTable.SCOPE, scope, keys.RECORDED + slot, values, wanted)

    def _fold_scenarios(self) -> None:
        phase, end, duration_ns, best_ns = np.array(self._scenarios, np.int64).T
        self._scenarios.clear()
        grouping = Grouping.by(TallyTable.PHASE, phase)
        for counter in keys.SCENARIO_ENDS:
            self._builder.counter(grouping, counter, (end == counter).astype(np.int64))
        is_ok = end == WorkerCounter.SCENARIOS_OK
        self._add(TallyTable.PHASE, phase, keys.SCENARIO_DURATION, microseconds(duration_ns), is_ok)
        best_us, has_best = microseconds(best_ns), best_ns != NO_BOUND
        self._add(TallyTable.PHASE, phase, keys.SCENARIO_DURATION_AT_BEST, best_us, has_best)

    def _add(
        self, table: TallyTable, rows: Int64s, measure: int, values: Int64s, wanted: np.ndarray
    ) -> None:
        if wanted.any():
            self._builder.large_values(Grouping.by(table, rows[wanted]), measure, values[wanted])
