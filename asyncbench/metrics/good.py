"""Holds each request against the limits of `slo.good`."""

import numpy as np

from asyncbench.core.metrics import TIMES
from asyncbench.core.metrics.base import Samples
from asyncbench.core.metrics.times import FIRST_ANSWER, LATENCY, PER_TOKEN, TOKEN_GAP
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import Rule
from asyncbench.core.units import MILLISECOND
from asyncbench.metrics.builder import Mask
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.samples import microseconds

# A worker with no time to spare reads late by up to this, without its heartbeat showing a stall.
BUSY_ALLOWANCE_NS = 10 * MILLISECOND
_NONE_MISSED = dict.fromkeys(("missed", "missed_narrowly", "untimed"), np.array(False))


class GoodLimits:
    """Adds three columns to samples, all of which hold only for ok requests.

    `missed`: it was not shown to meet every limit. Of those, `untimed`: it only lacks a figure;
    and `missed_narrowly`: a busy worker may explain it.
    """

    def __init__(self, metadata: PlanMetadata) -> None:
        self._limits, self._has_send = metadata.slo.good, "send" in metadata.hooks

    def mark(self, samples: Samples) -> Samples:
        if not self._limits:
            return {**samples, **_NONE_MISSED}
        ok = samples["ok"]
        over, far_over, lacking = (np.zeros_like(ok) for _ in range(3))
        for limit in self._limits:
            nanoseconds, is_known = self._figure(limit.metric, samples)
            is_over = _is_over(limit, nanoseconds)
            over |= is_over & is_known
            far_over |= _is_over(limit, nanoseconds - BUSY_ALLOWANCE_NS) & is_known
            lacking |= is_over & ~is_known
        return {
            **samples,
            "missed": ok & (over | lacking),
            "missed_narrowly": ok & over & ~far_over,
            "untimed": ok & lacking & ~over,
        }

    def _figure(self, metric: str, samples: Samples) -> tuple[Int64s, Mask]:
        """Each request's time, and whether it is known. If not, it is the most that it can be."""
        time = TIMES[metric]
        assert LATENCY.nanoseconds
        if time is TOKEN_GAP:
            own, has_own = samples["longest_gap"], samples["longest_gap"] > 0
        else:
            assert time.nanoseconds
            own, has_own = time.nanoseconds(samples), time.where(samples)
        otherwise = LATENCY.nanoseconds(samples)
        is_certain = ~samples["is_stream"] & (not self._has_send)  # all its text came with its end
        if time in (PER_TOKEN, TOKEN_GAP):
            is_certain |= samples["tokens"] == 1
            otherwise = otherwise * ~is_certain
        elif time is FIRST_ANSWER:  # a stream of reasoning alone never answered
            never = samples["is_stream"] & (samples["first_token"] > 0)
            otherwise, is_certain = np.where(never, 2**61, otherwise), is_certain | never
        return np.where(has_own, own, otherwise), has_own | is_certain


def _is_over(limit: Rule, nanoseconds: Int64s) -> Mask:
    milliseconds = microseconds(nanoseconds) / 1000
    return milliseconds >= limit.limit if limit.op == "<" else milliseconds > limit.limit
