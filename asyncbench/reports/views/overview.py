"""What every report says first: which run this is, and how it came out."""

from typing import Any

from asyncbench.reports.figures import counted, duration, moment, number, percent
from asyncbench.reports.views.saturation import find_saturation
from asyncbench.results.model import ResultData

SIMULATED = "Simulated: these figures describe the built-in simulator, not a real endpoint."
_NAMED_STAGES = 3
_MEANINGS = {
    "passed": "The run ended as planned and broke no rule.",
    "failed": "The target broke a rule.",
    "inconclusive": "These figures cannot settle the question.",
    "interrupted": "The run was stopped early; the figures cover what ran.",
}


def verdict_meaning(result: ResultData) -> str:
    return _MEANINGS[result.verdict.status]


def target_of(spec: dict[str, Any]) -> str:
    target = spec.get("target") or {}
    if endpoint := target.get("endpoint"):
        return f"endpoint {endpoint}"
    return str(target.get("url") or "")


def identity(result: ResultData) -> list[str]:
    length = duration(result.total.duration_s)
    if result.drain_s >= 1:
        length += f" and {duration(result.drain_s)} of drain"
    return [part for part in (target_of(result.spec), moment(result.started_at), length) if part]


def findings(result: ResultData) -> list[str]:
    """What the tables show only to someone who studies them."""
    found = []
    if saturation := find_saturation(result):
        found.append(saturation.sentence)
    if unjudged := _unjudged_stages(result):
        which = ", ".join(map(repr, unjudged))
        if len(unjudged) > _NAMED_STAGES:
            which = counted(len(unjudged), "stage")
        found.append(f"The rules leave out {which} (judge = false); the totals do not.")
    if cancelled := result.total.outcomes.get("cancelled"):
        found.append(f"Cancelled in flight, so neither ok nor errors: {cancelled:,}.")
    if retries := result.total.retries:
        found.append(f"Extra attempts: {retries:,}. Latency covers all the attempts of a request.")
    return found


def _unjudged_stages(result: ResultData) -> list[str]:
    planned = result.spec.get("stage") or []
    pairs = zip(result.stages, planned, strict=False)
    return [stage.name for stage, given in pairs if stage.requests and not given.get("judge", True)]


def remarks(result: ResultData) -> list[str]:
    """Everything that a reader should know besides the status, as one list."""
    return [
        *(note.message for note in result.verdict.reasons),
        *findings(result),
        *(f"Warning: {note.message}" for note in result.verdict.warnings),
        *([SIMULATED] if result.simulated else []),
    ]


def key_figures(result: ResultData) -> list[tuple[str, str, str]]:
    """Each is a label, a figure and its unit."""
    total = result.total
    figures = [
        ("Requests", f"{total.requests:,}", ""),
        ("Mean throughput", number(total.throughput), "ok/s"),
        ("Latency p50", number(total.latency_ms.p50), "ms"),
        ("Latency p99", number(total.latency_ms.p99), "ms"),
        ("Errors", f"{total.errors:,}", percent(total.error_rate) if total.errors else ""),
    ]
    if total.first_token_ms.count:
        figures.append(("First token p50", number(total.first_token_ms.p50), "ms"))
    if total.output_tokens:
        figures.append(("Output", number(total.tokens_per_s), "tokens/s"))
    return figures
