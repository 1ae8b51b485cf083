import random

import pytest

from tests.wire.fuzzing import SEEDS

ODD = [b"null", b"[]", b"{}", b"-1", b"1e999", b'""', b"[[1]]", b"true", b"\r\n", b"\xff", b"\0"]


def mutated(draw, seeds):
    data = draw.choice(seeds)
    for _ in range(draw.randrange(4)):
        start, other = draw.randrange(len(data) + 1), draw.choice(seeds)
        piece = other[draw.randrange(len(other)) :][: draw.randrange(60)]
        new = draw.choice([piece, draw.choice(ODD), draw.randbytes(1), b""])
        data = data[:start] + new + data[start + draw.randrange(8) :]
    return data


@pytest.mark.parametrize("target", SEEDS)
def test_any_reply_ends_as_a_call_that_can_be_recorded(target):
    draw = random.Random(13)
    for _ in range(3000):
        target(mutated(draw, SEEDS[target]))  # each target asserts
