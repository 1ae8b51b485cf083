"""The answer of a search: the value that it found, and what that means for scaling."""

from dataclasses import replace

from asyncbench.reports.document import Banner, ReportAnswer
from asyncbench.reports.figures import counted, dollars, number
from asyncbench.reports.swept import RATE_KEY, is_number, unit_of
from asyncbench.reports.views.answers.words import listed, rules_of, tested, why
from asyncbench.results.experiment import (
    Autoscaling,
    Experiment,
    ExperimentRun,
    FleetSize,
    worst_checks,
)
from asyncbench.results.verdict.judge import UNANSWERED


def search_banner(experiment: Experiment, target: str) -> Banner:
    answer = ReportAnswer(tested(_what_ran(experiment), target, rules_of(experiment)))
    if not experiment.complete:
        return Banner("Not finished", "doubtful", answer=answer)
    if experiment.best is None:
        return _of_nothing(experiment, answer)
    return _of_best(experiment, experiment.best, replace(answer, held=_held(experiment)))


def _with_unit(experiment: Experiment, value: float) -> str:
    return f"{value:,} {unit_of(experiment.plan['key'])}".strip()


def _what_ran(experiment: Experiment) -> str:
    plan = experiment.plan
    what = f"The {'highest' if plan['goal'] == 'max' else 'lowest'} {plan['key']}"
    if is_number(plan.get("low")) and is_number(plan.get("high")):
        low, high = (_with_unit(experiment, plan[end]) for end in ("low", "high"))
        what += f" from {low} to {high}"
    return f"{what}, in {counted(len(experiment.runs), 'trial')}"


def _held(experiment: Experiment) -> str:
    key, best = experiment.plan["key"], experiment.best or 0
    passed = [run for run in experiment.runs if run.values[key] == best and run.status == "passed"]
    checks = worst_checks(check for run in passed for check in run.checks.values())
    rules = listed(f"{rule} ({check.shown})" for rule, check in checks.items())
    trials = counted(len(passed), "trial")
    return f"{rules or 'Every rule'}, in {trials} at {key}={_with_unit(experiment, best)}."


def _of_best(experiment: Experiment, best: float, answer: ReportAnswer) -> Banner:
    key, limit = experiment.plan["key"], experiment.limited_by
    rising = experiment.plan["goal"] == "max"
    calls = calls_a_scenario(experiment)
    found = f"{key} = {_with_unit(experiment, best)}"
    if calls is not None and RATE_KEY.fullmatch(key):
        found += " (scenarios a second)"
    details = []
    if limit == "slo":
        sentence = f"{found} is the {'highest' if rising else 'lowest'} value that met the SLO."
        side = "below" if rising else "above"
        next_step = f"Keep {key} {side} that, with a margin, and confirm it with a longer run."
        answer = replace(answer, fell_short=_first_miss(experiment), next_step=next_step)
    elif limit == "range":
        sentence = f"{found} met the SLO, and the range, not the target, ended the search."
        next_step = f"Search again with a {'higher' if rising else 'lower'} end to find the limit."
        answer = replace(answer, next_step=next_step)
    else:
        nearest = _nearest_inconclusive(experiment)
        ending = "the generator, not the target,"
        if nearest.main_reason and nearest.main_reason.code == UNANSWERED:
            ending = "requests that had no answer"
        sentence = f"{found} met the SLO, and {ending} ended the search."
        details = [f"It could not judge {why(nearest)}"]
        answer = replace(answer, next_step="Deal with the reason below, and search again.")
    if experiment.autoscaling:
        is_capacity = limit == "slo" and rising and key.startswith("stage.")
        details += _scaling(experiment.autoscaling, "" if is_capacity else "at least ", calls)
    if experiment.fleet:
        details.append(_fleet(experiment.fleet, calls))
    if experiment.autoscaling:
        details += _advice_warnings(experiment)
    return Banner("Found", "good" if limit == "slo" else "doubtful", sentence, details, (), answer)


def _of_nothing(experiment: Experiment, answer: ReportAnswer) -> Banner:
    if experiment.limited_by == "slo":
        next_step = "Search from a gentler value, or relax the SLO."
        answer = replace(answer, fell_short=_first_miss(experiment), next_step=next_step)
        return Banner("Nothing passed", "bad", "No value met the SLO.", answer=answer)
    inconclusive = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"It could not judge {why(run)}" for run in inconclusive[-1:]]
    answer = replace(answer, next_step="Deal with the reason below, and search again.")
    sentence = "No value could be shown to pass."
    return Banner("Nothing passed", "doubtful", sentence, details, answer=answer)


def _first_miss(experiment: Experiment) -> str:
    """Why the first value that missed the SLO did so, in its last failed run."""
    failures = [run for run in experiment.runs if run.status == "failed"]
    at_value = [run for run in failures if experiment.first_failing in run.values.values()]
    return f"At {why(at_value[-1])}"


def _nearest_inconclusive(experiment: Experiment) -> ExperimentRun:
    key, best = experiment.plan["key"], experiment.best or 0
    side = 1 if experiment.plan["goal"] == "max" else -1
    inconclusive = (run for run in experiment.runs if run.status == "inconclusive")
    beyond = [run for run in inconclusive if (run.values[key] - best) * side > 0]
    return min(reversed(beyond), key=lambda run: abs(run.values[key] - best))


def _advice_warnings(experiment: Experiment) -> list[str]:
    key = experiment.plan["key"]
    best = [run for run in experiment.runs if run.values[key] == experiment.best]
    codes = dict.fromkeys(note.code for run in best for note in run.warnings)
    said = f"This advice rests on trials with warnings: {', '.join(codes)}. Read those first."
    return [said] if codes else []


def calls_a_scenario(experiment: Experiment) -> float | None:
    """The mean in the trials that passed at the best value, or None if they had no scenario."""
    key = experiment.plan["key"]
    best = [run for run in experiment.runs if run.values[key] == experiment.best]
    passed = [run for run in best if run.status == "passed"]
    scenarios = sum(run.scenarios.count for run in passed if run.scenarios)
    return sum(run.total.requests for run in passed) / scenarios if scenarios else None


def _scaling(scaling: Autoscaling, at_least: str, calls: float | None) -> list[str]:
    basis = (
        f"on {counted(scaling.instances, 'instance')}"
        if scaling.instances_known
        else "taken as one instance's; if the endpoint has several, set report.instances"
    )
    each = f" It counts calls, and a scenario made {number(calls)} on average." if calls else ""
    return [
        f"Capacity: {at_least}{number(scaling.capacity)} ok responses a second, {basis}.{each}",
        "Autoscaling: set the target of SageMakerVariantInvocationsPerInstance to "
        f"{number(scaling.target_invocations_per_instance)} a minute, which is one instance's "
        f"capacity at a safety factor of {scaling.safety_factor:g}.",
    ]


def _fleet(fleet: FleetSize, calls: float | None) -> str:
    peak = f"{number(fleet.peak)} a second"
    if calls:
        peak = f"{number(fleet.peak)} calls a second, or {number(fleet.peak / calls)} scenarios,"
    need = f"A peak of {peak} needs {counted(fleet.instances, 'instance')}"
    if fleet.cost_per_hour is None:
        return f"{need}. For their cost, set report.price_per_hour."
    return (
        f"{need}: {dollars(fleet.cost_per_hour)} an hour, or {dollars(fleet.cost_per_million)} "
        "a million requests at that peak."
    )
