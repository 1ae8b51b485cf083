import pytest

from tests.support.figures import codes

SEND = {"functions": {"send": print}}


@pytest.mark.parametrize("table", ["require", "stop_if"])
@pytest.mark.parametrize(
    ("rule", "stream", "options", "cause"),
    [
        ("first_token.p50 < 1s", False, None, "stream = true"),
        ("first_chunk.p50 < 1s", True, SEND, "`send`"),
        ("first_byte.p50 < 1s", False, SEND, "`send`"),
        ("connect.p50 < 1s", False, SEND, "`send`"),
    ],
)
def test_a_rule_that_nothing_can_feed_is_warned_of(planned, table, rule, stream, options, cause):
    made = planned(options=options, request={"body": "x", "stream": stream}, slo={table: [rule]})
    [warning] = made.metadata.warnings
    assert warning.message.startswith(f"{rule} will have no samples")
    assert cause in warning.message


@pytest.mark.parametrize("expect", [{"status": 201}, {"contains": "cat"}])
def test_expect_is_warned_of_only_with_send(planned, expect):
    request = {"body": "x", "expect": expect}
    assert codes(planned(options=SEND, request=request).metadata.warnings) == ["expect_ignored"]
    assert planned(request=request).metadata.warnings == ()


@pytest.mark.parametrize(
    ("slo", "is_read"),
    [
        ({"require": ["p50 < 1s"]}, False),
        ({"require": ["output_tokens > 1"]}, True),
        ({"stop_if": ["tokens_per_s < 1"]}, True),
    ],
)
def test_unstreamed_replies_are_read_only_for_a_rule_on_tokens(planned, slo, is_read):
    made = planned(request={"body": "x"}, slo=slo)
    assert (made.requests[0].is_plain, made.metadata.warnings) == (not is_read, ())
