import struct
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from asyncbench.core import limits
from asyncbench.wire.eventstream import BrokenStream, FrameDecoder
from tests.support.streams import header, part, pieces, raw_frame

SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
values = st.one_of(
    st.tuples(st.just(7), st.text().map(str.encode)),
    st.tuples(st.just(6), st.binary()),
    *(st.tuples(st.just(kind), st.binary(min_size=n, max_size=n)) for kind, n in SIZES.items()),
)
blocks = st.dictionaries(st.text(min_size=1, max_size=9), values, max_size=4).map(
    lambda headers: b"".join(header(name, *value) for name, value in headers.items())
)
frames = st.builds(raw_frame, blocks, st.binary())


def decode(reads):
    decoder = FrameDecoder()
    return [frame for data in reads for frame in decoder.feed(data)], decoder.is_inside_frame


def test_a_frame_that_botocore_decodes():
    data = bytes.fromhex(
        "0000006b00000059997770650b3a6576656e742d7479706507000b5061796c6f6164506172740d3a636f6e74"
        "656e742d747970650700186170706c69636174696f6e2f6f637465742d73747265616d0d3a6d657373616765"
        "2d747970650700056576656e746869f0e10a16"
    )
    [(headers, payload)], _ = decode([data])
    assert (headers[":event-type"], payload) == ("PayloadPart", b"hi")


@given(st.lists(frames, max_size=4), st.lists(st.integers(0, 999)))
def test_the_decoder_agrees_with_botocores_wherever_the_reads_fall(sent, cuts):
    theirs = EventStreamBuffer()
    theirs.add_data(b"".join(sent))
    ours, is_cut = decode(pieces(b"".join(sent), cuts))
    assert not is_cut
    assert len(ours) == len(sent)
    for (headers, payload), message in zip(ours, theirs, strict=True):
        assert payload == message.payload
        texts = {name: value for name, value in message.headers.items() if isinstance(value, str)}
        assert texts.items() <= headers.items()


def test_a_stream_that_stops_short_is_noticed_at_every_byte():
    whole = part(b"hi")
    for length in range(1, len(whole)):
        found, is_cut = decode([whole + whole[:length]])
        assert (len(found), is_cut) == (1, True)


def test_a_lone_part_is_taken_only_whole_sound_and_between_frames():
    decode([part(b"hi")])
    whole, decoder = part(b"ho"), FrameDecoder()
    assert decoder.lone_part(whole) == b"ho"
    for bit in range(8 * len(whole)):
        assert not decoder.lone_part((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
    assert list(decoder.feed(part(whole)[:20])) == []
    assert not decoder.lone_part(whole)


def test_every_flipped_bit_fails_a_checksum():
    whole = part(b"hi")
    for bit in range(8 * len(whole)):
        with pytest.raises(BrokenStream, match="checksum"):
            decode([(int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole))])


@pytest.mark.parametrize(
    "lengths", [(limits.STREAM_FRAME_BYTES + 17, 0), (15, 0), (20, 5), (300_000, 200_000)]
)
def test_an_impossible_size_is_refused_from_the_prelude_alone(lengths):
    prelude = struct.pack(">II", *lengths)
    with pytest.raises(BrokenStream, match="frame_size"):
        decode([prelude + struct.pack(">I", crc32(prelude))])


@pytest.mark.parametrize(
    "block", [b"\x05ab", b"\x01a\x0a", b"\x01a\x07\x00\x09short", b"\x01a\x05"]
)
def test_malformed_headers(block):
    with pytest.raises(BrokenStream, match="frame_headers"):
        decode([raw_frame(block, b"")])
