"""The judge: whether some evidence meets a rule, misses it, or leaves it undecided, and why."""

import math
from dataclasses import dataclass
from typing import Literal

from asyncbench.core.drops import MORE_WORKERS
from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import (
    CACHE_COUNTS,
    CACHED_TOKENS,
    INPUT_TOKENS,
    INPUT_TOKENS_PER_S,
    ONLY_REASONING,
    OUTPUT_TOKENS,
    TOKENS_PER_S,
    UNTIMED,
)
from asyncbench.core.metrics.times import FIRST_ANSWER
from asyncbench.core.slo import PER_SECOND, Rule
from asyncbench.metrics.tally import TallyRow
from asyncbench.results.model_cache.estimate import ColdShare
from asyncbench.results.verdict.bounds import Bounds, bounds, samples_needed
from asyncbench.results.verdict.evidence import Evidence

TOO_FEW_SAMPLES = "too_few_samples"
UNANSWERED = "unanswered"
_UNLABELLED = "unlabelled_failures"
_NO_TOKENS = "no_tokens"
_NO_STEP = "no_cache_step"
_AT_BEST = "so at best it is"
_MOST_DECIMALS = 9
# A server that counts its output may not count these.
_SIGNS_OF_COUNTS = {
    INPUT_TOKENS.name: (INPUT_TOKENS,),
    INPUT_TOKENS_PER_S.name: (INPUT_TOKENS, INPUT_TOKENS_PER_S),
    CACHED_TOKENS.name: (CACHE_COUNTS,),
}


@dataclass(frozen=True)
class Judgement:
    """A rule held against some evidence. `doubt` says why it is inconclusive."""

    rule: Rule
    status: Literal["passed", "failed", "inconclusive"]
    bounds: Bounds
    doubt: Note | None = None

    @property
    def value(self) -> float | None:
        """The measured value, or None if there were no samples to take it from."""
        if math.isnan(self.bounds.value):
            return None
        return None if self.rule.needs_samples and not self.bounds.samples else self.bounds.value

    @property
    def looks_missed(self) -> bool:
        return self.value is not None and not self.rule.holds(self.value)

    @property
    def shown(self) -> str:
        if self.value is None and self.bounds.samples and self.rule.is_about_cache:
            least, most = (show(self.rule, end) for end in (self.bounds.best, self.bounds.worst))
            if self.bounds.best:
                return f"{least} to {most}"
            return f"at most {most}" if self.bounds.worst < 1 else "no clear step"
        if self.value == math.inf and 0 < self.bounds.best < math.inf:
            return f"at least {show(self.rule, self.bounds.best)} (unanswered requests)"
        return show(self.rule, self.value)

    @property
    def advice(self) -> str:
        """What to do about the doubt."""
        code = self.doubt.code if self.doubt else ""
        if code == TOO_FEW_SAMPLES:
            return "Run for longer."
        if code == _UNLABELLED:
            return "Look at the errors. Those of a [[request]] with its own variant count under it."
        if code == UNANSWERED and self.rule.is_about_scenarios:
            return "Look at the errors, and keep load.timeout above a scenario's length."
        if code == UNANSWERED and not self.rule.is_time:
            return "They were cancelled when the run was cut short."
        if code == UNANSWERED and self.rule.metric == FIRST_ANSWER.name:
            return "Allow more output tokens, and keep load.timeout above the rule's limit."
        if code == UNANSWERED:
            return "Look at the errors, and keep load.timeout above the rule's limit."
        if code == _NO_TOKENS and self.rule.is_about_good:
            return "See the warnings, or limit another time."
        if code == _NO_TOKENS and self.rule.metric == CACHED_TOKENS.name:
            return "vLLM counts them only with --enable-prompt-tokens-details."
        if code == _NO_TOKENS:
            return "See the warnings. A `send` function must return Reply(output_tokens=...)."
        if code == _NO_STEP:
            return "Run for longer, at a load that leaves no queue, with models picked at random."
        return MORE_WORKERS


def judge(rule: Rule, evidence: Evidence) -> Judgement:
    """Fails a rule that even the best value misses, and passes one that even the worst meets."""
    found = bounds(rule, evidence)
    needed = samples_needed(rule) if rule.needs_samples else 0
    is_missed = not _holds_somewhere(rule, found.best, found.worst)
    if found.samples < needed and not (is_missed and found.samples and rule.is_ceiling):
        doubt = Note(TOO_FEW_SAMPLES, f"{found.samples:,} samples, and it needs {needed:,}")
    elif rule.counts_tokens and _lacks_token_counts(rule, evidence.row):
        doubt = Note(_NO_TOKENS, "no reply held tokens that could be counted")
    elif rule.holds(found.worst) and rule.holds(found.value):
        return Judgement(rule, "passed", found)
    elif rule.is_about_generator:
        doubt = Note("generator_delay", "that figure describes the generator")
    elif is_missed:
        return Judgement(rule, "failed", found)
    else:
        doubt = _doubt(rule, evidence, found)
    return Judgement(rule, "inconclusive", found, doubt)


