"""What could not be deleted, and the commands that delete it."""

import shlex
from typing import NamedTuple

from asyncbench.core.errors import StartError
from asyncbench.results.experiment import Experiment
from asyncbench.results.result import Result
from asyncbench.sagemaker.deploy.manifest import DELETION_ORDER, Manifest, Resource

_MOST_SHOWN = 12


class Leftover(NamedTuple):
    manifest: Manifest
    resource: Resource
    reason: str

    def __str__(self) -> str:
        kind, name = self.resource
        words = ["aws", "sagemaker", f"delete-{kind}", f"--{kind}-name", name]
        if kind == "object":
            words = ["aws", "s3", "rm", name]
        words += ["--region", self.manifest.region]
        if self.manifest.profile:
            words += ["--profile", self.manifest.profile]
        doubt = " (it may never have been made)" if self.resource in self.manifest.in_doubt else ""
        return f"  {kind} {name}{doubt}: {self.reason}\n    {shlex.join(words)}"


class LeftBehind(StartError):
    """Some AWS resources could not be deleted. The message gives the commands that delete them.

    `result` is the call's result or experiment, if it got that far.
    """

    result: Result | Experiment | None = None

    def __init__(self, leftovers: list[Leftover], earlier: BaseException | None = None) -> None:
        super().__init__(leftovers)
        self.leftovers = leftovers
        self._earlier = str(earlier) if earlier else ""  # as text, which always pickles

    def __str__(self) -> str:
        objects = [each for each in self.leftovers if each.resource.kind == "object"]
        others = [each for each in self.leftovers if each.resource.kind != "object"]
        lines = [self._earlier] if self._earlier else []
        lines.append("These could not be deleted, and may still cost money:")
        lines += map(str, others + objects[:_MOST_SHOWN])
        if objects[_MOST_SHOWN:]:
            lines.append(f"  and {len(objects) - _MOST_SHOWN:,} more objects")
        names = dict.fromkeys(each.manifest.name for each in self.leftovers)
        return "\n".join(lines + [f"To try again: {down_command(name)}" for name in names])


def down_command(name: str) -> str:
    return f"asyncbench endpoint down {name}"


def leftovers_of(manifest: Manifest, reason: str = "its deletion was cut short.") -> list[Leftover]:
    """What still stands, in an order that it can be deleted in. `reason` is where none is noted."""
    ordered = sorted(manifest.standing, key=lambda each: DELETION_ORDER.index(each.kind))
    return [Leftover(manifest, each, manifest.failures.get(each, reason)) for each in ordered]
