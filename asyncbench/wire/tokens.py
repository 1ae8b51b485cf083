"""Finds generated text in a stream of SSE or JSON Lines, in the OpenAI, TGI and LMI formats."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import orjson

from asyncbench.core.units import KIB, MIB

_LONGEST_LINE = MIB
_SHORT_LINE = 4 * KIB  # parsing a longer one again at every read would hold up the loop
_OPENING = re.compile(r"\s*(?:data:\s*)?(?=\{)")
_LENIENT = json.JSONDecoder(strict=False)
_DELTA_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")


class TokenCounter:
    def __init__(self, on_text: Callable[[bytes], None] | None = None) -> None:
        self.first_at = self.last_at = 0
        self.error: str | None = None
        self._on_text = on_text
        self._pieces = 0
        self._reported: int | None = None
        self._partial_line = b""
        self._is_error_event = False

    @property
    def tokens(self) -> int:
        return self._pieces if self._reported is None else self._reported

    def feed(self, data: bytes, now: int) -> None:
        if not self._partial_line and data[-3:] == b"}\n\n" and data[:5] == b"data:":
            try:
                message = orjson.loads(data[5:])
            except orjson.JSONDecodeError:
                pass
            else:  # as nearly always, the part is one whole event
                self._read_message(message, now)
                return
        # A part can end anywhere, even inside a character, so only whole lines are decoded.
        *lines, rest = (self._partial_line + data).replace(b"\r", b"\n").split(b"\n")
        for line in lines:
            if line and (unread := self._read_objects(line, now)):
                self._read_other(unread)
        # Some servers end a line only when the next begins, or never. A whole object need not wait.
        if rest.endswith(b"}") or (len(rest) < _SHORT_LINE and b"}" in rest):
            rest = self._read_objects(rest, now)
        self._partial_line = rest if len(rest) <= _LONGEST_LINE else b""

    def finish(self) -> None:
        self._read_other(self._partial_line)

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

    def _read_other(self, line: bytes) -> None:
        if line.startswith(b"event:"):
            self._is_error_event = line[6:].strip() == b"error"
        elif self._is_error_event and line.startswith(b"data:"):
            self.error = self.error or line[5:].decode(errors="replace").strip()

    def _read_message(self, message: dict[str, Any], now: int) -> None:
        has_failed = self._is_error_event or message.get("object") == "error"
        try:
            if choices := message.get("choices"):
                for choice in choices:
                    self._count(_choice_text(choice), now)
                    has_failed = has_failed or choice.get("finish_reason") == "error"
            else:
                for text in _texts(message):
                    self._count(text, now)
        except (AttributeError, TypeError):
            pass  # it has a known key, but is some other format
        if (summary := message.get("usage") or message.get("details")) and isinstance(
            summary, dict
        ):
            count = summary.get("completion_tokens", summary.get("generated_tokens"))
            if isinstance(count, int) and 0 < count < 2**31:
                self._reported = count
            has_failed = has_failed or summary.get("finish_reason") == "error"
        if error := message.get("error") or (has_failed and (message or "error")):
            self.error = self.error or _describe(error)

    def _count(self, text: object, now: int) -> None:
        if text and isinstance(text, str):
            self._pieces += 1
            self.first_at, self.last_at = self.first_at or now, now
            if self._on_text:
                self._on_text(text.encode(errors="replace"))


def _texts(message: dict[str, Any]) -> list[Any]:
    """The pieces of text in a message of TGI or LMI."""
    if token := message.get("token"):
        return [] if token.get("special") or token.get("special_token") else [token.get("text")]
    outputs = message.get("outputs")
    return outputs if isinstance(outputs, list) else []


def _choice_text(choice: dict[str, Any]) -> Any:
    delta = choice.get("delta")
    if not delta:
        return choice.get("text")
    for field in _DELTA_FIELDS:
        if text := delta.get(field):
            return text
    for call in delta.get("tool_calls") or [{"function": delta.get("function_call")}]:
        function = call.get("function") or {}
        if text := function.get("arguments") or function.get("name"):
            return text
    return None


def _describe(error: Any) -> str:
    if isinstance(error, dict) and error.get("message"):
        error = error["message"]
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
