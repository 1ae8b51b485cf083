"""Each kind of randomness has its own stream, so changing the bodies never moves the arrivals."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    ARRIVALS = 0
    MODELS = 1
    REQUESTS = 2
    BODIES = 3
    THINKING = 4
    BACKOFF = 5


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))
