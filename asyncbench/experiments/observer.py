"""What those who watch an experiment are told."""

from collections.abc import Sequence
from dataclasses import dataclass

from asyncbench.execution.runner import Watcher
from asyncbench.results.experiment import ExperimentRun


@dataclass(frozen=True)
class Step:
    """A run that is about to begin. A search knows neither its `total` nor the time left."""

    number: int
    label: str
    total: int | None = None
    seconds_left: float | None = None


class Observer:
    """Ignores everything. It is called on the loop, so an override must be quick."""

    watchers: Sequence[Watcher] = ()

    def waiting(self, seconds: float) -> None:
        pass

    def starting(self, step: Step) -> None:
        pass

    def finished(self, run: ExperimentRun) -> None:
        pass
