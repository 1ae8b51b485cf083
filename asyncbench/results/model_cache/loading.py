"""Allows for the time that a load takes, during which other calls go on.

In both functions, `waited_us` is how long each call seems to have waited for its model.
"""

from bisect import bisect_left

import numpy as np

from asyncbench.metrics.builder import Mask
from asyncbench.metrics.histogram import Int64s
from asyncbench.results.model_cache.calls import TimedCalls


def joins_a_load(calls: TimedCalls, waited_us: Int64s, slack_us: float) -> Mask:
    """Whether each call was sent while its model loaded for another, and waited only for that."""
    by_model = calls.model.argsort(kind="stable")
    # With each model's times set past those of the one before, one running maximum serves all.
    span_us = int((calls.sent_us + waited_us).max() - calls.sent_us.min()) + 1
    sent_us = (calls.sent_us + calls.model * span_us)[by_model]
    ready_us = sent_us + waited_us[by_model]
    loaded_us = np.maximum.accumulate(ready_us)[:-1]
    has_joined = np.zeros(len(by_model), bool)
    has_joined[by_model[1:]] = (sent_us[1:] < loaded_us) & (ready_us[1:] < loaded_us + slack_us)
    has_joined &= calls.is_calm
    return has_joined


def distances_once_loaded(calls: TimedCalls, waited_us: Int64s) -> Int64s:
    """The reuse distances if a model counts as called only when it has loaded."""
    distances = calls.distance.copy()
    for stretch in calls.stretches:
        models, sent_us = calls.model[stretch].tolist(), calls.sent_us[stretch]
        # Each call is two events: it looks for its model, and then it uses it.
        times = np.column_stack([sent_us, sent_us + waited_us[stretch]]).ravel()
        found = distances[stretch]
        last_use: dict[int, int] = {}
        last_uses: list[int] = []  # of every model, in order
        for turn, event in enumerate(times.argsort(kind="stable").tolist()):
            call, is_use = divmod(event, 2)
            if (last := last_use.get(models[call])) is not None:
                place = bisect_left(last_uses, last)
                if is_use:
                    del last_uses[place]
                else:
                    found[call] = len(last_uses) - 1 - place
            if is_use:
                last_use[models[call]] = turn
                last_uses.append(turn)
    return np.where(calls.is_calm, distances, calls.distance)
