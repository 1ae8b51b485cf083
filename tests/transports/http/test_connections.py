"""Servers that end, cut or mangle their replies."""

import asyncio
import itertools
import threading
import time

import pytest

import asyncbench
from tests.support.figures import errors, outcomes
from tests.support.server import Server, answer_after, server_tls
from tests.transports.loading import in_turn, one_by_one, raw

SIGNED = False
OK = b"HTTP/1.1 200 OK\r\n"
over_both = pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])


@over_both
def test_every_way_for_a_reply_to_end_well(client, secure):
    script = one_by_one(
        raw(b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 1\r\n\r\na"),
        raw(b"HTTP/1.1 103 Hints\r\nLink: </>\r\n\r\n" + OK + b"Content-Length: 1\r\n\r\na"),
        raw(b"HTTP/1.1 204 No Content\r\n\r\n"),
        raw(OK + b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n0\r\nTrailer: 1\r\n\r\n"),
        raw(OK + b"Content-Encoding: gzip\r\nContent-Length: 3\r\n\r\nabc"),
        raw(OK + b"X-Long: " + b"x" * 60_000 + b"\r\nContent-Length: 0\r\n\r\n"),
        raw(OK + b"X-Many: x\r\n" * 500 + b"Content-Length: 0\r\n\r\n"),
        raw(OK + b"Connection: close\r\n\r\nabcd", then="close"),
        raw(b"HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\na", then="sleep"),
        raw(OK + b"Connection: close\r\nContent-Length: 1\r\n\r\na", then="sleep"),
    )
    with Server(script, tls=secure and server_tls()) as server:
        result = client(server.url, in_turn(11))
    assert errors(result) == {}
    assert (result.total.ok, result.total.bytes_received) == (11, 15)
    used = [len(list(run)) for _, run in itertools.groupby(each.connection for each in server.log)]
    assert used == [8, 1, 1, 1]


@over_both
def test_every_way_for_a_reply_to_end_badly(client, secure):
    def endless_headers(exchange):
        exchange.send(OK)
        while True:
            exchange.send(b"X-More: headers\r\n" * 500)

    def reset_later(exchange):
        exchange.send(OK + b"Content-Length: 100\r\n\r\n" + b"x" * 50)
        exchange.sleep(0.05)
        exchange.reset()

    script = one_by_one(
        raw(OK + b"Content-Length: 100\r\n\r\n" + b"x" * 50, then="close"),
        raw(OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", then="close"),
        raw(OK + b"Content-Le", then="close"),
        raw(b"", then="close"),
        raw(b"", then="reset"),
        reset_later,
        raw(b"\x00\x01 garbage\r\n\r\n", then="sleep"),
        raw(OK + b"Content-Length: many\r\n\r\n", then="sleep"),
        raw(OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", then="sleep"),
        endless_headers,
        raw(OK + b"X-Long: " + b"x" * 70_000, then="sleep"),
        raw(OK + b"X-Long: %b\r\n" % (b"x" * 40_000) * 2 + b"Content-Length: 0\r\n\r\n"),
        raw(b"HTTP/1.1 503 Busy\r\nContent-Length: 100\r\n\r\ncut", then="close"),
    )
    with Server(script, tls=secure and server_tls()) as server:
        result = client(server.url, in_turn(14))
    assert errors(result) == {
        ("connection_error", None, "closed"): 4,
        ("connection_error", None, "reset"): 2,
        ("bad_response", None, "not_http"): 3,
        ("bad_response", None, "head_size"): 3,
        ("http_error", 503, None): 1,
    }
    assert (result.total.ok, len(server.log)) == (1, 14)


def test_a_reply_to_head_has_no_body(native):
    with Server(lambda e: e.send_head(200, {"Content-Length": 100})) as server:
        result = native(server.url, in_turn(3), request={"method": "HEAD"})
    assert (result.total.ok, result.total.bytes_received, server.connections) == (3, 0, 1)


def test_a_reply_that_nobody_asked_for_is_not_the_next_requests(native):
    extra = b"HTTP/1.1 500 Extra\r\nContent-Length: 0\r\n\r\n"
    good = OK + b"Content-Length: 2\r\n\r\nok"
    with Server(one_by_one(raw(good + extra), raw(good + b"surplus"))) as server:
        result = native(server.url, in_turn(3))
    assert outcomes(result.total) == {"ok": 3}
    assert [each.connection for each in server.log] == [0, 1, 2]


def test_a_socket_that_is_known_to_be_closed_is_not_used(either):
    with Server(lambda e: (e.reply(), e.close()), tls=server_tls()) as server:
        assert outcomes(either(server.url, in_turn(2), load={"think": "500ms"}).total) == {"ok": 2}


def test_sockets_that_the_server_closes_when_idle(native):
    with Server(idle=0.05) as server:
        result = native(server.url, in_turn(14), load={"think": ["25ms", "75ms"], "seed": 1})
    # Any request may meet the race, but none is sent twice.
    assert set(outcomes(result.total)) <= {"ok", "connection_error"}
    assert result.total.ok == len(server.log) >= 7
    assert len({each.connection for each in server.log}) > 1


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_close_that_crosses_a_request_has_its_own_code_and_no_resend(either, ending):
    def script(exchange):
        exchange.reply() if exchange.index % 2 == 0 else getattr(exchange, ending)()

    with Server(script) as server:
        result = either(server.url, in_turn(8))
    assert outcomes(result.total) == {"ok": 4, "connection_error": 4}
    assert ("connection_error", None, "stale_connection") in errors(result)
    assert len(server.log) == 8


def test_so_does_one_on_a_connection_that_was_opened_ahead(default):
    stages = [{"rate": 0, "duration": "300ms"}, {"rate": 10, "requests": 2}]
    with Server(lambda e: e.close()) as server:
        result = default(server.url, stages)
    assert ("connection_error", None, "stale_connection") in errors(result)


def test_a_close_long_after_the_request_is_not_called_a_race(either):
    script = one_by_one(lambda e: e.reply(), lambda e: (e.sleep(0.5), e.close()))
    with Server(script) as server:
        assert errors(either(server.url, in_turn(2))) == {("connection_error", None, "closed"): 1}


@over_both
@pytest.mark.parametrize("size", ["7MB", "20KiB"])
def test_a_413_before_the_body_is_read(either, secure, size):
    def script(exchange):
        exchange.reply(413, b"Too large")
        exchange.sleep()

    with Server(script, tls=secure and server_tls(), read_body=False) as server:
        result = either(server.url, in_turn(3), request={"random": size}, load={"timeout": "5s"})
    assert errors(result) == {("http_error", 413, None): 3}
    assert len({each.connection for each in server.log}) == 3


@over_both
def test_a_413_and_a_hang_up_while_the_body_is_being_written(native, secure):
    script = raw(b"HTTP/1.1 413 Too large\r\nContent-Length: 0\r\n\r\n", then="close")
    with Server(script, tls=secure and server_tls(), read_body=False) as server:
        result = native(server.url, in_turn(8), request={"random": "7MB"})
    assert errors(result) == {("http_error", 413, None): 8}


def test_a_server_that_dies_and_comes_back(either):
    back_at, answered = [], []

    def outage():
        server.stop()
        time.sleep(0.6)
        server.start()
        back_at.append(time.monotonic())

    def script(exchange):
        if exchange.index == 20:
            restarter.start()
        answer_after(0.005)(exchange)
        answered.append(exchange)

    restarter = threading.Thread(target=outage)
    with Server(script) as server:
        result = either(server.url, {"users": 4, "requests": 200})
        restarter.join()
    assert set(outcomes(result.total)) == {"ok", "connection_error"}
    # A busy loop would have spent all the requests on the outage.
    assert errors(result)["connection_error", None, "connect"] < 100
    after = [each for each in server.log if each.at > back_at[0]]
    assert len({each.connection for each in after}) == 4
    assert result.total.ok == len(answered)


def test_a_closed_loop_does_not_spin_on_a_server_that_accepts_and_hangs_up(either):
    with Server(lambda e: e.close()) as server:
        result = either(server.url, {"users": 4, "duration": "700ms"})
    assert outcomes(result.total) == {"connection_error": len(server.log)}
    assert server.connections < 60


def test_an_open_loop_keeps_its_rate_against_that_server(either):
    with Server(lambda e: e.close()) as server:
        result = either(server.url, {"rate": 100, "requests": 50})
    assert outcomes(result.total) == {"connection_error": 50}
    assert len(server.log) == 50


@over_both
def test_an_open_loop_gets_the_connections_that_a_slow_target_holds(native, secure):
    all_came = threading.Event()

    def script(exchange):
        if exchange.index == 299:
            all_came.set()
        # The quick half keeps freeing connections, which must not pass for having enough.
        exchange.reply(200 if exchange.index % 2 or all_came.wait(15) else 500)

    with Server(script, tls=server_tls() if secure else None) as server:
        result = native(server.url, {"rate": 500, "requests": 300})
    assert outcomes(result.total) == {"ok": 300}
    assert 150 <= server.connections <= 300


async def with_the_loop_held(client, answer, stage):
    """`answer` runs while the client's loop is held, so that one poll brings all that it writes."""
    loop = asyncio.get_running_loop()

    def script(exchange):
        is_held, is_over = threading.Event(), threading.Event()
        loop.call_soon_threadsafe(lambda: (is_held.set(), is_over.wait(10)))
        is_held.wait(10)
        answer(exchange, server)
        time.sleep(0.01)
        is_over.set()

    with Server(script, tls=server_tls()) as server:
        spec = asyncbench.Spec.from_dict(client.tables(server.url, stage))
        return await asyncbench.run_async(spec), server


def reply_and_say_goodbye(exchange, server):
    exchange.reply(headers={"Connection": "close"})
    exchange.say_goodbye()
    exchange.close()


async def test_a_reply_that_comes_with_a_tls_goodbye_is_no_hang_up(default, monkeypatch):
    backoffs = []
    monkeypatch.setattr("asyncbench.transports.http.pool._EARLY_CLOSE_NS", 10**11)
    monkeypatch.setattr("asyncbench.transports.http.pool.ReconnectBackoff.add", backoffs.append)
    result, server = await with_the_loop_held(default, reply_and_say_goodbye, in_turn(5))
    assert result.total.ok == len(server.log) == 5
    assert not backoffs


async def test_what_an_idle_connection_reads_in_the_same_poll_is_no_reply(default):
    def answer(exchange, server):
        if exchange.index != 4:
            exchange.reply()
            return
        [idle] = server.open_sockets - {exchange.socket}
        reply_and_say_goodbye(exchange, server)
        idle.sendall(OK + b"Content-Length: 0\r\n\r\n")

    stages = [{"users": 2, "requests_per_user": 1}, {"users": 1, "duration": "1.5s"}]
    result, server = await with_the_loop_held(default, answer, stages)
    assert result.total.requests == result.total.ok == len(server.log)
