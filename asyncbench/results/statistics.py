"""The figures of one row of a tally."""

from typing import Any

from asyncbench.core.slo import DISTRIBUTIONS
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import Counter
from asyncbench.metrics.tally import Row
from asyncbench.results.model import Distribution

_PERCENTILES = {"p50": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p99_9": 99.9}


def numbers(row: Row, duration_s: float) -> dict[str, Any]:
    """The plain numbers of STATS, by the names that rules use too."""
    per_second = 1 / duration_s if duration_s > 0 else 0.0
    requests, errors = row.requests, row.errors
    judged = requests - row.outcomes["cancelled"]
    return {
        "duration_s": duration_s,
        "requests": requests,
        "ok": row.outcomes["ok"],
        "errors": errors,
        "error_rate": errors / judged if judged else 0.0,
        "slow": row.count(Counter.SLOW),
        "offered": round(requests * per_second, 9),
        "throughput": round(row.count(Counter.DELIVERED) * per_second, 9),
        "retries": row.count(Counter.RETRIES),
        "bytes_sent": row.count(Counter.BYTES_SENT),
        "bytes_received": row.count(Counter.BYTES_RECEIVED),
        "output_tokens": row.count(Counter.TOKENS),
        "tokens_per_s": round(row.count(Counter.DELIVERED_TOKENS) * per_second, 9),
    }


def describe(histogram: Histogram, *, hdr: bool = True) -> Distribution:
    figures: dict[str, Any] = dict.fromkeys(("min", "mean", "stddev", *_PERCENTILES, "max"))
    if histogram.count:
        spread = (histogram.lowest, histogram.mean, histogram.stddev)
        values = (*spread, *histogram.percentiles(*_PERCENTILES.values()), histogram.highest)
        figures = {name: round(us) / 1000 for name, us in zip(figures, values, strict=True)}
    if hdr:
        figures["hdr"] = histogram.encode() if histogram.count else None
    return Distribution(count=histogram.count, **figures)


def stats(
    row: Row, duration_s: float, *, tokens: bool, full: bool = False, hdr: bool = True
) -> dict[str, Any]:
    """The fields of a Stats, or of a FullStats."""
    fields = numbers(row, duration_s) | {"outcomes": row.outcomes}
    if not tokens:
        del fields["output_tokens"], fields["tokens_per_s"]
    for name in DISTRIBUTIONS if full else ("latency",):
        fields[f"{name}_ms"] = describe(row.histogram(name), hdr=hdr)
    return fields
