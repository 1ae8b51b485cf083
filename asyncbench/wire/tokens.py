"""Counts and times the generated text of a stream, in the OpenAI, TGI and LMI formats."""

import re
from collections.abc import Callable

from asyncbench.core import limits
from asyncbench.wire import messages
from asyncbench.wire.lines import LineReader
from asyncbench.wire.messages import JsonObject, Usage

_NO_CONTENT = re.compile(rb":|(?:id|retry):|(?:data:\s*)?(?:\[DONE\])?$")
_CUT_OBJECT = re.compile(rb'(?:data:\s*)?\{\s*"')
_ERROR_KEY = re.compile(rb'"error"\s*:\s*[{\["][^}\]"]|"error"\s*:\s*[{\[]"')
_LONGEST_WORD = 8  # characters; looking for several words in less is not worth the time
_MARKERS = 4  # tokens that a server counts and never sends, such as </think> and the end of text
_UNLIKE_PIECES = 1.5  # pieces of reasoning that hold this many times the answer's tokens hide some


class TokenCounter(LineReader):
    """Reads one stream. A piece is a run of text that the server sent in one message."""

    def __init__(self, on_text: Callable[[bytes], None] | None = None) -> None:
        super().__init__()
        self.first_at = self.last_at = 0
        self.arrivals: list[int] = []  # an instant for each token that has surely come
        self.pieces = 0
        self.usage: Usage | None = None
        self.error: str | None = None
        self.is_known_format = False
        self.has_generated = False  # a token with no text, or a `finish_reason`, shows it too
        self.has_ending = False  # a `finish_reason`, or the `generated_text` of TGI and LMI
        self.has_other_format = False
        self.unreadable = 0
        self.first_unreadable = b""
        self._on_text = on_text
        self._text_bytes = self._first_bytes = self._reasoning_pieces = 0
        # Tokens with no text: before the first piece, and since the last.
        self._textless_before = self._textless_since = 0
        self._counted_at_first: int | None = None
        self._hints_at_reasoning = self._is_error_event = self._is_dynamic_batch = False
        self._trailing_text = b""

    @property
    def tokens(self) -> int:
        return self.pieces if self.usage is None else self.usage.tokens

    def finish(self) -> None:
        super().finish()
        self.has_other_format |= self._has_skipped
        if self._is_error_event:
            self._fail("An error event with no data")
        if self._trailing_text:  # LMI's dynamic batch ends with the bare text of an exception
            self._fail(self._trailing_text.decode(errors="replace"))

    def later_tokens(self) -> int | None:
        """How many tokens came after the first piece, or None if unsent ones make that unknown."""
        if self.usage is None:
            return self.pieces - 1
        total = self.usage.tokens
        if self._counted_at_first is not None:
            later = total - self._counted_at_first - self._textless_since
        elif (sent := self._sent_tokens(self.usage)) is None:
            return None
        else:
            later = sent - max(1, round(sent * self._first_bytes / self._text_bytes))
        return max(later, self.pieces - 1)

    def _sent_tokens(self, usage: Usage) -> int | None:
        """How many of the server's tokens lie between the first piece and the last."""
        sent = usage.tokens - self._textless_since
        if usage.reasoning and not self._reasoning_pieces:
            if usage.tokens - usage.reasoning >= self.pieces - _MARKERS:  # else it is in `content`
                sent -= usage.reasoning
        elif usage.reasoning and self._is_reasoning_abridged(usage.tokens, usage.reasoning):
            return None
        else:
            sent -= self._textless_before
        if sent <= self.pieces + _MARKERS:
            return sent
        is_hinted = self._hints_at_reasoning and not self._reasoning_pieces
        has_too_little_text = sent > self._text_bytes + _MARKERS  # a token is at least a byte
        return None if has_too_little_text or (is_hinted and usage.reasoning is None) else sent

    def _is_reasoning_abridged(self, tokens: int, reasoning: int) -> bool:
        answer_pieces = self.pieces - self._reasoning_pieces
        if not answer_pieces:
            return False
        tokens_a_piece = max(1, (tokens - reasoning) / answer_pieces)
        return reasoning - _MARKERS > _UNLIKE_PIECES * tokens_a_piece * self._reasoning_pieces

    def _read_message(self, message: JsonObject, now: int) -> None:
        pieces_before = self.pieces
        try:
            if (choices := message.get("choices")) is not None:
                for choice in choices:
                    self._read_choice(choice, now)
            else:
                self._read_tgi_or_lmi(message, now)
        except (AttributeError, TypeError):  # it has a known key, but is some other format
            self.has_other_format = True
        if self._is_error_event:
            self._fail(messages.describe(message.get("error") or message))
        if self.pieces > pieces_before and not (
            message.get("usage") or message.get("details") or message.get("error")
        ):
            return  # as nearly always, it held text and nothing else
        self._fail(messages.failure_in(message))
        if usage := messages.usage_in(message):
            self.usage, self.has_generated = usage, True
            if self.pieces and not pieces_before:
                self._counted_at_first = usage.tokens

    def _read_choice(self, choice: JsonObject, now: int) -> None:
        if reason := choice.get("finish_reason"):
            self.has_generated = self.has_ending = True
            self._fail(messages.failure_of_reason(reason))
        if (delta := choice.get("delta")) is not None and (delta or "text" not in choice):
            if not self._count(delta.get("content"), now):
                self._read_other_delta(delta, now, is_last=bool(reason))
        elif "text" in choice:
            if not (self._count(choice["text"], now) or reason):
                self._count_textless()
        elif "message" in choice or not reason:  # a whole reply has `message`
            self.has_other_format = True
            return
        self.is_known_format = True

    def _read_other_delta(self, delta: JsonObject, now: int, *, is_last: bool) -> None:
        if self._count(messages.reasoning_text(delta), now):
            self._reasoning_pieces += 1
        elif not self._count(messages.refusal_or_tool_text(delta), now):
            self._hints_at_reasoning |= messages.hints_at_reasoning(delta)
            if not (is_last or delta.get("role")):
                self._count_textless()

    def _read_tgi_or_lmi(self, message: JsonObject, now: int) -> None:
        if (token := message.get("token")) is not None:
            self.has_ending |= message.get("generated_text") is not None
            is_special = token.get("special") or token.get("special_token")
            if is_special or not self._count(token.get("text"), now):
                self._count_textless()
        elif isinstance(outputs := message.get("outputs"), list):
            if not all(isinstance(text, str) for text in outputs):
                self.has_other_format = True
                return
            self._is_dynamic_batch, self._trailing_text = True, b""
            for text in outputs:
                if not self._count(text, now):
                    self._count_textless()
        else:
            self.has_other_format |= bool(message.keys() - {"usage"})
            return
        self.is_known_format = True

    def _count(self, text: object, now: int) -> bool:
        """Counts a piece, and says whether this was one."""
        if not (text and isinstance(text, str)):
            return False
        encoded = text.encode("utf-8", "replace")
        if not self.pieces:
            self.first_at, self._first_bytes, self.has_generated = now, len(encoded), True
            self._textless_before = self._textless_since
        self.pieces += 1
        self.last_at, self._textless_since = now, 0
        self._text_bytes += len(encoded)
        self.arrivals.append(now)
        if len(text) > _LONGEST_WORD:
            self.arrivals += [now] * (len(text.split()) - 1)
        if self._on_text:
            self._on_text(encoded)
        return True

    def _count_textless(self) -> None:
        self._textless_since += 1
        self.has_generated = True

    def _read_other(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        if field == b"event":
            if self._is_error_event:
                self._fail("An error event with no data")
            self._is_error_event = value.strip() == b"error"
        elif field == b"error" or (field == b"data" and self._is_error_event):
            self._fail(value.decode(errors="replace").strip() or "An error event with no data")
        elif not _NO_CONTENT.match(line):
            self._read_unreadable(line[: limits.ERROR_BODY_BYTES])

    def _read_unreadable(self, line: bytes) -> None:
        is_cut = _CUT_OBJECT.match(line)
        if is_cut and _ERROR_KEY.search(line):
            self._fail(line.decode(errors="replace"))
        elif is_cut or self.is_known_format:
            self.unreadable += 1
            self.first_unreadable = self.first_unreadable or line
            if self._is_dynamic_batch and not is_cut:
                self._trailing_text = self._trailing_text or line
        else:
            self.has_other_format = True

    def _fail(self, error: str | None) -> None:
        if error and not self.error:  # JSON can hold half a character, which cannot be printed
            self.error = error.encode(errors="replace").decode()
