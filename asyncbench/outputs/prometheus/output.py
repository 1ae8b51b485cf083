"""The output that serves a run's figures to Prometheus."""

import re

from asyncbench.core.errors import argument
from asyncbench.metrics.histogram import NO_TIMES
from asyncbench.metrics.keys import TallyTable
from asyncbench.outputs.base import Interval, progress_of
from asyncbench.outputs.group import ServedOutput
from asyncbench.outputs.prometheus.server import MetricsServer
from asyncbench.outputs.prometheus.text import LoadGauges, MetricsText
from asyncbench.outputs.prometheus.totals import ExportedTotals
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import refusal, show

_LOOPBACK = "127.0.0.1"
_LAST_PORT = 65_535
_ADDRESS = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):)?([0-9]{1,5})")


class PrometheusOutput(ServedOutput):
    """Serves `/metrics` during a call, on loopback unless `host` is given. Port 0 picks a free one.

    If someone has been scraping, the call ends only after one more scrape, or when that is overdue.
    """

    def __init__(self, port: int, host: str = _LOOPBACK) -> None:
        if type(port) is not int or not 0 <= port <= _LAST_PORT:
            fix = f"give a whole number up to {_LAST_PORT}, or 0 for any free port"
            raise refusal("port", f"is {show(port)}, which is not a port", fix)
        if not isinstance(host, str) or not host.strip():
            fix = 'give an address of this machine, or "0.0.0.0" for all of them'
            raise refusal("host", f"is {show(host)}, which is not a host", fix)
        self._totals, self._text = ExportedTotals(), MetricsText()
        self._server = self._on_loop = MetricsServer(host, port)
        self._publish(LoadGauges())

    @property
    def url(self) -> str | None:
        """The page's address, once a call has opened it."""
        return self._server.url

    def start(self, spec: Spec) -> None:
        self._totals.begin_run()

    def interval(self, interval: Interval) -> None:
        progress = progress_of(interval)
        self._totals.add(progress)
        rows = progress.tally.rows(TallyTable.PHASE)
        lag = NO_TIMES.plus(*(row.histogram("lag") for _, row in rows))
        lag_s = lag.percentiles(99)[0] / 1e6 if lag.count else 0
        self._publish(LoadGauges(interval.users or 0, interval.offered, interval.in_flight, lag_s))

    def stop(self, result: Result) -> None:
        self._totals.settle(result)
        self._publish(LoadGauges())

    def _publish(self, gauges: LoadGauges) -> None:
        self._text.update(self._totals.take_changed())
        self._server.page = self._text.page(gauges)


def from_flag(address: str) -> PrometheusOutput:
    """The output for `[HOST:]PORT`."""
    found = _ADDRESS.fullmatch(address)
    if not found or int(found[3]) > _LAST_PORT:
        fix = "write it like 9646, 0.0.0.0:9646 or [::1]:9646"
        raise refusal(argument("prometheus"), f"is {show(address)}, not [HOST:]PORT", fix)
    return PrometheusOutput(int(found[3]), found[1] or found[2] or _LOOPBACK)
