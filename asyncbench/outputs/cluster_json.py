"""The output that gives Ray's release tests a cluster run's figures."""

import os
from pathlib import Path

from asyncbench.outputs.base import Output
from asyncbench.reports.formats import write_report
from asyncbench.results.result import Result


class ClusterJsonOutput(Output):
    """Writes to the file that TEST_OUTPUT_JSON names, if it names one."""

    def stop(self, result: Result) -> None:
        if result.workers and (path := os.environ.get("TEST_OUTPUT_JSON")):
            write_report(result, "cluster-json", Path(path))
