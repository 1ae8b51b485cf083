"""The simulator's own `/metrics`, in Prometheus's text format."""

from asyncbench.simulator.counts import Counts

PATH = "/metrics"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def counters_text(counts: Counts) -> str:
    by_status = {f'{{status="{status}"}}': n for status, n in sorted(counts.by_status.items())}
    families = [
        _family("requests_total", "counter", "Requests received.", {"": counts.requests}),
        _family("responses_total", "counter", "Responses begun, by status.", by_status),
        _family("model_loads_total", "counter", "Models loaded.", {"": counts.loads}),
    ]
    return "".join(families)


def gauges_text(waiting: int, running: int, workers: int) -> str:
    families = [
        _family("requests_waiting", "gauge", "Requests in the queue.", {"": waiting}),
        _family("requests_running", "gauge", "Requests being served.", {"": running}),
        _family("workers", "gauge", "Requests that can be served at once.", {"": workers}),
    ]
    return "".join(families)


def _family(name: str, kind: str, meaning: str, by_labels: dict[str, int]) -> str:
    name = f"simulator_{name}"
    samples = "".join(f"{name}{labels} {value}\n" for labels, value in by_labels.items())
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{samples}"
