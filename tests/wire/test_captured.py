"""A reply against the one that was captured."""

import pytest

from asyncbench.core.bodies.base import CapturedReply
from asyncbench.wire.readers.captured import DIFFERS, captured_miss

JSON, CSV = False, True


@pytest.mark.parametrize(
    ("is_csv", "captured", "reply", "difference"),
    [
        (JSON, b'{"a": [1, 2.0], "b": null}', b'{"b":null,"a":[1.0000009,2]}\n', None),
        (JSON, b'{"a": [1, 2]}', b'{"a": [1, 2.00001]}', " at a[1]: wanted 2, found 2.00001"),
        (JSON, b'{"a": 1}', b'{"a": true}', " at a: wanted 1, found true"),
        (JSON, b'{"a": 1}', b'{"a": "1"}', ' at a: wanted 1, found "1"'),
        (JSON, b'{"a": 1}', b'{"a": 1, "b": null}', " at b: wanted nothing, found null"),
        (JSON, b"[1, 2]", b"[1]", " at [1]: wanted 2, found nothing"),
        (JSON, b"[0]", b"[1e-30]", " at [0]: wanted 0, found 1e-30"),
        (JSON, b"[NaN, Infinity]", b"[NaN,Infinity]", None),
        (JSON, b'{"a": 1}\n{"a": 2}\n', b'{"a":1}\n{"a":2.0}', None),
        (JSON, b'{"a": 1}\n{"a": 2}\n', b'{"a":1}\n{"a":3}', " at [1].a: wanted 2, found 3"),
        (JSON, b"[1]", b"", ": wanted [1], found []"),
        (JSON, b"\x89PNG", b"\x89PNG", None),
        (JSON, b"\x89PNG", b"\x89PNg", ": it has 4 other bytes, where that has 4"),
        (JSON, b"[1]", b"[" * 100_000, ": it has 100,000 other bytes, where that has 3"),
        (JSON, b"[1.5]", b"[1%s]" % (b"0" * 400), ": it has 403 other bytes, where that has 5"),
        (CSV, b"0.5,cat\n1e3,dog\n", b'0.5000001,"cat"\r\n1000,dog', None),
        (CSV, b"0.5,cat\n", b"0.5,Cat\n", ' at [0][1]: wanted "cat", found "Cat"'),
    ],
)
def test_only_numbers_may_differ_and_only_by_the_tolerance(is_csv, captured, reply, difference):
    miss = captured_miss(CapturedReply(captured, is_csv), 1e-6, 200, bytearray(reply))
    assert (miss and miss.message.removeprefix(DIFFERS)) == difference
