"""What those who watch a run are told each second."""

from dataclasses import dataclass

from asyncbench.core.plan import PlanMetadata
from asyncbench.results.model import ErrorDetail, IntervalDetail, TimelineRow


@dataclass(frozen=True)
class Progress:
    metadata: PlanMetadata
    started_at: float  # Unix time
    row: TimelineRow
    detail: IntervalDetail
    phase_starts_s: tuple[float, ...]  # of the phases begun so far; the last is the current one
    phase_requests: int  # ended so far, of those due in the current phase
    draining: bool
    requests: int  # so far, warm-up included
    errors: int
    error_details: list[ErrorDetail]  # so far
