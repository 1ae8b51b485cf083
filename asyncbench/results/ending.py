"""What is known about a run besides its tallies."""

from dataclasses import dataclass, field
from typing import Literal

from asyncbench.core.errors import Note

Cause = Literal["planned", "interrupted", "stop_if", "generator"]


@dataclass(frozen=True)
class WorkerInfo:
    host: str
    node: str | None = None
    clock_offset_ms: float | None = None
    lost: bool = False


@dataclass
class RunInfo:
    """`cause` is "generator" when something on our side stopped the run; `reasons` say what."""

    started_at: float  # Unix time
    workers: list[WorkerInfo] = field(default_factory=list)
    cause: Cause = "planned"
    reasons: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
