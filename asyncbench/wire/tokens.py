"""Finds generated text in a stream of SSE or JSON Lines, in the OpenAI, TGI and LMI formats."""

from collections.abc import Callable
from typing import Any

import orjson

from asyncbench.core.units import MIB

_LONGEST_LINE = MIB
_DELTA_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")


class TokenCounter:
    def __init__(self, on_text: Callable[[bytes], None] | None = None) -> None:
        self.first_at = self.last_at = 0
        self.error: str | None = None
        self._on_text = on_text
        self._pieces = 0
        self._reported: int | None = None
        self._unended = b""
        self._is_error_event = False

    @property
    def tokens(self) -> int:
        return self._pieces if self._reported is None else self._reported

    def feed(self, data: bytes, now: int) -> None:
        # A part can end anywhere, even inside a character, so only whole lines are decoded.
        *lines, rest = (self._unended + data).split(b"\n")
        for line in lines:
            if line:
                self._read_line(line, now)
        # Some servers end a line only when the next begins, or never. A whole object need not wait.
        is_spent = len(rest) > _LONGEST_LINE or (rest.endswith(b"}") and self._read_line(rest, now))
        self._unended = b"" if is_spent else rest

    def _read_line(self, line: bytes, now: int) -> bool:
        if line.startswith(b"data:"):
            line = line[5:]
        elif line.startswith(b"event:"):
            self._is_error_event = line[6:].strip() == b"error"
            return False
        if self._is_error_event and line.strip():
            self.error = self.error or line.decode(errors="replace").strip()
        try:
            message = orjson.loads(line)
        except orjson.JSONDecodeError:
            return False
        if isinstance(message, dict):
            self._read_message(message, now)
        return True

    def _read_message(self, message: dict[str, Any], now: int) -> None:
        try:
            for text in _texts(message):
                if text and isinstance(text, str):
                    self._pieces += 1
                    self.first_at, self.last_at = self.first_at or now, now
                    if self._on_text:
                        self._on_text(text.encode())
        except (AttributeError, TypeError):
            pass  # it has a known key, but is some other format
        if (summary := message.get("usage") or message.get("details")) and isinstance(
            summary, dict
        ):
            count = summary.get("completion_tokens", summary.get("generated_tokens"))
            if isinstance(count, int) and 0 < count < 2**31:
                self._reported = count
            if summary.get("finish_reason") == "error":
                self.error = self.error or _describe(message.get("error") or "Generation failed")
        if error := message.get("error") or (message.get("object") == "error" and message):
            self.error = self.error or _describe(error)


def _texts(message: dict[str, Any]) -> list[Any]:
    if choices := message.get("choices"):
        return [_choice_text(choice) for choice in choices]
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
    return error if isinstance(error, str) else orjson.dumps(error).decode()
