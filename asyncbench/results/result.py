"""A run's result as users hold it, with its tables as flat rows, and loading it from a folder."""

import os
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError

from asyncbench.core import rendering
from asyncbench.core.errors import ResultError
from asyncbench.results import files
from asyncbench.results.model import Record, ResultData
from asyncbench.results.sample_log import SampleSource, remove_samples

_LONG_TABLES = ("by_model", "timeline", "intervals")


_NAME_COLUMNS = {"by_model": "model", "by_request": "request", "by_variant": "variant"}
_TABLES = (
    *("total", "warmup", "stages", *_NAME_COLUMNS),
    *("workers", "error_details", "timeline", "rules"),
)


class Result(ResultData):
    _samples: SampleSource = PrivateAttr(default_factory=SampleSource)

    def rows(self, table: str) -> list[dict[str, Any]]:
        """A table, such as "stages" or "by_model", as flat dicts."""
        return flat_rows(self, table)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes result.json and report.html, and samples.jsonl if the spec asked for it."""
        self.save_figures(Path(folder))
        page = rendering.render(self, "html")
        files.write_atomically(Path(folder, files.REPORT), page.encode(), sync=False)

    def save_figures(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        content = files.readable_json(self.to_dict(), _LONG_TABLES)
        files.write_atomically(folder / files.RESULT, content)
        if self.spec.get("report", {}).get("samples"):
            self._samples.save(folder / files.SAMPLES)
        else:  # another run's would pass for this one's
            remove_samples(folder / files.SAMPLES)

    def __repr__(self) -> str:
        total = self.total
        latency = total.latency_ms
        times = f", p50 {latency.p50:,.1f} ms, p99 {latency.p99:,.1f} ms" if latency.count else ""
        return (
            f"<Result {self.name!r} {self.verdict.status}: {total.requests:,} requests in "
            f"{total.duration_s:,.1f} s, {total.throughput:,.1f} ok/s{times}, "
            f"{total.errors:,} errors>"
        )

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return rendering.render(self, "notebook")


def load_result(path: str | os.PathLike[str]) -> Result:
    """Opens a result folder, or its result.json. A killed run is rebuilt from its intervals."""
    path = Path(path)
    if path.is_dir():
        held = [name for name in (files.RESULT, files.INTERVALS) if (path / name).is_file()]
        if not held:
            raise ResultError(
                f"{path} holds neither {files.RESULT} nor {files.INTERVALS}. "
                "Name the folder of a single run."
            )
        path /= held[0]
    result = _read(path)
    result._samples = SampleSource(path.absolute().with_name(files.SAMPLES))
    return result


def _read(path: Path) -> Result:
    if path.suffix == ".jsonl" and path.is_file():
        from asyncbench.results.journal import recover
        from asyncbench.results.summary import summarize

        return Result(**summarize(*recover(path)))
    try:
        return Result.model_validate(files.read_saved(path))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ResultError(
            f"{path} is not a whole result ({where}: {first['msg']}). "
            "Name a result.json as asyncbench wrote it."
        ) from error


def flat_rows(result: ResultData, table: str) -> list[dict[str, Any]]:
    if table not in _TABLES:
        raise ValueError(f"There is no table {table!r}. Use one of {', '.join(_TABLES)}.")
    content = result.verdict.rules if table == "rules" else getattr(result, table)
    if isinstance(content, dict):
        return [{_NAME_COLUMNS[table]: name} | flatten(row) for name, row in content.items()]
    if isinstance(content, list):
        return [flatten(row) for row in content]
    return [flatten(content)] if content else []


def flatten(record: Record) -> dict[str, Any]:
    """Nested figures get dotted names, like "latency_ms.p99". A ramp has "rate" and "end_rate"."""
    fields = record.to_dict()
    fields.pop("by_request", None)
    flat = {"name": fields.pop("name")} if "name" in fields else {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{part}": figure for part, figure in value.items() if part != "hdr"}
        elif isinstance(value, list):
            flat[name], flat[f"end_{name}"] = value
        else:
            flat[name] = value
    return flat
