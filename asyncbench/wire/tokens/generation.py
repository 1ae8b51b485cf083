"""The text that one stream has generated: its pieces, their times, and the server's counts."""

from array import array
from collections.abc import Callable
from typing import Final

from asyncbench.wire.tokens.messages import as_text
from asyncbench.wire.tokens.usage import PromptUsage, Usage

_LONGEST_WORD: Final = 8  # characters; looking for several words in less is not worth the time
_MARKERS = 4  # tokens that a server counts and never sends, such as </think> and the end of text
_UNLIKE_PIECES = 1.5  # pieces of reasoning that hold this many times the answer's tokens hide some


class Generation:
    """What a stream has given so far. A piece is a run of text that came in one message."""

    def __init__(self, on_text: Callable[[bytes], None] | None = None) -> None:
        self.pieces = self.first_at = self.last_at = 0
        self.piece_times = array("q")
        self.arrivals: list[int] = []  # an instant for each token that has surely come
        self.answer_at = self.answer_start = 0  # the first text that is not reasoning: when, where
        self.usage: Usage | None = None
        self.prompt_usage: PromptUsage | None = None
        self.finish_reason: str | None = None
        self.has_generated = False  # a token with no text, or a `finish_reason`, shows it too
        self.has_ending = False  # a `finish_reason`, or the `generated_text` of TGI and LMI
        self.hints_at_reasoning = False  # that is empty or encrypted
        self._on_text = on_text
        self._text_bytes = self._first_bytes = self._reasoning_pieces = 0
        # Tokens with no text: before the first piece, and since the last.
        self._textless_before = self._textless_since = 0
        self._counted_at_first: int | None = None
        self._is_thinking = self._has_thought = False  # between <think> and </think>; past it
        self._ended_choices = 0
        self._tokens_by_choice: dict[int, int] = {}

    @property
    def tokens(self) -> int:
        return self.pieces if self.usage is None else self.usage.tokens

    def add(self, text: object, now: int, is_reasoning: bool = False) -> bool:
        """Counts a piece, and says whether this was one."""
        if not (text and isinstance(text, str)):
            return False
        size = len(text) if text.isascii() else len(text.encode("utf-8", "replace"))
        if is_reasoning:
            self._reasoning_pieces += 1
        elif not self.answer_at and not self._is_inline_reasoning(text):
            self.answer_at, self.answer_start = now, self._text_bytes
        if not self.pieces:
            self.first_at, self._first_bytes, self.has_generated = now, size, True
            self._textless_before = self._textless_since
        self.pieces += 1
        self.last_at, self._textless_since = now, 0
        self._text_bytes += size
        self.piece_times.append(now)
        self.arrivals.append(now)
        if len(text) > _LONGEST_WORD:
            self.arrivals += [now] * (len(text.split()) - 1)
        if self._on_text:
            self._on_text(text.encode("utf-8", "replace"))
        return True

    def add_textless(self) -> None:
        self._textless_since += 1
        self.has_generated = True

    def end(self, reason: object = None) -> None:
        """Notes that the server said the stream, or one of its choices, was complete."""
        self.has_generated = self.has_ending = True
        self._ended_choices += 1
        if reason and isinstance(reason, str):
            self.finish_reason = as_text(reason)

    def set_usage(self, usage: Usage, *, with_first_piece: bool) -> None:
        self.usage, self.has_generated = usage, True
        if with_first_piece:
            self._counted_at_first = usage.tokens
        if self._ended_choices:
            self._tokens_by_choice[self._ended_choices] = usage.tokens

    def finish(self) -> None:
        """Adds up the counts of a server that gave one for each choice, as llama.cpp does."""
        if self.usage and len(self._tokens_by_choice) > 1 and self.usage.tokens < self.pieces:
            self.usage = self.usage._replace(tokens=sum(self._tokens_by_choice.values()))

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

    def _is_inline_reasoning(self, text: str) -> bool:
        """A server with no parser for reasoning leaves it in the text, between two tags."""
        self._is_thinking |= not self.pieces and text.lstrip().startswith("<think>")
        if self._is_thinking:
            _, closing, text = text.partition("</think>")
            self._is_thinking, self._has_thought = not closing, True
        return self._has_thought and not text.strip()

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
        is_hinted = self.hints_at_reasoning and not self._reasoning_pieces
        has_too_little_text = sent > self._text_bytes + _MARKERS  # a token is at least a byte
        return None if has_too_little_text or (is_hinted and usage.reasoning is None) else sent

    def _is_reasoning_abridged(self, tokens: int, reasoning: int) -> bool:
        answer_pieces = self.pieces - self._reasoning_pieces
        if not answer_pieces:
            return False
        tokens_a_piece = max(1, (tokens - reasoning) / answer_pieces)
        return reasoning - _MARKERS > _UNLIKE_PIECES * tokens_a_piece * self._reasoning_pieces
