"""The `Monitor` class, which reads something of the server's for as long as a run lasts."""

from datetime import datetime

from asyncbench.core.errors import Note
from asyncbench.results.extras import Extras
from asyncbench.results.model import Progress
from asyncbench.results.result import Result

MonitorReport = tuple[Extras, list[Note]]


class Monitor:
    """Serves one run. A failure to read is a warning in its report, and is never raised.

    It works on the run's loop, in short steps: a thread would keep the interpreter from a worker
    on that loop for 5 ms at a time.
    """

    async def prepare(self) -> None:
        """Called before the load. Whatever is slow to set up belongs here."""

    def start(self) -> None:
        """Called as the load begins."""

    def progress(self, progress: Progress) -> None:
        """Called for each second of the run."""

    async def finish(self, result: Result) -> MonitorReport:
        """Called after the drain. It gives what the result gains."""
        raise NotImplementedError

    async def close(self) -> None:
        """Called last, however the run has ended."""


def start_of(result: Result) -> float:
    """The Unix time from which the result's timeline counts."""
    return datetime.fromisoformat(result.started_at).timestamp()
