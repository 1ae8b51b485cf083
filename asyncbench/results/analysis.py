"""Figures derived from a result: merged histograms, and the workers by node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.sparse import Sparse, combine
from asyncbench.results.model import Distribution, WorkerStats

_SLOW_FACTOR = 2
_SLOW_MARGIN_MS = 5
_ENOUGH_SAMPLES = {50: 20, 99: 1_000}


def merged(distributions: Iterable[Distribution], scale: int = 1000) -> Histogram:
    """The histograms as one, with the exact sum and extremes that their encoding drops.

    `scale` is how many of a histogram's units make one of its figures'.
    """
    filled = [each for each in distributions if each.hdr]
    parts = [Histogram.decode(each.hdr or "") for each in filled]
    return Histogram(
        *combine([Sparse(part.buckets, part.counts) for part in parts], np.add),
        total=round(sum((each.mean or 0) * each.count for each in filled) * scale),
        lowest=round(min((each.min or 0 for each in filled), default=0) * scale),
        highest=round(max((each.max or 0 for each in filled), default=0) * scale),
    )


def percentile_ms(histogram: Histogram, percentile: float) -> float | None:
    return histogram.percentiles(percentile)[0] / 1000 if histogram.count else None


@dataclass(frozen=True)
class NodeStats:
    """The workers that ran on one machine."""

    name: str
    workers: Sequence[WorkerStats]

    @cached_property
    def latency(self) -> Histogram:
        return merged(worker.latency_ms for worker in self.workers)


def nodes_of(workers: Sequence[WorkerStats]) -> list[NodeStats]:
    """The workers grouped by node. Nodes that share a host name also get part of their id."""
    groups: dict[tuple[str, str | None], list[WorkerStats]] = defaultdict(list)
    for worker in workers:
        groups[worker.host, worker.node].append(worker)
    hosts = [host for host, _ in groups]
    return [
        NodeStats(f"{host} {node[:8]}" if node and hosts.count(host) > 1 else host, members)
        for (host, node), members in groups.items()
    ]


def slow_nodes(nodes: Sequence[NodeStats]) -> dict[str, str]:
    """For each node that is much slower than the typical other one, a sentence that says so."""
    found: dict[str, str] = {}
    for percentile, needed in _ENOUGH_SAMPLES.items():
        measured = [node for node in nodes if node.latency.count >= needed]
        times = [percentile_ms(node.latency, percentile) or 0 for node in measured]
        for at, (node, own) in enumerate(zip(measured, times, strict=True)):
            others = sorted(times[:at] + times[at + 1 :])
            typical = others[(len(others) - 1) // 2] if others else own
            if own > max(_SLOW_FACTOR * typical, typical + _SLOW_MARGIN_MS):
                found.setdefault(
                    node.name,
                    f"{node.name} is much slower than the rest: its p{percentile} is {own:,.1f} ms "
                    f"against {typical:,.1f} ms. Check its load and its network path.",
                )
    return found
