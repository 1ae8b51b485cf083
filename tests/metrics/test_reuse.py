"""Reuse distances, and the history that puts all workers' calls in order."""

from types import SimpleNamespace

import numpy as np
import pytest

from asyncbench.core import limits
from asyncbench.metrics.reuse.calls import MODEL_CALL
from asyncbench.metrics.reuse.distances import FIRST_CALL, ReuseDistances
from asyncbench.metrics.reuse.history import CallHistory


def plain_distances(models):
    recent = []
    for model in models:
        yield recent.index(model) if model in recent else FIRST_CALL
        recent = [model, *(each for each in recent if each != model)]


def calls(sent_ns, models):
    records = np.zeros(len(models), MODEL_CALL)
    records["sent_ns"], records["model"] = sent_ns, models
    return records


def history_of(models):
    return CallHistory(SimpleNamespace(models=range(models)))


@pytest.mark.parametrize("count", [1, 3, 64, 65, 300])
def test_distances_are_exact_however_the_calls_are_split(count):
    random = np.random.default_rng(count)
    models = random.zipf(1.2, 12_000) % count
    distances = ReuseDistances(count)
    found = [distances.of_next(part) for part in np.split(models, [0, 1, 64, 193, 9_000])]
    assert np.concatenate(found).tolist() == list(plain_distances(models.tolist()))


def test_a_slow_call_keeps_its_place_among_those_that_ended_sooner():
    history = history_of(3)
    history.add([calls([0, 3], [0, 0]), calls([2], [2])], complete_until_ns=1)
    history.add([calls([1], [1])], complete_until_ns=9)
    assert history.sample().distances.tolist() == [FIRST_CALL, FIRST_CALL, FIRST_CALL, 2]


def test_a_call_that_hangs_holds_back_only_so_many(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_MODEL_CALLS", 25)
    history = history_of(1)
    for second in range(1, 11):
        history.add([calls(np.arange(10) + 10 * second, [0] * 10)], complete_until_ns=0)
    assert history.counts([0]).calls == 80
    history.finish()
    assert history.counts([0]).calls == 100


def test_a_long_run_is_counted_whole_and_sampled_from_end_to_end():
    history, total = history_of(7), 1_000_000
    for part in np.array_split(np.arange(total), 13):
        history.add([calls(part, part % 7)], int(part[-1]) + 1)
    counts, sample = history.counts([0]), history.sample()
    assert (counts.first_calls, counts.by_distance.tolist()) == (7, [0] * 6 + [total - 7])
    sent = sample.records["sent_ns"]
    assert limits.SAMPLED_MODEL_CALLS / 2 <= len(sent) <= limits.SAMPLED_MODEL_CALLS
    assert (sent[0], sent[-1] > 0.95 * total) == (0, True)
    assert (np.flatnonzero(np.diff(sent) > 1) + 1).tolist() == sample.breaks
