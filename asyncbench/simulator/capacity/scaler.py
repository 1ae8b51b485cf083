"""How many workers the simulator has at each moment."""

import math
import time
from collections.abc import Callable
from time import perf_counter

from asyncbench.simulator.settings import Settings


class Scaler:
    """Gives `scale_to` workers from `scale_after` after the queue first fills."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.filled_at: float | None = None
        self.desired = settings.workers
        self.scales_at = math.inf
        self.listeners: list[Callable[[], None]] = []  # called once `scales_at` is known

    @property
    def may_yet_scale(self) -> bool:
        """Whether it is set to scale, and the queue has not filled so far."""
        return self._settings.scale_to is not None and self.filled_at is None

    def workers_at(self, now: float) -> int:
        return self.desired if now >= self.scales_at else self._settings.workers

    def queue_filled(self, now: float) -> None:
        if self._settings.scale_to and self.filled_at is None:
            self.filled_at = now
            self.desired = self._settings.scale_to
            self.scales_at = now + self._settings.scale_after
            for listener in self.listeners:
                listener()

    def filled_at_unix(self) -> float | None:
        """When the queue first filled, on a clock that another process can read."""
        return None if self.filled_at is None else time.time() + self.filled_at - perf_counter()
