"""Text of any length, cut from one long text, which is far quicker than drawing each word."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, islice
from random import Random

from asyncbench.chat.words import WORDS

OPENING_WORDS = 4
_MADE_UP_WORDS = 2**15
_MOST_WORDS = 2**18
_RUN_WORDS = 32  # that are taken from one place
# Some languages have no spaces, and a dataset's "word" should be a token or two in any.
_WORD = re.compile(r"\s{0,8}(?:[!-~]{1,8}|\S)")
_ODD_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F)


class Corpus:
    """Words to take text from. Each has its space in front of it."""

    def __init__(self, words: Sequence[str]) -> None:
        self._count = len(words)
        wrapped = [*words, *(words[at % len(words)] for at in range(_RUN_WORDS))]
        self._text = "".join(wrapped)
        self._starts = list(accumulate(map(len, wrapped), initial=0))

    @classmethod
    def made_up(cls, seed: int) -> "Corpus":
        return cls(Random(seed).choices([f" {word}" for word in WORDS], k=_MADE_UP_WORDS))

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Corpus":
        words = chain.from_iterable(_WORD.findall(f" {text}") for text in texts)
        return cls(list(islice(words, _MOST_WORDS)))

    def text(self, number: int, words: int) -> str:
        """The first words of the endless text that a number stands for, after a space.

        Its opening spells the number, so the texts of two numbers part within a few words, and
        those of neighbouring numbers at the first.
        """
        digits = (number // len(WORDS) ** place for place in range(min(words, OPENING_WORDS)))
        parts = [f" {WORDS[digit % len(WORDS)]}" for digit in digits]
        place, step = number * _ODD_MULTIPLIERS[0], _ODD_MULTIPLIERS[1]
        for left in range(words - OPENING_WORDS, 0, -_RUN_WORDS):
            place = (place * step + 1) % 2**64
            first = (place >> 32) % self._count
            end = first + min(left, _RUN_WORDS)
            parts.append(self._text[self._starts[first] : self._starts[end]])
        return "".join(parts)
