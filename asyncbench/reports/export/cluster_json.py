"""The flat JSON of Ray Serve's wrk release tests. A wrk thread is one of our workers."""

import json

from asyncbench.core.units import KIB
from asyncbench.results.analysis import nodes_of, percentile_ms
from asyncbench.results.model import ResultData

_PERCENTILES = (50, 75, 90, 99)


def render_result(result: ResultData) -> str:
    total, workers, nodes = result.total, result.workers, nodes_of(result.workers)
    received_kib = total.bytes_received / KIB
    kib_per_s = received_kib / total.duration_s if total.duration_s else 0.0
    figures = {
        "per_thread_latency_avg_ms": total.latency_ms.mean,
        "per_thread_latency_max_ms": total.latency_ms.max,
        "per_thread_avg_tps": total.throughput / (len(workers) or 1),
        "per_thread_max_tps": max((worker.throughput for worker in workers), default=0.0),
        "per_node_avg_tps": total.throughput / (len(nodes) or 1),
        "per_node_avg_transfer_per_sec_KB": kib_per_s / (len(nodes) or 1),
        "cluster_total_thoughput": total.requests,  # misspelt as its readers expect
        "cluster_total_transfer_KB": received_kib,
        "cluster_total_timeout_requests": total.outcomes.get("timeout", 0),
    }
    for at in _PERCENTILES:
        times = (percentile_ms(node.latency, at) or 0 for node in nodes if node.latency.count)
        figures[f"cluster_max_P{at}_latency_ms"] = max(times, default=None)
    for at in _PERCENTILES:
        figures[f"cluster_P{at}_latency_ms"] = getattr(total.latency_ms, f"p{at}")
    rounded = {name: figure and round(figure, 3) for name, figure in figures.items()}
    return json.dumps(rounded, indent=2) + "\n"
