"""Reads the token counts of a trace's rows, which set the lengths of `chat` bodies."""

import math
import re
from typing import Any

from asyncbench.core import limits
from asyncbench.core.bodies.chat import BLOCK_TOKENS, RowLengths
from asyncbench.planning.tables.numbers import number_readings
from asyncbench.planning.tables.table import DataFile
from asyncbench.spec.problems import BadValue

LENGTH_HEADINGS = {
    "input_tokens": (
        "input_tokens",
        "input_length",
        "prompt_tokens",
        "ContextTokens",
        "Request tokens",
    ),
    "output_tokens": (
        "output_tokens",
        "output_length",
        "completion_tokens",
        "GeneratedTokens",
        "Response tokens",
    ),
    "hash_ids": ("hash_ids",),
}
_PLAIN = re.compile(r"[0-9]{1,9}")
_ID = re.compile(r"(-?[0-9]{1,20})(?:\.0)?")
_BETWEEN_IDS = re.compile(r"[\s,;]+")
_COMPARED_ROWS = 100


def read_lengths(table: DataFile, row: int) -> RowLengths:
    """Raises SpecError."""
    input_tokens, output_tokens = (
        _count(table, column, row) for column in ("input_tokens", "output_tokens")
    )
    hash_ids = _hash_ids(table, row)
    if input_tokens and len(hash_ids) > math.ceil(input_tokens / BLOCK_TOKENS):
        doubt = (
            f"has more hash_ids than blocks of {BLOCK_TOKENS} tokens, and only the first are used"
        )
        table.warn("", table.lines[row], doubt)
    return RowLengths(input_tokens, output_tokens, hash_ids)


def _cell(table: DataFile, column: str, row: int) -> Any:
    cell = table.columns[column][row] if column in table.columns else None
    return (cell.strip() or None) if isinstance(cell, str) else cell


def _count(table: DataFile, column: str, row: int) -> int | None:
    if (cell := _cell(table, column, row)) is None:
        if column in table.columns:
            table.warn("", table.lines[row], f"has no {column}, and is sent with the spec's")
        return None
    counts = _whole_readings(cell)
    # 1,000 is a thousand, unless its column may be written with three decimals.
    if len(counts) > 1 and all(map(_may_have_decimals, table.columns[column][:_COMPARED_ROWS])):
        cause = "is ambiguous: the mark may be for thousands or for decimals"
        raise table.bad_cell(column, row, BadValue(cell, cause, "write plain numbers, like 1000"))
    if not counts or not 0 <= (count := max(counts)) <= limits.TOKENS:
        cause = f"must be a whole number of tokens, up to {limits.TOKENS:,}"
        fix = f"correct it, or leave the column out with columns = {{ {column} = false }}"
        raise table.bad_cell(column, row, BadValue(cell, cause, fix))
    if not count:  # as BurstGPT marks a request that failed
        table.warn("", table.lines[row], f"has 0 {column}, and is sent with 1")
    return count or 1


def _whole_readings(cell: Any) -> set[int]:
    if _PLAIN.fullmatch(text := str(cell)):
        return {int(text)}
    return {int(each) for each in number_readings(text) if each.is_integer()}


def _may_have_decimals(cell: Any) -> bool:
    return not cell or str(cell).strip().endswith((".000", ",000"))


def _hash_ids(table: DataFile, row: int) -> tuple[int, ...]:
    cell = _cell(table, "hash_ids", row)
    text = " ".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else str(cell)
    ids = [_ID.fullmatch(each) for each in _BETWEEN_IDS.split(text.strip("[]")) if each]
    if not all(ids):
        fix = "write it like [0, 1, 2], or leave the column out with columns = { hash_ids = false }"
        error = BadValue(text, "must be a list of whole numbers", fix)
        raise table.bad_cell("hash_ids", row, error)
    return tuple(int(each[1]) % 2**63 for each in ids if each)
