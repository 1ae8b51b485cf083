"""Writes a run's figures in Prometheus's text format."""

from collections.abc import Iterable
from typing import NamedTuple

from asyncbench.outputs.prometheus.totals import BOUNDS_S, StageSeries

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_REQUESTS = "asyncbench_requests_total"
_LATENCY = "asyncbench_latency_seconds"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class LoadGauges(NamedTuple):
    """The latest second. Each field's name is its metric's, after `asyncbench_`."""

    users: int = 0
    offered_rate: float = 0
    requests_in_flight: int = 0
    lag_seconds: float = 0


_GAUGE_MEANINGS = {
    "users": "Users of a closed loop.",
    "offered_rate": "Requests that were due in the latest second.",
    "requests_in_flight": "Requests that are waiting for a reply.",
    "lag_seconds": "The p99 of how late requests were sent, over the latest second.",
}


class MetricsText:
    """Keeps each stage's lines, so that a second rewrites only the stages that it changed."""

    def __init__(self) -> None:
        self._requests: dict[str, str] = {}
        self._latencies: dict[str, str] = {}

    def update(self, stages: Iterable[tuple[str, StageSeries]]) -> None:
        for stage, series in stages:
            label = _label("stage", stage)
            self._requests[stage] = "".join(
                f"{_REQUESTS}{{{_label('outcome', outcome)},{_label('request', request)},{label}}}"
                f" {count}\n"
                for (outcome, request), count in series.requests.items()
            )
            self._latencies[stage] = _histogram(label, series)

    def page(self, gauges: LoadGauges) -> bytes:
        parts = [
            _head(_REQUESTS, "counter", "Requests that have ended, by the stage they were due in."),
            *self._requests.values(),
            _head(_LATENCY, "histogram", "The time from due to answered, of ok requests."),
            *self._latencies.values(),
        ]
        for field, value in gauges._asdict().items():
            name = f"asyncbench_{field}"
            parts += [_head(name, "gauge", _GAUGE_MEANINGS[field]), f"{name} {value}\n"]
        return "".join(parts).encode()


def _head(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def _label(name: str, value: str) -> str:
    # A lone surrogate is spelt out first, so that its backslash is escaped like any other.
    text = value.encode(errors="backslashreplace").decode()
    return f'{name}="{text.translate(_ESCAPES)}"'


def _histogram(label: str, series: StageSeries) -> str:
    within = series.buckets.cumsum().tolist()
    bounds = [*(f"{bound:g}" for bound in BOUNDS_S), "+Inf"]
    lines = [
        f'{_LATENCY}_bucket{{{label},le="{bound}"}} {count}\n'
        for bound, count in zip(bounds, within, strict=True)
    ]
    lines.append(f"{_LATENCY}_sum{{{label}}} {series.latency_us / 1e6}\n")
    lines.append(f"{_LATENCY}_count{{{label}}} {within[-1]}\n")
    return "".join(lines)
