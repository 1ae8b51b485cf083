"""The seeded random draws of a run: each request's body and model, and think times."""

from collections.abc import Callable
from enum import IntEnum
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Plan, Share
from asyncbench.schedule.turns import Turns

Ints = NDArray[np.int64]
BATCH = 1024


class Stream(IntEnum):
    """The independent random streams of one seed."""

    ARRIVALS = 0
    MODELS = 1
    REQUESTS = 2
    BODIES = 3
    THINKING = 4
    BACKOFF = 5


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))


class Draws:
    """One worker's random choices."""

    def __init__(self, plan: Plan, share: Share) -> None:
        self._plan = plan
        self._random = {stream: generator(plan.seed, stream, share.worker) for stream in Stream}
        self._body_counts = np.array([len(kind.bodies) for kind in plan.requests])
        self._first_bodies = np.array(plan.first_bodies)
        self._request_edges = _cumulative_shares([kind.weight for kind in plan.requests])
        self._model_edges = _cumulative_shares(plan.mix.weights) if plan.mix.weights else None
        self._fixed_models = None
        if any(kind.named_models != {None} for kind in plan.requests):
            models = (body.model for kind in plan.requests for body in kind.bodies)
            self._fixed_models = np.fromiter((-1 if at is None else at for at in models), np.int32)
        # Open-loop workers interleave into one round; users share no common pace, so each worker
        # goes round all the models by itself.
        if plan.metadata.phases[-1].is_open:
            self._turns = Turns(share, plan.max_in_flight)
            self._turn = 0
        else:
            self._turns = Turns(Share(), plan.max_in_flight)
            self._turn = share.index * plan.mix.count // share.count

    def take(self, size: int, named_models: Ints | None = None) -> Ints:
        """The next picks. A model named by a trace wins, then one named by the body."""
        bodies = self._bodies(size)
        models = self._models(size)
        if self._fixed_models is not None:
            fixed = self._fixed_models[bodies]
            models = np.where(fixed >= 0, fixed, models)
        if named_models is not None:
            models = np.where(named_models >= 0, named_models, models)
        return bodies * self._plan.pick_stride + models

    def picks(self) -> Callable[[], int]:
        return chain.from_iterable(self.take(BATCH).tolist() for _ in count()).__next__

    def each_model(self, requests: int) -> Callable[[], int]:
        """Picks in rounds of every model, the least used first, so the most used stay cached."""
        usage = np.zeros(self._plan.pick_stride - 1)
        usage[: self._plan.mix.count] = self._plan.mix.weights or 1
        for trace in self._plan.traces.values():
            if trace.models is not None:
                usage += np.bincount(trace.models[trace.models >= 0], minlength=len(usage))
        order = usage.argsort(kind="stable")
        turns = (np.arange(first, first + BATCH) for first in range(0, requests, BATCH))
        batches = (self._for_models(order[turn % len(order)]).tolist() for turn in turns)
        return chain.from_iterable(batches).__next__

    def think_times(self) -> Callable[[], int]:
        low, high = self._plan.think_ns
        random = self._random[Stream.THINKING]
        batches = (random.integers(low, high, BATCH, endpoint=True).tolist() for _ in count())
        return chain.from_iterable(batches).__next__

    def _for_models(self, models: Ints) -> Ints:
        bodies = self._bodies(len(models))
        if self._fixed_models is not None:  # a body that was written for the model suits it best
            own_body = np.full(self._plan.pick_stride, -1)
            own_body[self._fixed_models] = np.arange(len(self._fixed_models))
            bodies = np.where(own_body[models] >= 0, own_body[models], bodies)
        return bodies * self._plan.pick_stride + models

    def _bodies(self, size: int) -> Ints:
        if len(self._plan.body_sizes) == 1:
            return np.zeros(size, np.int64)
        kinds = self._request_edges.searchsorted(
            self._random[Stream.REQUESTS].random(size), "right"
        )
        within = self._random[Stream.BODIES].random(size) * self._body_counts[kinds]
        bodies: Ints = self._first_bodies[kinds] + within.astype(np.int64)
        return bodies

    def _models(self, size: int) -> Ints:
        mix, random = self._plan.mix, self._random[Stream.MODELS]
        if not mix.count:
            return np.full(size, self._plan.pick_stride - 1)
        if mix.round_robin:
            turns = self._turns.numbers(self._turn, self._turn + size)
            self._turn += size
            return turns % mix.count
        if self._model_edges is None:
            return random.integers(0, mix.count, size)
        return self._model_edges.searchsorted(random.random(size), "right")


def _cumulative_shares(weights: list[float] | tuple[float, ...]) -> NDArray[np.float64]:
    running = np.cumsum(weights, dtype=np.float64)
    edges: NDArray[np.float64] = running / running[-1]
    return edges
