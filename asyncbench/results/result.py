"""A run's result as users hold it, with its tables as flat rows, and loading it from a folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import PrivateAttr

from asyncbench.core import rendering
from asyncbench.core.errors import Note, ResultError
from asyncbench.results import files
from asyncbench.results.extras import Extras
from asyncbench.results.failures import read_failures, save_failures
from asyncbench.results.model import FailedRequest, Record, Reportable, ResultData
from asyncbench.results.sample_log import SampleSource, remove_samples
from asyncbench.results.saved.backup import backups_in
from asyncbench.results.saved.checks import Damage, check_result, refusing_damage
from asyncbench.spec.problems import printable

ResultTable = Literal[
    "total",
    "warmup",
    "stages",
    "by_model",
    "by_request",
    "by_variant",
    "by_tag",
    "metrics",
    "scenarios",
    "workers",
    "error_details",
    "failures",
    "timeline",
    "rules",
    "samples",
]

_LONG_TABLES = ("by_model", "timeline", "intervals")
_NAME_COLUMNS = {
    "by_model": "model",
    "by_request": "request",
    "by_variant": "variant",
    "metrics": "metric",
}


class UnknownTable(ResultError, ValueError):
    """A table that `rows` does not have. It holds the name, and the known ones."""

    def __str__(self) -> str:
        return f"There is no table {self.args[0]!r}. Use one of {', '.join(self.args[1])}."


@dataclass(frozen=True)
class _WholeFailures:
    """The lines of failures.jsonl, where they say more than the result may. All compare equal."""

    lines: list[FailedRequest] | None = field(default=None, compare=False)


class Result(ResultData, Reportable):
    """The figures and the verdict of one run. Its attributes are the keys of result.json."""

    _samples: SampleSource = PrivateAttr(default_factory=SampleSource)
    _whole_failures: _WholeFailures = PrivateAttr(default_factory=_WholeFailures)

    def rows(self, table: ResultTable) -> list[dict[str, Any]]:
        """A table as flat dicts, ready for a data frame."""
        if table != "samples":
            return flat_rows(self, table)
        if not self._has_samples:
            raise ResultError("This run kept no samples. Set report.samples = true in its spec.")
        return self._samples.rows(self._answered_requests)

    def assert_passed(self) -> None:
        """Raises AssertionError, with the reasons and the table of rules, unless the run passed."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if self.verdict.status != "passed":
            raise AssertionError(rendering.render(self, "assertion"))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes result.json and report.html, and any failures.jsonl and samples.jsonl."""
        try:
            self.save_figures(Path(folder))
            page = rendering.render(self, "html")
            files.write_atomically(Path(folder, files.REPORT), page.encode(), sync=False)
        except OSError as error:
            raise files.write_error(Path(folder), error) from error

    @property
    def _has_samples(self) -> bool:
        return bool(self.spec.get("report", {}).get("samples"))

    @property
    def _answered_requests(self) -> int | None:
        """How many samples must be neither dropped nor cancelled, if that is known."""
        notes = (*self.verdict.reasons, *self.verdict.warnings)
        if any(note.code in ("recovered", "write_failed") for note in notes):
            return None
        parts = filter(None, (self.total, self.warmup))
        return sum(part.ok + part.errors - part.outcomes.get("dropped", 0) for part in parts)

    def save_figures(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        content = chain(files.readable_json(self._document()), [b"\n"])
        files.write_atomically(folder / files.RESULT, content)
        save_failures(folder, self._whole_failures.lines or self.failures)
        if self._has_samples:
            self._samples.save(folder / files.SAMPLES)
        else:  # another run's would pass for this one's
            remove_samples(folder / files.SAMPLES)

    def _document(self) -> dict[str, Any]:
        """`to_dict`, with the rows of long tables left as records, to be written one by one."""
        tables = {name: getattr(self, name) for name in _LONG_TABLES}
        emptied = {name: type(table)() for name, table in tables.items()}
        verdict = self.verdict.model_copy(update={"rules": []})
        document = self.model_copy(update=emptied | {"verdict": verdict}).to_dict() | tables
        document["verdict"]["rules"] = self.verdict.rules
        return document

    def __repr__(self) -> str:
        total = self.total
        latency = total.latency_ms
        times = f", p50 {latency.p50:,.1f} ms, p99 {latency.p99:,.1f} ms" if latency.count else ""
        return (
            f"<Result {self.name!r} {self.verdict.status}: {total.requests:,} requests in "
            f"{total.duration_s:,.1f} s, {total.throughput:,.1f} ok/s{times}, "
            f"{total.errors:,} errors>"
        )


def make_result(
    fields: dict[str, Any],
    samples: SampleSource | None = None,
    whole_failures: list[FailedRequest] | None = None,
) -> Result:
    """A result with these fields, which knows its samples, and any failures that it withholds."""
    result = Result.model_validate(fields)
    result._samples = samples or SampleSource()
    result._whole_failures = _WholeFailures(whole_failures)
    return result


def extended(result: Result, extras: Extras | None = None, warnings: Iterable[Note] = ()) -> Result:
    """A new result with these extras and warnings too. The one given is left as it is."""
    every_warning = list(dict.fromkeys([*result.verdict.warnings, *warnings]))
    verdict = result.verdict.model_copy(update={"warnings": every_warning})
    return result.model_copy(update={"extras": result.extras | (extras or {}), "verdict": verdict})


def load_result(path: str | os.PathLike[str]) -> Result:
    """Opens a result folder, or its result.json. A killed run is rebuilt from its intervals."""
    path = Path(path)
    if path.is_dir():
        held = [name for name in (files.RESULT, files.INTERVALS) if (path / name).is_file()]
        if not held:
            raise ResultError(
                f"{path} holds neither {files.RESULT} nor {files.INTERVALS}. "
                + (_about_backups(path) or "Name the folder of a single run.")
            )
        path /= held[0]
    samples = SampleSource.at(path.with_name(files.SAMPLES))
    if path.suffix == ".jsonl" and path.is_file():
        result = _rebuilt(path, samples)
    else:
        with refusing_damage(path, "result", files.how_to_mend(path)):
            check_result(result := make_result(files.read_saved(path), samples))
    if any(each.trace_row for each in result.failures):  # or saving it again would lose them
        whole = read_failures(path.parent) or []
        if [each.t_s for each in whole] == [each.t_s for each in result.failures]:
            result._whole_failures = _WholeFailures(whole)
    return result


def _rebuilt(path: Path, samples: SampleSource) -> Result:
    from asyncbench.results.saved.journal import UNREADABLE, recover
    from asyncbench.results.summary import summarize

    totals, run_info = recover(path)
    if told := _about_backups(path.parent):
        run_info.warnings.append(Note("earlier_result", told))
    with refusing_damage(path, "journal", files.how_to_mend(path)):
        try:
            result = make_result(summarize(totals, run_info), samples)
        except (*UNREADABLE, OSError) as error:  # a time out of range is an OSError
            raise Damage("its lines do not fit its first line, or one another") from error
        check_result(result)
    return result


def _about_backups(folder: Path) -> str:
    places = " and ".join(printable(str(each)) for each in backups_in(folder))
    return places and f"What the folder held before it was forced is in {places}."


def flat_rows(result: ResultData, table: str) -> list[dict[str, Any]]:
    if table not in get_args(ResultTable):
        raise UnknownTable(table, get_args(ResultTable))
    if table == "by_tag":
        return [
            {"tag": key, "value": value} | flatten(stats)
            for key, values in result.by_tag.items()
            for value, stats in values.items()
        ]
    content = result.verdict.rules if table == "rules" else getattr(result, table)
    if isinstance(content, dict):
        return [{_NAME_COLUMNS[table]: name} | flatten(row) for name, row in content.items()]
    if isinstance(content, list):
        return [flatten(row) for row in content]
    return [flatten(content)] if content else []


def flatten(record: Record) -> dict[str, Any]:
    """Nested figures get dotted names, like "latency_ms.p99". A ramp has "rate" and "end_rate"."""
    fields = record.to_dict()
    for left_out in ("by_request", "hdr", "curve"):
        fields.pop(left_out, None)
    flat = {"name": fields.pop("name")} if "name" in fields else {}
    for name, value in fields.items():
        if name == "rate_by_request":
            for request, rate in value.items():
                if isinstance(rate, list):
                    rate, *_, flat[f"end_{name}.{request}"] = rate
                flat[f"{name}.{request}"] = rate
        elif isinstance(value, dict):
            flat |= {f"{name}.{part}": figure for part, figure in value.items() if part != "hdr"}
        elif isinstance(value, list):
            flat[name], flat[f"end_{name}"] = value
        else:
            flat[name] = value
    return flat
