"""Learns how a server counts one request's prompts, from a few calls."""

from collections.abc import Generator
from typing import NamedTuple

from asyncbench.chat.text import OPENING_WORDS
from asyncbench.chat.writer import PromptWriter
from asyncbench.core.bodies.chat import DEFAULT_INPUT, PromptScale

_SAMPLE_WORDS = (40, 2_000)
_UNEVEN_SAMPLES = 8  # where words differ in their tokens, one sample says little
_LIKELY_TOKENS_A_WORD = (0.1, 10)
_CUT_SHARE = 0.75


class CalibrationCall(NamedTuple):
    body: bytes
    is_first: bool = False  # the shortest, so its length cannot be why it is refused


class PromptWasCut(Exception):
    """The server counted far fewer of the longest prompt's tokens than it has."""


def calibrate(writer: PromptWriter) -> Generator[CalibrationCall, int, None]:
    """Yields each call, is sent the server's count for it or 0, and sets the writer's scale.

    Short prompts give the tokens of the template and of a word. The last call is the longest
    that the run can make, which the server must accept.
    """
    chat = writer.chat
    is_real_text = bool(chat.dataset) and not chat.sends_dataset
    row_tokens = chat.longest_row.input_tokens if chat.longest_row else None
    most_tokens = row_tokens or (chat.input_tokens or DEFAULT_INPUT).high
    # A word may be several tokens, and a sample must not be what passes the server's limit.
    words = min(max(most_tokens // 3, _SAMPLE_WORDS[0]), _SAMPLE_WORDS[1])
    counts: list[tuple[float, int]] = []
    for size in [OPENING_WORDS] + [words] * _UNEVEN_SAMPLES:
        body, sent_words = writer.sample(size)
        if not (tokens := (yield CalibrationCall(body, is_first=not counts))):
            break
        counts.append((sent_words, tokens))
        if not is_real_text and (fitted := _fit(counts)) and fitted.per_word == 1:
            break
    scale = _fit(counts)
    writer.scale = scale or PromptScale()

    body, asked = writer.longest()
    tokens = yield CalibrationCall(body)
    if not (tokens and asked.input_tokens):
        return
    if not scale:  # one count cannot tell the template from the words
        writer.scale = _fit([(0, 0), (asked.input_tokens, tokens)]) or writer.scale
        return
    if tokens < _CUT_SHARE * asked.input_tokens and not is_real_text:
        raise PromptWasCut(f"it counted {tokens:,} of about {asked.input_tokens:,} tokens")
    sent_words = scale.words_in(asked.input_tokens - scale.overhead)
    if sent_words > words + OPENING_WORDS:
        writer.scale = _fit([*counts, (sent_words, tokens)]) or scale


def _fit(counts: list[tuple[float, int]]) -> PromptScale | None:
    """The line from the first count through the mean of the others, if it is a likely one."""
    if len(counts) < 2:
        return None
    (first_words, first_tokens), *others = counts
    more_words = sum(words - first_words for words, _ in others)
    per_word = sum(tokens - first_tokens for _, tokens in others) / more_words
    if not _LIKELY_TOKENS_A_WORD[0] < per_word < _LIKELY_TOKENS_A_WORD[1]:
        return None
    return PromptScale(first_tokens - first_words * per_word, per_word)
