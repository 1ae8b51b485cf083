"""What a search is asked, checked before any load."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from asyncbench.core.errors import SpecError, argument
from asyncbench.execution.runner import Runner
from asyncbench.experiments.search.bisect import Span
from asyncbench.experiments.variants import plan_variant, resume_terms
from asyncbench.planning.planner import PlannedSpec
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import BadValue, Problems, refusal, show
from asyncbench.spec.values import parse_duration, parse_size

_FINEST_PRECISION = 0.001


@dataclass(frozen=True)
class SearchPlan:
    """A search that has been checked. `terms` must be the same for it to be resumed."""

    spec: Spec
    key: str
    span: Span
    cooldown_s: float
    safety_factor: float
    peak: float | None
    terms: dict[str, Any]

    @property
    def name(self) -> str:
        return self.spec.name

    def trial(self, runner: Runner, value: float) -> PlannedSpec:
        return plan_variant(runner, self.spec, {self.key: value}, "")


def plan_search(
    runner: Runner,
    spec: Spec,
    key: str,
    ends: tuple[Any, Any],
    *,
    rising: bool,
    precision: float | str = 0.05,
    cooldown: float | str | None = None,
    safety_factor: float = 0.5,
    peak: float | None = None,
) -> SearchPlan:
    """Checks what a search is asked. Raises SpecError with every problem."""
    problems = Problems()
    with problems.gathering():
        spec = spec if cooldown is None else spec.with_overrides({"sweep.cooldown": cooldown})
    if not _FINEST_PRECISION <= (share := _fraction(precision)) < 1:
        message = f"is {show(precision)}, but must be from {_FINEST_PRECISION:.1%} to under 100%"
        problems.add(argument("precision"), message, "write it like 5% or 0.05")
    if not 0 < _fraction(safety_factor) <= 1:
        message = f"is {show(safety_factor)}, but must be above 0 and at most 1"
        problems.add(
            argument("safety_factor"), message, "give the share of capacity to use, such as 0.5"
        )
    if peak is not None and not (type(peak) in (int, float) and 0 < peak < math.inf):
        message = f"is {show(peak)}, but must be a number above 0"
        problems.add(
            argument("peak"), message, "give the requests a second that the fleet must carry"
        )
    variants = []
    for end in ends:
        with problems.gathering():
            variants.append(plan_variant(runner, spec, {key: end}, ""))
    problems.raise_any()

    low, high = (_number(key, end) for end in ends)
    if not low < high:
        message = f"is searched from {show(ends[0])} to {show(ends[1])}, which is not upward"
        raise refusal(key, message, f"give the lower end first, for {argument('min')} too")
    span = Span(low, high, rising, _takes_only_whole_numbers(spec, key, low, high), share)
    # An end may be text that the key reads in its own way, and a key may take only some numbers.
    for value in {*span.climb(), span.between(low, high)} - {None}:
        plan_variant(runner, spec, {key: value}, "")
    goal = "max" if rising else "min"
    terms = {"key": key, "goal": goal, "low": low, "high": high, "precision": share}
    terms["spec"] = resume_terms(spec, variants)
    return SearchPlan(spec, key, span, spec.sweep.cooldown, _fraction(safety_factor), peak, terms)


def _fraction(value: object) -> float:
    """A fraction, from 0.05 or "5%". It is NaN if it cannot be read."""
    text = str(value).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def _number(key: str, end: object) -> float:
    """An end of the range as a number: a duration in seconds, a size in bytes."""
    if isinstance(end, str):
        for parse in (parse_duration, parse_size):
            with suppress(BadValue):
                end = parse(end)
                break
    if isinstance(end, bool) or not isinstance(end, int | float) or not 0 <= end < math.inf:
        message = "cannot be searched over that range: each end must be a number of 0 or more"
        raise refusal(key, message, "to try other kinds of value, use sweep")
    return int(end) if end == int(end) else end


def _takes_only_whole_numbers(spec: Spec, key: str, low: float, high: float) -> bool:
    if isinstance(low, float) or isinstance(high, float):
        return False
    # A body's own fields take anything as far as the spec knows, so the ends show their kind.
    if "json" in key.split(".") or "environment" in key.split("."):
        return True
    try:
        spec.with_overrides({key: low + 0.5})
    except SpecError:
        return True
    return False
