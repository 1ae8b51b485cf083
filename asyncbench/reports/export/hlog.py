"""Latency as an HdrHistogram interval log, in microseconds, without the warm-up."""

from collections import Counter
from datetime import datetime

import numpy as np

from asyncbench.metrics.histogram import Histogram, bucket_of, highest_in, two_digits
from asyncbench.reports.figures import moment
from asyncbench.results.model import ResultData


def render_result(result: ResultData) -> str:
    started = datetime.fromisoformat(result.started_at).timestamp()
    lines = [
        "#[Histogram log format version 1.3]",
        "#[Latency of ok requests in microseconds; Interval_Max is in milliseconds]",
        f"#[StartTime: {started:.3f} (seconds since epoch), {moment(result.started_at)}]",
        f"#[BaseTime: {started:.3f} (seconds since epoch)]",
        '"StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram"',
    ]
    warmup = _warmup_counts(result)
    for interval in result.intervals:
        if not (hdr := interval.hdr):
            continue
        histogram = Histogram.decode(hdr)
        if warmup:
            histogram = _take_out(warmup, histogram)
            hdr = histogram.encode()
        if histogram.count:
            highest_ms = highest_in(histogram.buckets)[-1] / 1000
            lines.append(f"{interval.t_s:.3f},{interval.duration_s:.3f},{highest_ms:.3f},{hdr}")
    return "\n".join(lines) + "\n"


def _warmup_counts(result: ResultData) -> Counter[int]:
    counts = Counter[int]()
    if result.warmup and result.warmup.latency_ms.hdr and result.intervals:
        histogram = Histogram.decode(result.warmup.latency_ms.hdr)
        buckets = histogram.buckets
        if result.intervals[0].duration_s > 1:  # wide intervals keep two digits
            buckets = bucket_of(two_digits(highest_in(buckets)))
        for bucket, count in zip(buckets.tolist(), histogram.counts.tolist(), strict=True):
            counts[bucket] += count
    return counts


def _take_out(warmup: Counter[int], histogram: Histogram) -> Histogram:
    """The histogram without the warm-up's samples, which are also removed from `warmup`.

    Of the samples in one bucket, those of the earliest intervals count as the warm-up's.
    """
    buckets = histogram.buckets.tolist()
    taken = np.minimum(histogram.counts, [warmup[bucket] for bucket in buckets])
    warmup -= Counter(dict(zip(buckets, taken.tolist(), strict=True)))
    left = histogram.counts - taken
    return Histogram(histogram.buckets[left > 0], left[left > 0])
