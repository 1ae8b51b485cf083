"""A change of load during a run: its checks, and the phase that it becomes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoadChange:
    """A steady load to go on with. One of `rate` and `users` is set."""

    rate: float | None = None
    users: int | None = None
    spawn_rate: float | None = None
    duration_s: float | None = None  # None is until the planned end
