"""What an experiment came to, in words."""

from collections import Counter
from dataclasses import replace

from asyncbench.reports.figures import counted, dollars, moment, number
from asyncbench.reports.page import Banner
from asyncbench.results.experiment import (
    Autoscaling,
    Experiment,
    ExperimentRun,
    FleetSize,
    show_values,
)


def facts_of(experiment: Experiment) -> list[str]:
    began = [moment(experiment.started_at)] if experiment.started_at else []
    return [experiment.kind, counted(len(experiment.runs), "run"), *began]


def conclusion(experiment: Experiment) -> Banner:
    if experiment.complete:
        answer = _of_search(experiment) if experiment.kind == "search" else _of_sweep(experiment)
    else:
        sentence = "It is still going, or was stopped; --resume goes on with it."
        answer = Banner("Not finished", "doubtful", sentence)
    return replace(answer, warnings=[note.message for note in experiment.warnings])


def _of_sweep(experiment: Experiment) -> Banner:
    counts = Counter(run.status for run in experiment.runs)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    doubts = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"The first inconclusive run was {_why(run)}" for run in doubts[:1]]
    sentence = f"{counted(counts.total(), 'run')}: {tally}."
    return Banner("Finished", "doubtful" if doubts else "good", sentence, details)


def _of_search(experiment: Experiment) -> Banner:
    key, best, limit = experiment.plan["key"], experiment.best, experiment.limited_by
    rising = experiment.plan["goal"] == "max"
    if best is None:
        return _of_nothing(experiment)
    found = f"{key} = {best:,}"
    if limit == "slo":
        sentence = f"{found} is the {'highest' if rising else 'lowest'} value that met the SLO."
        details = [f"At {_why(_last(experiment, experiment.first_failing))}"]
    elif limit == "range":
        sentence = f"{found} met the SLO, and the range, not the target, ended the search."
        details = [f"Search again with a {'higher' if rising else 'lower'} end to find the limit."]
    else:
        sentence = f"{found} met the SLO, and the generator, not the target, ended the search."
        details = [f"It could not judge {_why(_nearest_doubt(experiment))}"]
    if experiment.autoscaling:
        is_capacity = limit == "slo" and rising and key.startswith("stage.")
        details += _scaling(experiment.autoscaling, "" if is_capacity else "at least ")
    if experiment.fleet:
        details.append(_fleet(experiment.fleet))
    return Banner("Found", "good" if limit == "slo" else "doubtful", sentence, details)


def _of_nothing(experiment: Experiment) -> Banner:
    if experiment.limited_by == "slo":
        missed = _why(_last(experiment, experiment.first_failing))
        details = [f"At {missed}", "Search from a gentler value, or relax the SLO."]
        return Banner("Nothing passed", "bad", "No value met the SLO.", details)
    doubts = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"It could not judge {_why(run)}" for run in doubts[-1:]]
    return Banner("Nothing passed", "doubtful", "No value could be shown to pass.", details)


def _last(experiment: Experiment, value: float | None) -> ExperimentRun:
    failures = [run for run in experiment.runs if run.status == "failed"]
    return [run for run in failures if value in run.values.values()][-1]


def _nearest_doubt(experiment: Experiment) -> ExperimentRun:
    key, best = experiment.plan["key"], experiment.best or 0
    side = 1 if experiment.plan["goal"] == "max" else -1
    doubts = (run for run in experiment.runs if run.status == "inconclusive")
    beyond = [run for run in doubts if (run.values[key] - best) * side > 0]
    return min(reversed(beyond), key=lambda run: abs(run.values[key] - best))


def _why(run: ExperimentRun) -> str:
    # A rule that was missed says more than the stop that it led to.
    reasons = sorted(run.reasons, key=lambda reason: reason.code == "stop_if")
    label = show_values(run.values) or run.name
    return f"{label}: {reasons[0].message}" if reasons else f"{label}."


def _scaling(scaling: Autoscaling, at_least: str) -> list[str]:
    basis = (
        f"on {counted(scaling.instances, 'instance')}"
        if scaling.instances_known
        else "taken as one instance's; if the endpoint has several, divide by their number"
    )
    return [
        f"Capacity: {at_least}{number(scaling.capacity)} ok responses a second, {basis}.",
        "Autoscaling: set the target of SageMakerVariantInvocationsPerInstance to "
        f"{number(scaling.target_invocations_per_instance)} a minute, which is one instance's "
        f"capacity at a safety factor of {scaling.safety_factor:g}.",
    ]


def _fleet(fleet: FleetSize) -> str:
    need = f"A peak of {number(fleet.peak)} a second needs {counted(fleet.instances, 'instance')}"
    if fleet.cost_per_hour is None:
        return f"{need}. For their cost, set report.price_per_hour."
    return (
        f"{need}: {dollars(fleet.cost_per_hour)} an hour, or {dollars(fleet.cost_per_million)} "
        "a million requests at that peak."
    )
