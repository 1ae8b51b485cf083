"""What is wanted from the files of a trace, and what each of them gives."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.errors import SpecError
from asyncbench.spec.paths import file_refusal

# Whether times are dates with a zone, dates without one, or counted from a start of their own.
TimeBase = Literal["zoned", "local", "relative"]


@dataclass(frozen=True)
class ReadOptions:
    """How a stage wants its trace read. Equal options give equal recordings."""

    source: str
    columns: tuple[tuple[str, str | bool], ...] = ()  # a heading, or False to leave the column out
    time_unit: str | None = None
    has_speed: bool = False
    wants_bodies: bool = False
    wants_replies: bool = False
    wants_lengths: bool = False
    is_for_cluster: bool = False
    key: str = field(default="stage", compare=False)  # the stage's, for messages

    @property
    def replay_key(self) -> str:
        return f"{self.key}.replay"

    @property
    def named(self) -> dict[str, str]:
        """The heading of each column that the stage names."""
        return {column: heading for column, heading in self.columns if isinstance(heading, str)}

    def leaves_out(self, column: str) -> bool:
        return (column, False) in self.columns

    def refusal(self, file: str, cause: str, fix: str) -> SpecError:
        return file_refusal(self.replay_key, file, cause, fix)


class RowTimes(NamedTuple):
    """The time of each row is `origin_s` plus its `seconds`: a Unix time, unless it is relative."""

    seconds: NDArray[np.float64]
    origin_s: float
    base: TimeBase
    unit: str  # in words


@dataclass(frozen=True)
class FileRows:
    """The rows of one file, in its own order. Any bodies have gone to the trace's RowWriter."""

    name: str
    format: str
    times: RowTimes
    latest_line: int  # of the row with the latest time
    used: dict[str, str]  # the heading of each column that is used
    ignored: list[str]
    models: list[str] | None = None  # of each row, or ""


def unix_time(moment: datetime) -> float:
    """One with no zone is taken as UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
