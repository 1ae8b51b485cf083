"""The table of metrics. Folding, a result's statistics and the names in rules follow from it."""

from importlib import import_module

from asyncbench.core.metrics.base import CounterMetric, TimeMetric

# Each metric that one of these modules defines is in the table. They must not import numpy,
# since loading a spec imports them.
_MODULES = (
    "times",
    "counters",
)

_DEFINED = [
    value for name in _MODULES for value in vars(import_module(f"{__name__}.{name}")).values()
]
TIMES = {each.name: each for each in _DEFINED if isinstance(each, TimeMetric)}
COUNTERS = {each.name: each for each in _DEFINED if isinstance(each, CounterMetric)}
REPORTED_COUNTERS = {name: each for name, each in COUNTERS.items() if not each.internal}
