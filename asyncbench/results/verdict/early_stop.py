"""Stops a search's trial once it must fail, whatever becomes of the rest of its requests."""

from collections.abc import Mapping
from dataclasses import replace

from asyncbench.core.errors import Note
from asyncbench.core.metrics.times import TOKEN_GAP
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import BREACH, COLD_SHARE, GOOD_RATE, PER_SECOND
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.judge import judge
from asyncbench.results.verdict.stop_if import StopReason, overdue


class EarlyStopMonitor:
    """Has the `require` rules judged on the run so far, with all that is to come at its best."""

    def __init__(self, metadata: PlanMetadata) -> None:
        slo = metadata.slo
        self._most_requests = slo.early_stop
        # Any other rule may yet be met by requests to come.
        ceilings = [r for r in slo.require if r.is_ceiling and not r.is_from_hooks]
        # How many gaps a request to come will have is not known.
        unbounded = (*PER_SECOND, COLD_SHARE, BREACH, GOOD_RATE, TOKEN_GAP.name)
        self._rules = [rule for rule in ceilings if rule.metric not in unbounded]
        self._rules += [r for r in slo.require if r.metric == GOOD_RATE and r.op in (">", ">=")]
        judged = tuple(at for at, phase in enumerate(metadata.phases) if phase.is_judged)
        scopes = [(at,) for at in judged] if slo.per == "stage" else [judged]
        # How many calls are to come from scenarios is not known.
        is_on = slo.early_stop and not (slo.has_scopes or metadata.has_scenario)
        self._so_far = {phases: Evidence() for phases in scopes if is_on}

    def check(
        self, second: int, ended: Mapping[int, Evidence], waiting: Mapping[int, Histogram]
    ) -> StopReason | None:
        """Adds what ended in a second, and checks. `waiting` are ages. Both are by phase."""
        for phases, before in self._so_far.items():
            added = [ended[at] for at in phases if at in ended]
            ages = NO_TIMES.plus(*(waiting[at] for at in phases if at in waiting))
            if not (added or ages.count):
                continue
            so_far = self._so_far[phases] = Evidence.joined([before, *added])
            most_requests = sum(self._most_requests[at] for at in phases)
            unended = most_requests - so_far.row.requests
            spare_errors = self._spare_errors(so_far, most_requests)
            for rule in self._rules:
                late = overdue(rule, ages)
                # Some may yet end as failed replies, which no rule on times counts.
                late = late.lowest_of(late.count - spare_errors)
                to_come = max(0, unended - late.count)
                if judge(rule, replace(so_far, waiting=late, to_come=to_come)).status == "failed":
                    message = (
                        f"Stopped after {second + 1} s, since {rule.text} could no longer be met."
                    )
                    return StopReason("early_stop", Note("stop_if", message))
        return None

    def _spare_errors(self, so_far: Evidence, most_requests: int) -> int:
        """How many more requests may fail before a rule on all errors is sure to be missed."""
        allowances = [
            rule.limit * (most_requests if rule.is_fraction else 1)
            for rule in self._rules
            if rule.is_about_all_errors
        ]
        blamed = so_far.row.errors - so_far.excused("errors")
        return max(0, int(min(allowances, default=most_requests)) - blamed)
