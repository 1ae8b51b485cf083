"""Which of an open loop's requests are one worker's."""

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Share


class Turns:
    """One worker's requests, among all that are due.

    The requests go round the `max_in_flight` slots, and the slots are shared among the workers.
    So a worker's load is in proportion to its part of that limit, and one with no slot has none.
    """

    def __init__(self, share: Share, max_in_flight: int) -> None:
        self._share = share
        self._all_slots = max_in_flight
        self._slots = share.of(max_in_flight)

    @property
    def fraction(self) -> float:
        return self._slots / self._all_slots

    def among(self, total: int) -> int:
        """How many of the first `total` requests are this worker's."""
        return self._share.in_proportion(total, self._all_slots)

    def numbers(self, start: int, stop: int) -> NDArray[np.int64]:
        """The numbers, among all requests, of this worker's own from `start` up to `stop`."""
        rounds, slots = np.divmod(np.arange(start, stop), self._slots)
        numbers: NDArray[np.int64] = rounds * self._all_slots + slots * self._share.count
        return numbers + self._share.index
