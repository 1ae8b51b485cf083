import re
import tracemalloc

import pytest

from asyncbench.core.call import Call
from asyncbench.wire import encoder
from asyncbench.wire.address import Address
from asyncbench.wire.sigv4 import Credentials

ADDRESS = Address.parse("http://127.0.0.1:9")
KEYS = Credentials("testing", "testing", None)


def encode_every_body(plan, keys):
    made = encoder.Encoder(plan, ADDRESS, None, "us-east-1", keys)
    for number in range(len(plan.body_sizes)):
        call = Call()
        call.pick = number * plan.pick_stride
        yield b"".join(made.encode(call, 0, 0)[:2])


def test_a_body_is_signed_alike_whether_or_not_it_was_hashed_ahead(planned, monkeypatch):
    plan = planned(f"a\n{'b' * 40_000}\nc", request={"lines": "data"})
    hashed_ahead = list(encode_every_body(plan, KEYS))
    monkeypatch.setattr(encoder, "_MOST_HASHED_AHEAD", 2)
    assert list(encode_every_body(plan, KEYS)) == hashed_ahead
    assert len({re.search(rb"Signature=(\w+)", each)[1] for each in hashed_ahead}) == 3


@pytest.mark.parametrize("size", [500, 50_000])
def test_sending_every_line_keeps_no_second_copy_of_the_file(planned, monkeypatch, size):
    monkeypatch.setattr(encoder, "_MOST_PAYLOAD_BYTES", 1_000_000)
    monkeypatch.setattr(encoder, "_MOST_HASHED_AHEAD", 100)
    plan = planned(("x" * size + "\n") * (2_000_000 // size), request={"lines": "data"})
    tracemalloc.start()
    try:
        assert sum(map(len, encode_every_body(plan, KEYS))) > 2_000_000
        assert tracemalloc.get_traced_memory()[1] < 400_000
    finally:
        tracemalloc.stop()


def test_a_pair_of_body_and_model_is_encoded_alike_whatever_came_before(planned):
    tables = {"request": {"lines": "data"}, "models": {"pattern": "m{i}", "count": 3}}
    plan = planned("a\nbb\n", **tables)
    shared = encoder.Encoder(plan, ADDRESS, None, "us-east-1", KEYS)
    for pick in [0, 5, 1, 6, 2, 4, 0]:
        call, fresh = Call(), encoder.Encoder(plan, ADDRESS, None, "us-east-1", KEYS)
        call.pick = pick
        message = shared.encode(call, 0, 0)[0]
        assert message == fresh.encode(call, 0, 0)[0]
        _, body, model = plan.resolve(pick)
        assert message.endswith(b"\r\n\r\n" + body.data)
        assert f"Target-Model: {model}\r\n".encode() in message
