"""The sampled calls as columns, and which of them can show whether their model was loaded."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from asyncbench.core.metrics.base import OUTCOME_NUMBERS
from asyncbench.core.request import Outcome
from asyncbench.metrics.builder import Mask
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.reuse.distances import FIRST_CALL
from asyncbench.metrics.reuse.history import CallSample

_WINDOW_CALLS = 200
_MOST_REFUSED = 0.05
_REFUSALS = (Outcome.THROTTLED, Outcome.HTTP_ERROR, Outcome.CONNECTION_ERROR)
_SMALLEST_LOAD_US = 1_000
_SMALLEST_LOAD_SHARE = 0.2  # of a warm call's time
_FEWEST_FOR_NOISE = 10
_NOISE_MARGIN = 6
_LONGEST_WAIT_US = 60_000_000  # for a model, after which SageMaker says that it is not ready


@dataclass(frozen=True)
class TimedCalls:
    """Calls in the order sent. The arrays have an item for each."""

    sent_us: Int64s
    lasted_us: Int64s
    took_us: Int64s  # the same, but as long as can be if the model was not ready
    model: Int64s
    request: Int64s
    phase: Int64s
    distance: Int64s
    is_ok: Mask
    is_timed: Mask  # its time would include any load, as that of a quick refusal would not
    is_calm: Mask  # the target had no long queue then, and refused few calls
    stretches: list[slice]  # within each, no call is missing

    @classmethod
    def of(cls, sample: CallSample) -> Self:
        records = sample.records

        def ended_as(*outcomes: Outcome) -> Mask:
            return np.isin(records["outcome"], [OUTCOME_NUMBERS[each] for each in outcomes])

        is_ok, is_not_ready = ended_as(Outcome.OK), ended_as(Outcome.NOT_READY)
        took_us = np.where(is_not_ready, _LONGEST_WAIT_US, records["took_us"]).astype(np.int64)
        return cls(
            sent_us=records["sent_ns"] // 1000,
            lasted_us=records["took_us"].astype(np.int64),
            took_us=took_us,
            model=records["model"].astype(np.int64),
            request=records["request"].astype(np.int64),
            phase=records["phase"].astype(np.int64),
            distance=sample.distances,
            is_ok=is_ok,
            is_timed=is_ok | is_not_ready | ended_as(Outcome.TIMEOUT),
            is_calm=_calm(np.where(is_ok, took_us, np.inf), ended_as(*_REFUSALS)),
            stretches=[slice(*ends) for ends in pairwise([0, *sample.breaks, len(records)])],
        )

    @property
    def is_first(self) -> Mask:
        found: Mask = self.distance == FIRST_CALL
        return found

    @property
    def is_evidence(self) -> Mask:
        """Whether a call's time can be held against its distance."""
        found: Mask = self.is_timed & self.is_calm & ~self.is_first
        return found


def is_load(extra_us: float, warm_us: float) -> bool:
    """Whether a call's extra time is enough to be taken for loading a model."""
    return extra_us >= max(_SMALLEST_LOAD_US, _SMALLEST_LOAD_SHARE * warm_us)


def least_load_us(load_us: float, noise_us: np.ndarray) -> float:
    """The extra time from which a call counts as slow: half a usual load, or less if noise allows.

    Models differ in size, and one that is still on disk loads far sooner than one in S3.
    """
    if len(noise_us) < _FEWEST_FOR_NOISE:
        return load_us / 2
    above_noise = _NOISE_MARGIN * float(np.quantile(np.abs(noise_us), 0.9))
    return min(load_us / 2, max(above_noise, load_us / 20, _SMALLEST_LOAD_US))


def _calm(ok_us: np.ndarray, is_refused: Mask) -> Mask:
    """Whether the quickest call near each was about as quick as any, and few were refused.

    A queue delays every call, and a refused call may never have reached the cache.
    """
    starts = np.arange(0, len(ok_us), _WINDOW_CALLS)
    sizes = np.diff(starts, append=len(ok_us))
    quickest = np.minimum.reduceat(ok_us, starts)
    usual = np.quantile(quickest, 0.1, method="lower")
    refused = np.add.reduceat(is_refused.astype(np.int64), starts)
    is_calm = (quickest <= 2 * usual + _SMALLEST_LOAD_US) & (refused <= _MOST_REFUSED * sizes)
    found: Mask = is_calm.repeat(sizes)
    return found