def judge_cold_share(rule: Rule, share: ColdShare) -> Judgement:
    """Passes or fails a rule only if every share that the calls' times allow does."""
    value = math.nan if share.value is None else share.value
    found = Bounds(value, share.at_least, share.at_most, share.calls)
    if not share.calls:
        doubt = Note(TOO_FEW_SAMPLES, "no call to a model")
    elif decided := _decided(rule, found):
        return decided
    elif share.value is None:
        doubt = Note(_NO_STEP, "latency has no clear step that tells cold calls from warm ones")
    else:
        span = f"{show(rule, found.best)} to {show(rule, found.worst)}"
        doubt = Note(_NO_STEP, f"some calls' times do not fit the step, so it may be {span}")
    return Judgement(rule, "inconclusive", found, doubt)


def judge_breach(rule: Rule, found: Bounds, doubt: Note | None) -> Judgement:
    """Judges the longest breach. `doubt` is about a second that may or may not have been bad."""
    if not found.samples:
        doubt = Note(TOO_FEW_SAMPLES, "no request")
    elif decided := _decided(rule, found):
        return decided
    elif doubt:
        cause = doubt.message.partition(_AT_BEST)[0].removesuffix(", ")
        doubt = Note(doubt.code, f"{cause}, so more seconds may have been bad")
    else:
        doubt = Note(TOO_FEW_SAMPLES, "a breach that had not ended when the run was cut short")
    return Judgement(rule, "inconclusive", found, doubt)


def _decided(rule: Rule, found: Bounds) -> Judgement | None:
    """The judgement, if it is the same for every value between the bounds."""
    if rule.holds(found.best) and rule.holds(found.worst):
        return Judgement(rule, "passed", found)
    if not _holds_somewhere(rule, found.best, found.worst):
        return Judgement(rule, "failed", found)
    return None


def _lacks_token_counts(rule: Rule, row: TallyRow) -> bool:
    signs = _SIGNS_OF_COUNTS.get(rule.metric, (OUTPUT_TOKENS, TOKENS_PER_S))
    return row.outcomes["ok"] > 0 and not any(row.count(sign.number) for sign in signs)


def _holds_somewhere(rule: Rule, one_end: float, other_end: float) -> bool:
    low, high = sorted((one_end, other_end))
    return rule.holds(low) or rule.holds(high) or (low <= rule.limit <= high and rule.op == "==")


def _doubt(rule: Rule, evidence: Evidence, found: Bounds) -> Note:
    """Why the limit lies between the best value and the worst."""
    conditions = evidence.conditions
    answered = bounds(rule, evidence, answered_only=True)
    at_best = f"{_AT_BEST} {show(rule, found.best)}"
    if math.isinf(found.best):
        at_best = "so it may be any higher"
    if rule.is_about_good and (untimed := evidence.row.count(UNTIMED.number)):
        return Note(_NO_TOKENS, f"{untimed:,} requests lack a time that slo.good limits")
    if evidence.unlabelled.errors and rule.holds(answered.worst):
        count = evidence.unlabelled.errors
        return Note(_UNLABELLED, f"{count:,} requests failed with no variant or tag to place them")
    if rule.metric == FIRST_ANSWER.name and (count := evidence.row.count(ONLY_REASONING.number)):
        return Note(UNANSWERED, f"{count:,} streams ended before their reasoning did")
    if rule.holds(answered.worst) and rule.holds(answered.value):
        return Note(UNANSWERED, "it depends on requests that had no answer")
    if conditions.own_drops:
        dropped = f"the generator dropped {conditions.own_drops:,} requests"
        return Note("generator_dropped", f"{dropped}, {at_best}")
    if conditions.is_busy and (rule.is_in_ms or rule.is_about_good or rule.metric in PER_SECOND):
        return Note("generator_busy", f"a worker was {conditions.busy:.0%} busy, {at_best}")
    if evidence.row.outcomes["cancelled"] and not rule.is_ceiling:
        return Note(UNANSWERED, "it depends on requests that had no answer")
    delay_ms = conditions.worst_delay_us / 1000
    return Note("generator_delay", f"the generator was up to {delay_ms:,.0f} ms late, {at_best}")


def show(rule: Rule, value: float | None) -> str:
    """The value as text, with its unit and enough decimals to tell it from the limit."""
    if value is None:
        return "no samples"
    if rule.is_about_breach:
        return "above any limit (it never ended)" if math.isinf(value) else f"{value:,.0f} s"
    if math.isinf(value):
        return "above any limit (unanswered requests)"
    scale, unit = (100, "%") if rule.is_fraction else (1, " ms" if rule.is_in_ms else "")
    figure = value * scale
    decimals = 3 if figure < 10 else 1
    if rule.is_fraction and figure:
        decimals = max(1, 2 - math.floor(math.log10(figure)))
    while value != rule.limit and decimals < _MOST_DECIMALS:
        if round(figure, decimals) != round(rule.limit * scale, decimals):
            break
        decimals += 1
    return f"{figure:,.{decimals}f}".rstrip("0").rstrip(".") + unit
