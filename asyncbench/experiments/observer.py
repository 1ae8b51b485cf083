"""What those who watch an experiment are told."""

from dataclasses import dataclass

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

    def waiting(self, seconds: float) -> None:
        pass

    def starting(self, step: Step) -> None:
        pass

    def finished(self, run: ExperimentRun) -> None:
        pass
