"""A result's tables as flat dicts, ready for a data frame or a spreadsheet."""

from typing import Any

from asyncbench.results.model import Record, ResultData

_NAME_COLUMNS = {"by_model": "model", "by_request": "request", "by_variant": "variant"}
_TABLES = (
    *("total", "warmup", "stages", *_NAME_COLUMNS),
    *("workers", "error_details", "timeline", "rules"),
)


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
