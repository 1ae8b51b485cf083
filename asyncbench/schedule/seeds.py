"""The independent random streams that a run's seed gives."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """One kind of random choice."""

    ARRIVALS = 0
    MODELS = 1
    REQUESTS = 2
    BODIES = 3
    THINKING = 4
    BACKOFF = 5
    SHUFFLE = 6
    CHAT = 7
    GAPS = 8


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))
