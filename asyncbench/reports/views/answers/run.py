"""The answer of a run."""

from collections import defaultdict
from itertools import takewhile

from asyncbench.reports.breaches import breach_sentences, unlimited_breaches
from asyncbench.reports.document import ReportAnswer
from asyncbench.reports.figures import clipped, counted, duration, load_figure
from asyncbench.reports.saturation import Saturation, find_saturation
from asyncbench.reports.stages import loads_reached, unjudged_stages
from asyncbench.reports.views.answers.words import ADD_A_RULE, listed, sentences, tested
from asyncbench.results.model import ResultData, RuleCheck, StageStats

_ChecksByRule = dict[str, list[RuleCheck]]
_MOSTLY_ERRORS = 0.5


def run_answer(result: ResultData, target: str) -> ReportAnswer:
    checks: _ChecksByRule = defaultdict(list)
    for check in result.verdict.rules:
        if check.status != "not_judged":
            checks[check.rule].append(check)
    saturation = find_saturation(result)
    shortfalls = [_missed(result, checks), *breach_sentences(result)]
    return ReportAnswer(
        tested(_what_ran(result), target, list(checks)),
        _held(result, checks),
        sentences(*shortfalls, saturation.sentence if saturation else ""),
        _next_step(result, checks, saturation),
    )


def _what_ran(result: ResultData) -> str:
    stages = [stage for stage in result.stages if stage.requests]
    if not stages:
        return "No request was due in any stage"
    what = f"{_load(result, stages)} for {duration(result.total.duration_s)}"
    if len(result.stages) > 1:
        what += f" in {len(result.stages):,} stages"
    if steered := sum(stage.steered for stage in result.stages):
        what += f" ({steered:,} set during the run)"
    return what


def _load(result: ResultData, stages: list[StageStats]) -> str:
    """The lowest and the highest load of the stages, with the unit."""
    loads = [load for stage in stages for load in loads_reached(result, stage)]
    ends = " to ".join(dict.fromkeys(map(load_figure, (min(loads), max(loads)))))
    if stages[0].users is not None:
        return "1 user" if ends == "1" else f"{ends} users"
    return f"{ends} {'scenarios' if result.scenarios else 'requests'}/s"


def _stages_by_scope(result: ResultData) -> dict[str, StageStats]:
    """Empty unless the rules were judged stage by stage."""
    is_by_stage = (result.spec.get("slo") or {}).get("per") == "stage"
    return {stage.name: stage for stage in result.stages} if is_by_stage else {}


def _held(result: ResultData, checks: _ChecksByRule) -> str:
    if not checks:
        return ""
    if whole_stages := _stages_that_held(result, checks):
        return whole_stages
    held = []
    for rule, own in checks.items():
        passes = sum(check.status == "passed" for check in own)
        if passes and len(own) == 1:
            held.append(f"{rule} ({own[0].shown})")
        elif passes:
            held.append(f"{rule} in {passes:,} of {counted(len(own), 'scope')}")
    if not held:
        return sentences("No rule was shown to hold.", _before_the_breach(result))
    left_out = {stage.name for stage in unjudged_stages(result)}
    judged = [stage for stage in result.stages if stage.requests and stage.name not in left_out]
    if judged and left_out:
        return f"{listed(held)}, over the judged stages, of {_load(result, judged)}."
    is_pooled = len(judged) > 1 and not _stages_by_scope(result)
    return f"{listed(held)}{', over the stages together' if is_pooled else ''}."


def _before_the_breach(result: ResultData) -> str:
    """The load of the judged stages that were over before the first breach began."""
    if not result.breaches:
        return ""
    left_out = {stage.name for stage in unjudged_stages(result)}
    before = takewhile(lambda stage: stage.name != result.breaches[0].stage, result.stages)
    stages = [stage for stage in before if stage.requests and stage.name not in left_out]
    return f"There was no breach at first, at {_load(result, stages)}." if stages else ""


def _stages_that_held(result: ResultData, checks: _ChecksByRule) -> str:
    stages = _stages_by_scope(result)
    own = [check for each in checks.values() for check in each if check.scope in stages]
    judged = dict.fromkeys(check.scope for check in own)
    missed = {check.scope for check in own if check.status != "passed"}
    passed = [stages[name] for name in judged if name not in missed]
    if len(judged) < 2 or not passed:
        return ""
    which = f"{len(passed):,} of {len(judged):,} judged stages"
    has_others = len(own) < sum(map(len, checks.values()))
    rules = "The rules that are judged by stage" if has_others else "The rules"
    return f"{rules} held in {which}, at {_load(result, passed)}."


def _missed(result: ResultData, checks: _ChecksByRule) -> str:
    stages, missed = _stages_by_scope(result), []
    for rule, own in checks.items():
        if not (failures := [check for check in own if check.status == "failed"]):
            continue
        if stage := stages.get(failures[0].scope):
            missed.append(f"{rule} (first in {clipped(stage.name)!r}, at {_load(result, [stage])})")
        elif len(own) > 1:
            missed.append(f"{rule} (in {len(failures):,} of {len(own):,} scopes)")
        else:
            missed.append(rule)
    if missed:
        return f"It missed {listed(missed)}."
    is_stopped = any(note.code == "stop_if" for note in result.verdict.reasons)
    return f"A rule stopped it after {duration(result.total.duration_s)}." if is_stopped else ""


def _next_step(result: ResultData, checks: _ChecksByRule, saturation: Saturation | None) -> str:
    status = result.verdict.status
    key = "users" if any(stage.users is not None for stage in result.stages) else "rate"
    search = f"run asyncbench search with --max stage.{key}=LOW..HIGH"
    if status == "interrupted":
        return "For a verdict, run it to its end."
    if status == "inconclusive":
        return "Deal with the reasons below, and run it again."
    if status == "failed":
        if not saturation and _failed_by_errors(result):
            return "Start with the commonest error: Errors gives its likely cause and fix."
        if result.breaches and result.breaches[-1].end_s is not None:
            return "It recovered, so see what changed when the breach began, and when it ended."
        return f"To find the most load that meets the rules, {search}."
    if not checks:
        return "For a verdict, judge a stage."
    if unlimited_breaches(result):
        return 'No rule limits a breach. To fail on a long one, add one such as "breach < 30s".'
    if all(own[0].default for own in checks.values()):
        return f"Only errors were judged. {ADD_A_RULE}"
    if saturation:
        return f"For more, add capacity. To find the most load that meets the rules, {search}."
    if result.breaches:
        return "Try a higher or a longer peak, to see how much margin there is."
    return f"To find how much more it can take, {search}."


def _failed_by_errors(result: ResultData) -> bool:
    missed = (check.rule.lower() for check in result.verdict.rules if check.status == "failed")
    is_named = result.total.errors > 0 and any(rule.startswith("error") for rule in missed)
    return is_named or result.total.error_rate > _MOSTLY_ERRORS
