"""samples.jsonl: a line for each request."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
import orjson

from asyncbench.core.errors import ResultError, argument
from asyncbench.core.metrics import TIMES
from asyncbench.core.metrics.base import Samples
from asyncbench.core.metrics.counters import BYTES_SENT
from asyncbench.core.plan import Plan
from asyncbench.core.request import Outcome
from asyncbench.metrics.labels import Label, LabelId, Names
from asyncbench.metrics.samples import SampleReader, microseconds

_LINE_START = b'{"due_s":'
_LONGEST_LINE = 2**24
_OUTCOMES = frozenset(Outcome)
_NONE = np.array(None, object)


class RawSamples(NamedTuple):
    """Batches of packed samples from one worker."""

    worker: int
    origin_ns: int  # the start of the run on that worker's clock
    batches: list[bytes]


class SampleLog:
    """The file of sample lines: `path`, or without one, a temporary file to be saved later."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._file = path.open("wb") if path else tempfile.TemporaryFile()  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)

    def append(self, lines: bytes) -> None:
        self._file.write(lines)
        self._file.flush()

    def finish(self) -> None:
        if self._path:
            self._close()

    def source(self) -> "SampleSource":
        return SampleSource.at(self._path) if self._path else SampleSource(self)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        """The temporary file from its start. It stays open afterwards."""
        self._file.seek(0)
        return nullcontext(self._file)

    def copy_to(self, path: Path) -> None:
        self._file.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(self._file, copy)


@dataclass(frozen=True)
class SampleSource:
    """Where a result's samples are. All sources compare equal, so that copies of a result do."""

    place: Path | SampleLog | None = field(default=None, compare=False)
    written_ns: int = field(default=0, compare=False)  # tells the file from a later run's

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path.absolute(), path.stat().st_mtime_ns if path.is_file() else 0)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[Path | None, int]]:
        return type(self), (self.place if isinstance(self.place, Path) else None, self.written_ns)

    def rows(self, answered: int | None) -> list[dict[str, Any]]:
        """A dict for each request. Raises ResultError if the samples are gone or damaged.

        `answered` is how many must be neither dropped nor cancelled, if that is known.
        """
        if self.place is None:
            raise ResultError(
                "This copy of the result has no samples. Keep them on disk with "
                f"{argument('out')}, or with `save`, and open that folder."
            )
        try:
            place = self.place
            with self._own(place).open("rb") if isinstance(place, Path) else place.open() as file:
                return _read_rows(file, answered)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ResultError(f"Cannot read {self.place}: {cause}. Copy it again.") from error

    def save(self, path: Path) -> None:
        if isinstance(self.place, SampleLog):
            self.place.copy_to(path)
        elif self.place and self.place.is_file() and self.place.resolve() != path.resolve():
            shutil.copyfile(self._own(self.place), path)

    def _own(self, path: Path) -> Path:
        if path.stat().st_mtime_ns != self.written_ns:
            raise ResultError(f"{path} has changed since this result. Open its folder again.")
        return path


def _read_rows(file: IO[bytes], answered: int | None) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for line in iter(partial(file.readline, _LONGEST_LINE), b""):
        if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            break  # a killed run may have left part of a line
        try:
            row = orjson.loads(line)
            is_whole = row["outcome"] in _OUTCOMES and row.keys() == (rows or [row])[0].keys()
        except (ValueError, LookupError, TypeError):
            is_whole = False
        if not is_whole:
            raise ValueError(f"line {len(rows) + 1:,} is not a whole sample")
        rows.append(row)
    found = sum(row["outcome"] not in (Outcome.DROPPED, Outcome.CANCELLED) for row in rows)
    if answered not in (None, found):
        raise ValueError(f"it has {found:,} ended requests, and its result has {answered:,}")
    return rows


def holds_samples(path: Path) -> bool:
    """Whether the file holds our samples. A user's file of bodies may have the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LINE_START)) in (_LINE_START, b"")


def remove_samples(path: Path) -> None:
    if holds_samples(path):
        path.unlink(missing_ok=True)


class SampleFormatter:
    """Turns packed samples into lines of JSON."""

    def __init__(self, plan: Plan) -> None:
        self._metadata = metadata = plan.metadata
        self._reader = SampleReader(plan)
        self._plan = plan
        self._planned_names = _name_arrays(Names(metadata, {}))
        self._is_stage = metadata.phase_mask(lambda phase: not phase.warmup)
        self._outcomes = np.array([outcome.value for outcome in Outcome], object)

    def lines(self, raw: RawSamples, labels: Mapping[LabelId, Label]) -> Iterator[bytes]:
        """The lines of each batch. `labels` are that worker's."""
        names = _name_arrays(Names(self._metadata, labels)) if labels else self._planned_names
        return (self._lines(batch, raw, *names) for batch in raw.batches)

    def _lines(
        self, batch: bytes, raw: RawSamples, requests: np.ndarray, models: np.ndarray
    ) -> bytes:
        samples = self._reader.read(batch)
        was_sent = samples["was_sent"]
        stages = np.array([phase.name for phase in self._metadata.phases], object)
        columns: dict[str, Any] = {
            "due_s": microseconds(samples["due"] - raw.origin_ns) / 1e6,
            "stage": stages[samples["phase"]],
            "warmup": ~self._is_stage[samples["phase"]],
            "worker": np.full(len(was_sent), raw.worker),
            "request": requests[samples["request"]],
            "model": models[samples["model"]],
            "outcome": self._outcomes[samples["outcome"]],
            "error_status": np.where(samples["status"] > 0, samples["status"], _NONE),
            "latency_ms": _ms("latency", samples, was_sent),
            "service_time_ms": _ms("service_time", samples, was_sent),
            "first_byte_ms": _ms("first_byte", samples, samples["first_byte"] > 0),
            "lag_ms": _ms("lag", samples, was_sent),
            "retries": samples["retries"],
            "bytes_sent": BYTES_SENT.amount(samples),
            "bytes_received": samples["received"],
        }
        metadata = self._metadata
        has_tokens = metadata.streams or metadata.has_scenario or self._plan.has_chat
        if has_tokens or metadata.spec.get("target") is None:
            columns |= {
                "first_chunk_ms": _ms("first_chunk", samples, samples["first_chunk"] > 0),
                "first_token_ms": _ms("first_token", samples, samples["first_token"] > 0),
                "output_tokens": samples["tokens"],
                "input_tokens": np.where(samples["input_tokens"], samples["input_tokens"], _NONE),
                "cached_tokens": np.where(samples["cached"], samples["cached"] - 1, _NONE),
                "first_answer_ms": _ms("first_answer", samples, samples["first_answer"] > 0),
                "per_token_ms": _ms("per_token", samples, samples["later_tokens"] > 0),
            }
        if self._plan.has_stored_rows:
            columns["trace_row"] = np.array(
                list(map(self._plan.place_of, samples["pick"].tolist()))
            )
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        option = orjson.OPT_APPEND_NEWLINE
        return b"".join(
            [orjson.dumps(dict(zip(columns, row, strict=True)), None, option) for row in rows]
        )


def _name_arrays(names: Names) -> tuple[np.ndarray, np.ndarray]:
    return np.array(names.requests(), object), np.array(names.models(), object)


def _ms(name: str, samples: Samples, known: np.ndarray) -> np.ndarray:
    """One time of each sample, failures included. It is NaN, written as null, where not `known`."""
    nanoseconds = TIMES[name].nanoseconds
    assert nanoseconds
    return np.where(known, microseconds(nanoseconds(samples)) / 1000, np.nan)
