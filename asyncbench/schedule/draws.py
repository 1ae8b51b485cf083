"""The seeded random draws of a run: each request's body and model, and think times."""

from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.plan import ModelMix, Phase, Plan, Share
from asyncbench.core.shapes import shape_of
from asyncbench.schedule.order import BodySequence
from asyncbench.schedule.seeds import Stream, generator
from asyncbench.schedule.turns import Turns

Ints: TypeAlias = NDArray[np.int64]
BATCH = 1024


class Draws:
    """One worker's random choices."""

    def __init__(self, plan: Plan, share: Share) -> None:
        self._plan, self._share = plan, share
        self._random = {stream: generator(plan.seed, stream, share.worker) for stream in Stream}
        self._body_counts = np.array([len(kind.bodies) for kind in plan.requests])
        self._first_bodies = np.array(plan.first_bodies)
        self._request_edges = _cumulative_shares([kind.weight for kind in plan.requests])
        self._sequences = {
            request: BodySequence(plan, share, request, len(kind.bodies))
            for request, kind in enumerate(plan.requests)
            if kind.order != "random" and not kind.chat  # its order is that of its dataset
        }
        self._unused_picks: Iterator[int] = iter(())
        self._takes_rows = np.array([isinstance(kind.bodies, RowBodies) for kind in plan.requests])
        self._fixed_models = _models_of_bodies(plan)
        self._use(plan.mix_of(0))

    def begin(self, phase: int) -> None:
        """Draws from the phase's mix of models from now on."""
        if (mix := self._plan.mix_of(phase)) is not self._mix:
            self._give_back_unused()
            self._use(mix)

    def _use(self, mix: ModelMix) -> None:
        plan, share = self._plan, self._share
        self._mix, self._model_numbers = mix, np.array(mix.numbers, np.int64)
        self._model_edges = _cumulative_shares(mix.weights) if mix.weights else None
        # Open-loop workers interleave into one round; users share no common pace, so each worker
        # goes round all the models by itself.
        if plan.metadata.phases[-1].is_open:
            self._turns = Turns(share, plan.max_in_flight)
            self._turn = 0
        else:
            self._turns = Turns(Share(), plan.max_in_flight)
            self._turn = share.index * mix.count // share.count

    def take(
        self,
        size: int,
        named_models: Ints | None = None,
        requests: Ints | None = None,
        rows: Ints | None = None,
    ) -> Ints:
        """The next picks. A model named by a trace wins, then one named by the body."""
        bodies = self._bodies(size, requests)
        if self._sequences and not self._plan.metadata.has_scenario:  # it draws for each call
            self._put_in_order(bodies)
        if rows is not None:
            requests = self._plan.body_requests[bodies].astype(np.int64)
            own_row = self._first_bodies[requests] + rows
            bodies = np.where(self._takes_rows[requests], own_row, bodies)
        models = self._models(size)
        if self._fixed_models is not None:
            fixed = self._fixed_models[bodies]
            models = np.where(fixed >= 0, fixed, models)
        if named_models is not None:
            models = np.where(named_models >= 0, named_models, models)
        return bodies * self._plan.pick_stride + models

    def give_back(self, picks: Ints) -> None:
        """Takes back the last picks of a `take`, so that no body or model misses its turn."""
        self._give_back_bodies(picks)
        if self._mix.round_robin:
            self._turn -= len(picks)

    def picks(self) -> Callable[[], int]:
        return chain.from_iterable(self._next_picks() for _ in count()).__next__

    def bodies_of(self, request: int) -> Callable[[], int]:
        """One request's bodies, numbered within it, in its order."""
        sequence, random = self._sequences.get(request), self._random[Stream.BODIES]
        bodies = self._body_counts[request]
        batches = (
            sequence.take(BATCH) if sequence else random.integers(0, bodies, BATCH) for _ in count()
        )
        return chain.from_iterable(batch.tolist() for batch in batches).__next__

    def requests_in(self, phase: Phase, size: int) -> Ints | None:
        """Requests drawn in proportion to their own rates in a phase, if they have any."""
        if not phase.request_rates:
            return None
        requests, rates = zip(*phase.request_rates, strict=True)
        edges = _cumulative_shares([float(shape_of(rate).mean) for rate in rates])
        drawn = edges.searchsorted(self._random[Stream.REQUESTS].random(size), "right")
        return np.array(requests, np.int64)[drawn]

    def each_model(self, requests: int) -> Callable[[], int]:
        """Picks in rounds of every model, the least used first, so the most used stay cached."""
        usage = np.zeros(self._plan.pick_stride - 1)
        usage[self._model_numbers] = self._mix.weights or 1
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

    def _next_picks(self) -> Iterator[int]:
        picks: list[int] = self.take(BATCH).tolist()
        self._unused_picks = iter(picks)
        return self._unused_picks

    def _put_in_order(self, bodies: Ints) -> None:
        # An open loop goes on with the bodies that a closed warm-up drew and never sent.
        self._give_back_unused()
        requests = self._plan.body_requests[bodies]
        for request, sequence in self._sequences.items():
            if size := int(np.count_nonzero(own := requests == request)):
                bodies[own] = self._first_bodies[request] + sequence.take(size)

    def _give_back_unused(self) -> None:
        self._give_back_bodies(np.fromiter(self._unused_picks, np.int64))

    def _give_back_bodies(self, picks: Ints) -> None:
        if not self._plan.metadata.has_scenario:  # whose picks take no turn in an order
            given_back = self._plan.body_requests[picks // self._plan.pick_stride]
            for request, sequence in self._sequences.items():
                sequence.taken -= int(np.count_nonzero(given_back == request))

    def _for_models(self, models: Ints) -> Ints:
        bodies = self._bodies(len(models))
        if self._fixed_models is not None:  # a body that was written for the model suits it best
            own_body = np.full(self._plan.pick_stride, -1)
            own_body[self._fixed_models] = np.arange(len(self._fixed_models))
            bodies = np.where(own_body[models] >= 0, own_body[models], bodies)
        return bodies * self._plan.pick_stride + models

    def _bodies(self, size: int, kinds: Ints | None = None) -> Ints:
        """Bodies drawn at random, of these requests or else of drawn ones."""
        if len(self._plan.body_sizes) == 1:
            return np.zeros(size, np.int64)
        if kinds is None:
            drawn = self._random[Stream.REQUESTS].random(size)
            kinds = self._request_edges.searchsorted(drawn, "right")
        within = self._random[Stream.BODIES].random(size) * self._body_counts[kinds]
        bodies: Ints = self._first_bodies[kinds] + within.astype(np.int64)
        return bodies

    def _models(self, size: int) -> Ints:
        if not self._mix.count:
            return np.full(size, self._plan.pick_stride - 1)
        return self._model_numbers[self._places_in_mix(size)]

    def _places_in_mix(self, size: int) -> Ints:
        mix, random = self._mix, self._random[Stream.MODELS]
        if mix.round_robin:
            turns = self._turns.numbers(self._turn, self._turn + size)
            self._turn += size
            return turns % mix.count
        if self._model_edges is None:
            return random.integers(0, mix.count, size)
        return self._model_edges.searchsorted(random.random(size), "right")


def _models_of_bodies(plan: Plan) -> NDArray[np.integer] | None:
    """The model that each of the plan's bodies is for, or -1. None if all are for every model."""
    by_request = [(len(kind.bodies), kind.body_models) for kind in plan.requests]
    if all(models is None for _, models in by_request):
        return None
    return np.concatenate(
        [np.full(count, -1, np.int32) if models is None else models for count, models in by_request]
    )


def _cumulative_shares(weights: list[float] | tuple[float, ...]) -> NDArray[np.float64]:
    running = np.cumsum(weights, dtype=np.float64)
    edges: NDArray[np.float64] = running / running[-1]
    return edges
