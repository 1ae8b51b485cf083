"""The bodies of a request in order, or shuffled, shared out among the workers."""

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Plan, Share
from asyncbench.schedule.seeds import Stream, generator
from asyncbench.schedule.turns import Turns

_BLOCK_BODIES = 4096  # seeding costs more than shuffling a few bodies


class BodySequence:
    """One worker's part of the endless rounds through a request's bodies.

    Every worker works out the same rounds, so no two send the same body in one round.
    """

    def __init__(self, plan: Plan, share: Share, request: int, bodies: int) -> None:
        self.taken = 0
        self._seed, self._request = plan.seed, request
        self._bodies = bodies
        self._is_shuffled = plan.requests[request].order == "shuffle"
        self._rounds_in_block = max(1, _BLOCK_BODIES // self._bodies)
        self._block = -1
        self._shuffled = np.empty(0, np.int64)
        phases = plan.metadata.phases
        users = max((int(each.peak_load) for each in phases if each.kind == "users"), default=0)
        # A worker's part of the bodies is as large as its part of the load.
        places = plan.max_in_flight if phases[-1].is_open else users
        self._turns = Turns(share, places) if share.of(places) else Turns(Share(), 1)

    def take(self, size: int) -> NDArray[np.int64]:
        """The next bodies, numbered within the request."""
        numbers = self._turns.numbers(self.taken, self.taken + size)
        self.taken += size
        if not self._is_shuffled:
            return numbers % self._bodies
        blocks, bodies = np.divmod(numbers, self._rounds_in_block * self._bodies)
        for block in np.unique(blocks).tolist():
            within = blocks == block
            bodies[within] = self._shuffled_block(block)[bodies[within]]
        return np.asarray(bodies)

    def _shuffled_block(self, block: int) -> NDArray[np.int64]:
        """The bodies of several rounds, each shuffled by itself."""
        if block != self._block:
            random = generator(self._seed, Stream.SHUFFLE, self._request, block)
            rounds = np.tile(np.arange(self._bodies), (self._rounds_in_block, 1))
            self._block, self._shuffled = block, random.permuted(rounds, axis=1).ravel()
        return self._shuffled
