"""Counts a file's rows a piece at a time, so that a long one is refused before it is parsed.

Each function yields the count so far. It may miss unusual rows, which the parser then counts.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

_NEWLINE = ord("\n")
_AS_NEWLINE = bytes.maketrans(b"\r", b"\n")
_SPACES = b" \t\v\f"
_NOT_CONTENT = _SPACES + b';,|"`\x1a\x1c\x1d\x1e\x1f'
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'{}"'))
_LONGEST_HEADER = 10_000


def in_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The pieces in UTF-8, if the file is in UTF-16 or starts with a byte order mark."""
    first = next(pieces, b"")
    pieces = chain([first], pieces)
    if (encoding := json.detect_encoding(first)) == "utf-8":
        return pieces
    texts = codecs.iterdecode(pieces, encoding, errors="ignore")
    return (text.replace("\ufeff", "").encode() for text in texts)


def count_lines(pieces: Iterable[bytes]) -> Iterator[int]:
    """The lines that are not blank."""
    count, last = 0, b"\n"
    for piece in pieces:
        text = last + piece.translate(_AS_NEWLINE, _SPACES)
        count += _lines_begun(text)
        last = text[-1:]
        yield count


def count_csv_rows(pieces: Iterable[bytes], header: bytes, *, has_comments: bool) -> Iterator[int]:
    """The rows that are neither empty, comments nor the header row again."""
    header = header.translate(None, _NOT_CONTENT + b"\r\n").removeprefix(codecs.BOM_UTF8)
    starts = [re.escape(mark + header) + b"\n" for mark in (b"", codecs.BOM_UTF8) if header]
    if has_comments:
        starts.append(b"#")
    not_a_row = re.compile(b"\n(?=%s)" % b"|".join(starts))
    count, unfinished = 0, b""
    for piece in chain(_with_rows_on_one_line(pieces), [b"\n"]):
        lines, _, rest = (unfinished + piece.translate(_AS_NEWLINE, _NOT_CONTENT)).rpartition(b"\n")
        unfinished = rest[:_LONGEST_HEADER]
        lines = b"\n%s\n" % lines
        count += _lines_begun(lines) - len(not_a_row.findall(lines))
        yield count


def count_json_records(pieces: Iterable[bytes]) -> Iterator[int]:
    """The objects and strings that are not inside an object, in JSON Lines or in an array."""
    count = depth = 0
    for marks, is_quoted in _with_quoting(_braces_and_quotes(pieces)):
        opens, closes = ((marks == ord(brace)) & ~is_quoted for brace in "{}")
        depths = depth + np.cumsum(opens.view(np.int8) - closes.view(np.int8))
        strings = (marks == ord('"')) & is_quoted & (depths == 0)
        count += int(np.count_nonzero(strings | (opens & (depths == 1))))
        depth = int(depths[-1])
        yield count


def _lines_begun(text: bytes) -> int:
    is_newline = np.frombuffer(text, np.uint8) == _NEWLINE
    return int(np.count_nonzero(is_newline[:-1] & ~is_newline[1:]))


def _with_quoting(pieces: Iterable[bytes]) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.bool_]]]:
    """The bytes of each piece that has any, and whether each stands between quotes."""
    starts_quoted = False
    for piece in filter(None, pieces):
        values = np.frombuffer(piece, np.uint8)
        is_quoted = values == ord('"')
        if is_quoted.any():
            is_quoted = np.logical_xor.accumulate(is_quoted)
        is_quoted ^= starts_quoted
        starts_quoted = bool(is_quoted[-1])
        yield values, is_quoted


def _with_rows_on_one_line(pieces: Iterable[bytes]) -> Iterator[bytes]:
    for values, is_quoted in _with_quoting(piece.translate(_AS_NEWLINE) for piece in pieces):
        flat = values.copy()
        flat[is_quoted & (values == _NEWLINE)] = ord(" ")
        yield flat.tobytes()


def _braces_and_quotes(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Each piece with nothing else in it, and without its escaped quotes."""
    escape = b""
    for piece in pieces:
        text = escape + piece
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if text.endswith(b"\\") else b""
        yield text.translate(None, _NOT_STRUCTURE)
