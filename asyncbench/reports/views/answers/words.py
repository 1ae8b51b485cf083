"""Phrases that the answers share."""

from collections.abc import Iterable, Sequence

from asyncbench.reports.figures import clipped
from asyncbench.reports.swept import values_text
from asyncbench.results.experiment import Experiment, ExperimentRun, experiment_rules

ADD_A_RULE = 'Add a rule on latency, such as require = ["p99 < 200ms"] under [slo].'
_MOST_LISTED = 3


def listed(items: Iterable[str], most: int = _MOST_LISTED) -> str:
    """As in "a, b and c", or "a, b, c and 2 more"."""
    items = list(dict.fromkeys(items))
    if len(items) > most + 1:
        items[most:] = [f"{len(items) - most:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else "".join(items)


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def really_called(target: str, *, simulated: bool) -> str:
    """A simulated run never calls the target that its spec names."""
    target = clipped(target)
    if not simulated:
        return target
    return f"the simulator in place of {target}" if target else "the simulator"


def tested(what: str, target: str, rules: Sequence[str]) -> str:
    on = f", on {target}" if target else ""
    return f"{what}{on}, against {listed(rules)}." if rules else f"{what}{on}."


def rules_of(experiment: Experiment) -> list[str]:
    return experiment_rules(experiment) or ["the default rule on errors"]


def why(run: ExperimentRun) -> str:
    """A run's values, and the main reason for its verdict."""
    label = values_text(run.values) or run.name
    return f"{label}: {run.main_reason.message}" if run.main_reason else f"{label}."
