"""Scripted endpoints with a model cache, for `run_virtually`, and a plain replay of their logs."""

import random
from collections import OrderedDict

from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.simulator.backend import LoadedModels
from asyncbench.simulator.counts import Counts


def lru_misses(models, size):
    """For each call in turn, whether a least-recently-used cache of this size would miss."""
    held, misses = OrderedDict(), []
    for model in models:
        misses.append(model not in held)
        held[model] = held.pop(model, None)
        if len(held) > size:
            held.popitem(last=False)
    return misses


class CachingEndpoint:
    """Answers in 15 to 25 ms once the model is loaded. `loads` has the time of each load's start.

    It makes room for a model when its load begins, or as the simulator does, when it ends.
    """

    def __init__(self, size, load_ms=100, *, evicts="first", extra_ms=lambda sent: 0):
        self.loads, self._size, self._load_ns = [], size, load_ms * MILLISECOND
        self._evicts, self._extra_ms = evicts, extra_ms
        self._ready, self._random = OrderedDict(), random.Random(0)
        self._counts = Counts()
        self._simulated = LoadedModels(size, self._load_ns, self._counts)

    def __call__(self, sent):
        took_ms = self._random.uniform(15, 25) + self._extra_ms(sent)
        return self._ready_at(sent) - sent.at + int(took_ms * MILLISECOND)

    def pause(self):
        """Ends every load, and forgets them, for another run whose times begin at 0."""
        self.loads, self._ready = [], OrderedDict.fromkeys(self._ready, 0)

    def _ready_at(self, sent):
        if self._evicts == "last":
            ready = self._simulated.ready_at(sent.model, sent.at)
            self.loads += [sent.at] * (self._counts.loads - len(self.loads))
            return ready
        if sent.model not in self._ready:
            self.loads.append(sent.at)
            if len(self._ready) == self._size:
                is_random = self._evicts == "at random"
                del self._ready[
                    self._random.choice(list(self._ready)) if is_random else next(iter(self._ready))
                ]
        self._ready[sent.model] = self._ready.pop(sent.model, sent.at + self._load_ns)
        return max(sent.at, self._ready[sent.model])


class Queued:
    """Puts a queue in front of another endpoint. It serves `per_second`, and throttles if full."""

    def __init__(self, endpoint, per_second, places):
        self._endpoint, self._gap_ns, self._places = endpoint, SECOND // per_second, places
        self._free_at = 0

    def __call__(self, sent):
        took_ns, wait_ns = self._endpoint(sent), max(0, self._free_at - sent.at)
        if wait_ns > self._places * self._gap_ns:
            return MILLISECOND, Failure(Outcome.THROTTLED, 400, "ThrottlingException")
        self._free_at = sent.at + wait_ns + self._gap_ns
        return wait_ns + took_ns
