"""The output that gives Ray's release tests a cluster run's figures."""

from asyncbench.outputs.base import Output
from asyncbench.reports.export.cluster_json import write_test_output
from asyncbench.results.result import Result


class ClusterJsonOutput(Output):
    """Writes to the file that TEST_OUTPUT_JSON names, if it names one and the run was on Ray."""

    def stop(self, result: Result) -> None:
        if any(worker.node for worker in result.workers):
            write_test_output(result)
