"""The `Output` class, which watches runs, and the `Interval` that it is given each second."""

from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import PrivateAttr

from asyncbench.outputs.prompts import Activity, Prompts, StopToken
from asyncbench.outputs.steering import Steering
from asyncbench.results.model import Progress, TimelineRow
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec

if TYPE_CHECKING:
    from asyncbench.results.experiment import Experiment


class Interval(TimelineRow):
    """One second of a run: its row of the timeline, its stage, and how its requests ended."""

    stage: str  # the name of the latest stage, or part of the warm-up, that began before its end
    outcomes: Counter[str]  # an outcome that did not occur reads as 0

    _progress: Progress = PrivateAttr()

    @classmethod
    def of(cls, progress: Progress) -> Self:
        row = progress.row
        begun = sum(start_s < row.t_s + 1 for start_s in progress.phase_starts_s)
        stage = progress.metadata.phases[max(begun - 1, 0)].name
        interval = cls(**dict(row), stage=stage, outcomes=Counter(progress.detail.outcomes))
        interval._progress = progress
        return interval

    def __eq__(self, other: object) -> bool:
        """It also equals its own row of the result's timeline."""
        fields = type(other).model_fields if isinstance(other, TimelineRow) else ()
        return bool(fields) and all(getattr(self, name) == getattr(other, name) for name in fields)


def progress_of(interval: Interval) -> Progress:
    """What the built-in outputs know of a second, beyond the public fields."""
    return interval._progress


class Output:
    """Watches runs. Override any of the three methods.

    They are called in order, on a thread that belongs to this output, so a slow one never delays
    the load. One that raises is dropped, and the result gets the warning `output_failed`.
    """

    def start(self, spec: Spec) -> None:
        """Called as each run's load begins."""

    def interval(self, interval: Interval) -> None:
        """Called for each second of the run."""

    def stop(self, result: Result) -> None:
        """Called with each run's result."""


class LoopOutput(Output):
    """A built-in output that is called on the run's own loop, and so must be quick."""

    async def open(self, caller: "Caller", stack: AsyncExitStack) -> None:
        """Called before anything is sent. `stack` is closed as the public call ends."""

    def announce(self, activity: Activity) -> None:
        """Called before each run of an experiment, and each rest."""

    async def finish(self, outcome: "Result | Experiment") -> None:
        """Called with what the public call is about to return."""


class Caller(LoopOutput):
    """The output that stands for whoever made a public call, and who may answer or stop it."""

    owns_loop = False  # nothing else runs on the loop, so a worker on it may spin
    needs_subprocess = False  # it does enough work to hold up a worker in this process

    def __init__(self) -> None:
        self.prompts = Prompts()
        self.stop_token = StopToken()
        self.steering = Steering()
        self.folder: Path | None = None  # where the call saves what it finds
