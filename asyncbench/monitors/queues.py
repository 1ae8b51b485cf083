"""The gauges in which model servers give their queues, and a bounded timeline of them."""

from collections.abc import Mapping
from itertools import zip_longest

from asyncbench.core import limits
from asyncbench.results.extras import QueueTimeline

# Each server's gauges of the requests that are waiting, and of those that are running.
_SERVERS = {
    "vLLM": ("vllm:num_requests_waiting", "vllm:num_requests_running"),
    "TGI": ("tgi_queue_size", "tgi_batch_current_size"),
    "Triton": ("nv_inference_pending_request_count", ""),
    "llama.cpp": ("llamacpp:requests_deferred", "llamacpp:requests_processing"),
    "the simulator": ("simulator_requests_waiting", "simulator_requests_running"),
}
QUEUE_GAUGES = frozenset(name for names in _SERVERS.values() for name in names if name)


class QueueHistory:
    """Keeps the highest readings of each step. Its steps double as the run grows."""

    def __init__(self) -> None:
        self.timeline: QueueTimeline | None = None

    def add(self, second: int, gauges: Mapping[str, float]) -> None:
        if not (timeline := self.timeline or _empty_timeline(gauges)):
            return
        self.timeline = timeline
        columns = timeline["waiting"], timeline["running"]
        while second // timeline["step_s"] >= limits.QUEUE_STEPS:
            timeline["step_s"] *= 2
            for column in columns:
                column[:] = [_higher(*pair) for pair in zip_longest(column[::2], column[1::2])]
        step = second // timeline["step_s"]
        for column, name in zip(columns, _SERVERS[timeline["server"]], strict=True):
            column.extend([None] * (step + 1 - len(column)))
            column[step] = _higher(column[step], gauges.get(name))


def _empty_timeline(gauges: Mapping[str, float]) -> QueueTimeline | None:
    for server, names in _SERVERS.items():
        if not gauges.keys().isdisjoint(names):
            return QueueTimeline(server=server, step_s=1, waiting=[], running=[])
    return None


def _higher(one: float | None, other: float | None) -> float | None:
    return max((each for each in (one, other) if each is not None), default=None)
