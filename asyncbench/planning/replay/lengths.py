"""Reads the token counts of a trace's rows, which set the lengths of `chat` bodies."""

import math
import re
from typing import Any

from asyncbench.core import limits
from asyncbench.core.bodies.chat import BLOCK_TOKENS, RowLengths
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
_WHOLE = re.compile(r"([0-9]{1,9}|[0-9]{1,3}(?:[,.' \xa0\u202f][0-9]{3}){1,2})(?:[.,]0{1,2})?")
_IDS = re.compile(r"\[?\s*(?:-?[0-9]{1,20}(?:[\s,;]+|(?=\]|$)))*\]?")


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
    digits = _WHOLE.fullmatch(str(cell)) if type(cell) is str or _is_whole(cell) else None
    if not digits or (count := int(re.sub(r"\D", "", digits[1]))) > limits.TOKENS:
        cause = f"must be a whole number of tokens, up to {limits.TOKENS:,}"
        fix = f"correct it, or leave the column out with columns = {{ {column} = false }}"
        raise table.bad_cell(column, row, BadValue(cell, cause, fix))
    if not count:  # as BurstGPT marks a request that failed
        table.warn("", table.lines[row], f"has 0 {column}, and is sent with 1")
    return count or 1


def _is_whole(cell: Any) -> bool:
    return type(cell) is int or (type(cell) is float and cell.is_integer())


def _hash_ids(table: DataFile, row: int) -> tuple[int, ...]:
    cell = _cell(table, "hash_ids", row)
    if isinstance(cell, str) and _IDS.fullmatch(cell):
        return tuple(int(each) % 2**63 for each in re.findall(r"-?[0-9]+", cell))
    if cell is None or (isinstance(cell, list) and all(type(each) is int for each in cell)):
        return tuple(each % 2**63 for each in cell or ())
    fix = "write it like [0, 1, 2], or leave the column out with columns = { hash_ids = false }"
    raise table.bad_cell("hash_ids", row, BadValue(cell, "must be a list of whole numbers", fix))
