"""Which value a search tries next, and what its trials show. It runs nothing itself."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from asyncbench.results.experiment import Limit

# More load may well cure "too_few_samples", so the search goes on past it.
Answer = Literal["passed", "failed", "inconclusive", "too_few_samples"]

# Steps this large cross a range 40 times wide in three, and leave room to confirm within 12 runs.
_LARGEST_STEP = 3.5
_FIRST_ABOVE_ZERO = 1 / 40
_AS_GOOD_AS_ZERO = 1 / 1000
_TRIES = 3
_TIE_BREAKS = 3


@dataclass(frozen=True)
class Span:
    """The values to search. With `rising`, the low end is the easy one."""

    low: float
    high: float
    rising: bool = True
    whole: bool = False
    precision: float = 0.05

    def climb(self) -> list[float]:
        """The values to climb through, from the easy end to the other, in equal ratios."""
        start = self.low or max(self.high * _FIRST_ABOVE_ZERO, 1 if self.whole else 0)
        ratio = self.high / start
        steps = math.ceil(math.log(ratio, _LARGEST_STEP))
        values = {self._rounded(start * ratio ** (step / steps)) for step in range(steps)}
        inner = {value for value in values if self._is_apart(self.low, value) and value < self.high}
        return sorted({self.low, *inner, self.high}, reverse=not self.rising)

    def between(self, one: float, other: float) -> float | None:
        """The value that halves the gap, or None if that is narrow enough."""
        low, high = sorted((one, other))
        if not self._is_apart(low, high):
            return None
        middle = self._rounded(math.sqrt(low * high) if low else high / 2)
        if self.whole:
            middle = min(max(middle, low + 1), high - 1)
        return middle if low < middle < high else None

    def _is_apart(self, low: float, high: float) -> bool:
        if not low and not self.whole:
            return high > self.high * _AS_GOOD_AS_ZERO
        return high > low * (1 + self.precision)

    def _rounded(self, value: float) -> float:
        """The value, rounded to the digits that the precision needs."""
        digits = 1 + math.ceil(-math.log10(self.precision))
        value = float(f"{value:.{max(digits, 3)}g}")
        return round(value) if self.whole or value.is_integer() else value


class Bisection:
    """Climbs until a value does not pass, halves the gap, and repeats the two ends of it."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._answers: dict[float, list[Answer]] = {}

    def add(self, value: float, answer: Answer) -> None:
        self._answers.setdefault(value, []).append(answer)

    def tries(self, value: float) -> int:
        return len(self._answers.get(value, ()))

    def next_value(self) -> float | None:
        """The value to try next, or None once the search is over."""
        floor, ceiling = self._floor(), self._ceiling()
        if ceiling is None:
            values = (value for value in self._span.climb() if self._is_past(value, floor))
            fresh = next(values, None)
        else:
            fresh = None if floor is None else self._span.between(floor, ceiling)
        if fresh is not None:
            return fresh
        # The ceiling goes first: if it was a fluke, the floor needs no repeat.
        ends = (ceiling, self.best)
        return next((end for end in ends if end is not None and not self._is_settled(end)), None)

    @property
    def best(self) -> float | None:
        return self._last_before(self._ceiling(), "passed")

    @property
    def first_failing(self) -> float | None:
        return next(iter(self._answered("failed")), None)

    @property
    def limited_by(self) -> Limit:
        ceiling = self._ceiling()
        if ceiling is None:
            return "range"
        return "slo" if self._answer(ceiling) == "failed" else "generator"

    @property
    def lacks_samples(self) -> bool:
        """Whether the values just short of the boundary had too few samples to be judged."""
        return self._floor() != self.best

    def disagreements(self) -> dict[float, tuple[int, int]]:
        """For each value that both passed and failed, how often it did each."""
        counts = {value: Counter(self._answers[value]) for value in sorted(self._answers)}
        return {
            value: (count["passed"], count["failed"])
            for value, count in counts.items()
            if count["passed"] and count["failed"]
        }

    def _ceiling(self) -> float | None:
        return next(iter(self._answered("failed", "inconclusive")), None)

    def _floor(self) -> float | None:
        return self._last_before(self._ceiling(), "passed", "too_few_samples")

    def _last_before(self, ceiling: float | None, *answers: Answer) -> float | None:
        values = reversed(self._answered(*answers))
        return next((v for v in values if ceiling is None or self._is_past(ceiling, v)), None)

    def _answered(self, *answers: Answer) -> list[float]:
        """The values whose commonest answer is one of these, from the easy end."""
        values = sorted(self._answers, reverse=not self._span.rising)
        return [value for value in values if self._answer(value) in answers]

    def _answer(self, value: float) -> Answer:
        """The commonest answer. In a tie, a verdict beats a doubt, and a failure beats a pass."""
        order: tuple[Answer, ...] = ("failed", "passed", "inconclusive", "too_few_samples")
        return max(order, key=self._answers[value].count)

    def _is_settled(self, value: float) -> bool:
        answers = self._answers[value]
        # Amid much noise a third run settles little, and the search has to end.
        tries = _TRIES if len(self.disagreements()) <= _TIE_BREAKS else 2
        return answers.count(self._answer(value)) > 1 or len(answers) >= tries

    def _is_past(self, value: float, other: float | None) -> bool:
        return other is None or (value > other if self._span.rising else value < other)
