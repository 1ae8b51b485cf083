"""How many requests may have missed the limits of `slo.good`."""

from typing import NamedTuple

from asyncbench.core.metrics.counters import MISSED, MISSED_NARROWLY, UNTIMED
from asyncbench.results.verdict.evidence import Evidence


class Misses(NamedTuple):
    """How many ok requests were not good: as counted, at the fewest and at the most."""

    counted: int
    fewest: int
    most: int


def count_misses(evidence: Evidence) -> Misses:
    counted, best = evidence.row.count(MISSED.number), evidence.best
    excused = best.count(UNTIMED.number) + evidence.conditions.exposed
    if evidence.conditions.is_busy:
        excused += best.count(MISSED_NARROWLY.number)
    fewest = max(0, min(counted, best.count(MISSED.number) - excused))
    most = max(counted, evidence.worst.count(MISSED.number))
    return Misses(counted, fewest, most)
