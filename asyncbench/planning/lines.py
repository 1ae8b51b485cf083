"""Finds the bodies in a file that has one on each line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import orjson

from asyncbench.core.errors import Note
from asyncbench.spec.paths import decode, file_refusal, with_plain_line_ends
from asyncbench.spec.problems import printable

_NOT_JSON = (b"#", b"//", b"```")
_LINE = re.compile(rb"[^\r\n]+")


def as_sent(key: str, path: Path, data: bytes) -> bytes:
    """The file's bytes. Only one in UTF-16 or with a byte order mark is turned into plain UTF-8."""
    if json.detect_encoding(data) == "utf-8":
        return data
    return with_plain_line_ends(decode(key, path, data)).encode()


def find_lines(
    key: str, path: Path, data: bytes, warnings: list[Note]
) -> Iterator[tuple[int, int]]:
    """The start and end of each line that is not blank."""
    count, is_array, doubt = 0, False, ""
    is_json_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    for match in _LINE.finditer(data):
        if not (line := match[0].strip()):
            continue
        count += 1
        if not doubt and line.startswith((b"[", b"{")):
            try:
                is_array = isinstance(orjson.loads(line), list)
            except orjson.JSONDecodeError as error:
                if 0 < len(error.doc) <= error.pos:  # it was sound up to the end of the line
                    number = data.count(b"\n", 0, match.start()) + 1
                    doubt = f"has JSON that goes on past line {number:,}"
        elif not doubt and is_json_lines and line.startswith(_NOT_JSON):
            number = data.count(b"\n", 0, match.start()) + 1
            doubt = f"has a comment or a code fence at line {number:,}"
        yield match.span()
    if not count:
        raise file_refusal(key, path, "has no lines", "put one body on each line")
    if count == 1 and is_array:
        doubt = "is one JSON array"
    if doubt:
        message = (
            f"{printable(str(path))} {doubt}, but each line is sent as one body. Put one "
            "whole body on each line (jq -c '.[]' splits an array), or use file to send it all."
        )
        warnings.append(Note("not_json_lines", message))
