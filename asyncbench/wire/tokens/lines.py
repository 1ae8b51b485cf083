"""Splits a stream of SSE or JSON Lines into JSON objects, and the lines that are none."""

import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any

import orjson

from asyncbench.core.units import KIB, MIB

_LONGEST_LINE = MIB
_SHORT_LINE = 4 * KIB  # parsing a longer one again at every read would hold up the loop
_OPENING = re.compile(r"\s*(?:data:\s*)?(?=\{)")
_UNFINISHED_DATA = re.compile(rb"data:\s*\{")
_LENIENT = json.JSONDecoder(strict=False)


class LineReader(ABC):
    """The base of a reader that is fed a stream's bytes, and takes them a line at a time."""

    def __init__(self) -> None:
        self._has_skipped = False  # a line that was too long
        self._partial_line = b""
        self._partial_at = 0
        self._ends_in_cr = False
        # The `data:` lines of an event whose JSON did not end with the first, and their times.
        self._data_lines: list[tuple[bytes, int]] = []
        self._data_bytes = 0

    @abstractmethod
    def _read_message(self, message: dict[str, Any], now: int) -> None:
        """Takes a JSON object, with the time of its arrival."""

    @abstractmethod
    def _read_other(self, line: bytes) -> None:
        """Takes any other line that is not blank."""

    def feed(self, data: bytes, now: int) -> None:
        is_between_events = not (self._partial_line or self._data_bytes)
        if is_between_events and data.endswith(b"}\n\n") and data.startswith(b"data:"):
            try:
                message = orjson.loads(data[5:])
            except orjson.JSONDecodeError:
                pass
            else:  # as nearly always, the part is one whole event
                self._read_message(message, now)
                return
        if self._ends_in_cr:
            data = data.removeprefix(b"\n")
        self._ends_in_cr = data.endswith(b"\r")
        # A part can end anywhere, even inside a character, so only whole lines are decoded.
        text = (self._partial_line + data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = text.split(b"\n")
        for line in lines:
            self._read_line(line, now)
        # Some servers end a line only when the next begins, or never. A whole object need not wait.
        may_be_whole = rest.endswith(b"}") or (len(rest) < _SHORT_LINE and b"}" in rest)
        if may_be_whole and not self._data_bytes:
            rest = self._read_objects(rest, now)
        if len(rest) > _LONGEST_LINE:
            rest, self._has_skipped = b"", True
        self._partial_line, self._partial_at = rest, now

    def finish(self) -> None:
        """Reads a last line, or a last event, that had no end."""
        self._ends_in_cr = False
        self.feed(b"\n\n", self._partial_at)

    def _read_line(self, line: bytes, now: int) -> None:
        if self._data_bytes:
            if line.startswith(b"data:") and self._data_bytes < _LONGEST_LINE:
                self._hold(line, now)
                return
            self._read_data_lines()
        if line and (unread := self._read_objects(line, now).strip()):
            if _UNFINISHED_DATA.match(unread):
                self._hold(unread, now)
            else:
                self._read_other(unread)

    def _hold(self, line: bytes, now: int) -> None:
        self._data_lines.append((line, now))
        self._data_bytes += len(line)

    def _read_data_lines(self) -> None:
        """Reads the held lines as one object, or if they are not one, each by itself."""
        held, self._data_lines, self._data_bytes = self._data_lines, [], 0
        joined = b"\n".join(line.removeprefix(b"data:") for line, _ in held)
        try:
            message = _LENIENT.decode(joined.decode(errors="surrogateescape"))
        except (ValueError, RecursionError):
            for line, at in held:
                if unread := self._read_objects(line, at).strip():
                    self._read_other(unread)
        else:
            self._read_message(message, held[-1][1])

    def _read_objects(self, line: bytes, now: int) -> bytes:
        """Reads the JSON objects that the line begins with, and gives back what follows them."""
        try:
            message = orjson.loads(line.removeprefix(b"data:"))
        except orjson.JSONDecodeError:
            return self._read_leniently(line, now)
        if not isinstance(message, dict):
            return line
        self._read_message(message, now)
        return b""

    def _read_leniently(self, line: bytes, now: int) -> bytes:
        """Reads what strict JSON forbids: -Infinity, half a character, objects run together."""
        text, at = line.removeprefix(BOM_UTF8).decode(errors="surrogateescape"), 0
        while opening := _OPENING.match(text, at):
            try:
                message, at = _LENIENT.raw_decode(text, opening.end())
            except (ValueError, RecursionError):
                break
            self._read_message(message, now)
        return text[at:].encode(errors="surrogateescape")
