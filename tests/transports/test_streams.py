import pytest

from tests.support.figures import codes, errors
from tests.support.server import Server, server_tls
from tests.support.signatures import is_well_signed
from tests.support.streams import chat, event, exception, frame, line, part, pieces, tgi
from tests.transports.loading import in_turn, one_by_one

STREAM = {"body": "{}", "stream": True, "accept": "text/event-stream"}
TOKEN = part(event(chat("hi")))


def test_tokens_are_counted_however_parts_and_reads_fall(every):
    events = [event(chat(f"é{index}")) for index in range(20)]
    inside = events[3].index("é".encode()) + 1
    parts = [event(chat("")), b"".join(events[:3]), events[3][:inside], events[3][inside:]]
    wire = b"".join(map(part, [*parts, *events[4:], b"data: [DONE]\n\n"]))
    reads = pieces(wire, range(5, len(wire), 97))
    request = STREAM | {"expect": {"contains": "é18é19"}}
    with Server(lambda e: e.stream(reads, 0.001), tls=server_tls()) as server:
        result = every(server.url, in_turn(2), request=request)
    total = result.total
    assert (total.ok, total.output_tokens, total.bytes_received) == (2, 40, 2 * len(wire))
    first, second = server.log
    assert first.connection == second.connection
    assert first.path == "/endpoints/demo/invocations-response-stream"
    assert first.headers["x-amzn-sagemaker-accept"] == "text/event-stream"
    assert is_well_signed(first)


def test_the_first_token_is_the_first_text_and_not_the_first_chunk(either):
    def parts(exchange):
        yield part(event(chat("")))
        for _ in range(3):
            exchange.sleep(0.2)
            yield TOKEN

    with Server(lambda e: e.stream(parts(e))) as server:
        total = either(server.url, in_turn(1), request=STREAM).total
    assert total.first_chunk_ms.max < total.first_token_ms.min
    assert total.first_token_ms.min >= 200
    last_token_ms = total.first_token_ms.mean + 2 * total.per_token_ms.mean
    assert 599 <= last_token_ms <= total.latency_ms.max + 1


def test_a_failure_inside_a_200_is_a_failure(client):
    broken = exception("ModelStreamError", Message="Gone", ErrorCode="StreamBroken")
    internal = frame({":message-type": "error", ":error-code": "Oops", ":error-message": "No"})

    def hanging_up(*parts):
        return lambda exchange: (exchange.stream(parts, end=False), exchange.close())

    script = one_by_one(
        lambda e: e.stream([TOKEN, broken]),
        hanging_up(TOKEN, broken),
        lambda e: e.stream([TOKEN, internal], end=False),
        lambda e: e.stream([part(event({"error": {"message": "Out of memory"}}))], end=False),
        lambda e: e.stream([TOKEN, TOKEN[:-9]]),
        hanging_up(TOKEN, TOKEN[:5]),
        lambda e: e.stream([TOKEN, TOKEN.replace(b"hi", b"ho")]),
        lambda e: e.reply(200, b'{"this is": "not a stream"}'),
        hanging_up(TOKEN),
        lambda e: e.refuse(400, "ThrottlingException"),
        lambda e: e.stream([frame({":event-type": "New", ":message-type": "event"}, b"?"), TOKEN]),
    )
    with Server(script) as server:
        result = client(server.url, in_turn(11), request=STREAM)
    assert errors(result) == {
        ("model_error", 200, "ModelStreamError"): 2,
        ("model_error", 200, "Oops"): 1,
        ("model_error", 200, "stream_error"): 1,
        ("bad_response", 200, "cut_frame"): 2,
        ("bad_response", 200, "checksum"): 2,
        ("connection_error", None, "closed"): 1,
        ("throttled", 400, "ThrottlingException"): 1,
    }
    assert {"StreamBroken: Gone", "Out of memory"} < {e.message for e in result.error_details}
    assert (result.total.ok, result.total.output_tokens, len(server.log)) == (1, 1, 11)


@pytest.mark.parametrize("write", [event, line])
def test_a_url_streams_sse_or_json_lines(default, write):
    tokens = [write(tgi(text)) for text in ("a", " ", "c")]

    def until_closed(exchange):
        exchange.send(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(tokens))
        exchange.close()

    script = one_by_one(
        lambda e: e.stream(tokens),
        until_closed,
        lambda e: e.stream([*tokens, write({"error": "Overloaded"})]),
    )
    with Server(script) as server:
        result = default(server.url, in_turn(3), signed=False, request=STREAM)
    assert (result.total.ok, result.total.output_tokens) == (2, 6)
    assert errors(result) == {("model_error", 200, "stream_error"): 1}


def test_an_unknown_format_has_chunk_times_and_says_why_it_has_no_tokens(either):
    with Server(lambda e: e.stream([part(b"plain "), part(b"words")])) as server:
        result = either(server.url, in_turn(2), request=STREAM)
    total = result.total
    assert (total.ok, total.first_chunk_ms.count, total.first_token_ms.count) == (2, 2, 0)
    assert "no_tokens" in codes(result.verdict.warnings)


def test_a_stream_that_is_given_up_keeps_what_had_arrived(either):
    script = one_by_one(
        lambda e: e.stream([part(event(chat(""))), TOKEN, TOKEN], end=False),
        lambda e: e.stream([part(b": keep-alive\n\n")], end=False),
    )
    tables = {"request": STREAM, "load": {"timeout": "1s"}, "report": {"samples": True}}
    with Server(script) as server:
        result = either(server.url, {"users": 2, "requests": 2}, **tables)
    rows = sorted(result.rows("samples"), key=lambda row: row["output_tokens"])
    assert [(row["outcome"], row["output_tokens"]) for row in rows] == [
        ("timeout", 0),
        ("timeout", 2),
    ]
    silent, begun = rows
    assert (silent["first_chunk_ms"] > 0, silent["first_token_ms"]) == (True, None)
    assert begun["first_chunk_ms"] <= begun["first_token_ms"] < begun["latency_ms"]


def test_a_rule_on_tokens_reads_the_usage_of_whole_replies(either):
    reply = line({"choices": [{"message": {"content": "hi"}}], "usage": {"completion_tokens": 7}})
    with Server(lambda e: e.reply(200, reply)) as server:
        result = either(server.url, in_turn(3), slo={"require": ["output_tokens == 21"]})
    assert (result.total.output_tokens, result.verdict.status) == (21, "passed")
    assert result.total.tokens_per_s > 0
