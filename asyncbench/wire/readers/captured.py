"""Checks a reply against the one that Data Capture recorded."""

import csv
import io
import json
import math
from itertools import zip_longest
from typing import Any

from asyncbench.core.bodies.base import CapturedReply
from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome

CODE = "expect.captured"
DIFFERS = "The reply differs from the captured one"
_SHOWN_CHARACTERS = 80
_ABSENT = object()


def captured_miss(
    captured: CapturedReply, tolerance: float, status: int, body: bytearray
) -> Failure | None:
    """The first difference, if there is one. Numbers in JSON or CSV may differ by `tolerance`."""
    if body == captured.data:
        return None
    read = _csv_rows if captured.is_csv else _json_values
    try:
        where = _difference(read(captured.data), read(bytes(body)), tolerance, "")
    except (ValueError, ArithmeticError, RecursionError, csv.Error):
        where = f": it has {len(body):,} other bytes, where that has {len(captured.data):,}"
    return Failure(Outcome.BAD_RESPONSE, status, CODE, DIFFERS + where) if where else None


def _json_values(data: bytes) -> Any:
    """One document, or those of JSON Lines. Unlike orjson, json reads a model's NaN."""
    try:
        return json.loads(data)
    except json.JSONDecodeError:
        return tuple(json.loads(line) for line in data.splitlines() if line.strip())


def _csv_rows(data: bytes) -> list[list[float | str]]:
    rows = csv.reader(io.StringIO(data.decode().rstrip("\r\n"), newline=""))
    return [list(map(_number_or_text, row)) for row in rows]


def _number_or_text(cell: str) -> float | str:
    try:
        return cell if "_" in cell else float(cell)
    except ValueError:
        return cell


def _difference(wanted: Any, found: Any, tolerance: float, path: str) -> str:
    """Where and how the two first differ, or an empty string."""
    inner: Any
    if type(wanted) in (int, float) and type(found) in (int, float):
        are_nan = wanted != wanted and found != found
        is_close = tolerance and math.isclose(wanted, found, rel_tol=tolerance)
        return "" if wanted == found or are_nan or is_close else _told(wanted, found, path)
    if type(wanted) is not type(found):
        return _told(wanted, found, path)
    if isinstance(wanted, dict):
        inner = (
            (wanted.get(key, _ABSENT), found.get(key, _ABSENT), f"{path}.{key}")
            for key in wanted | found
        )
    elif isinstance(wanted, list | tuple):
        pairs = enumerate(zip_longest(wanted, found, fillvalue=_ABSENT))
        inner = ((one, other, f"{path}[{at}]") for at, (one, other) in pairs)
    else:
        return "" if wanted == found else _told(wanted, found, path)
    differences = (_difference(one, other, tolerance, at) for one, other, at in inner)
    return next(filter(None, differences), "")


def _told(wanted: Any, found: Any, path: str) -> str:
    was, now = (
        "nothing" if each is _ABSENT else json.dumps(each)[:_SHOWN_CHARACTERS]
        for each in (wanted, found)
    )
    return f"{' at ' + path.removeprefix('.') if path else ''}: wanted {was}, found {now}"
