"""Which connection a request gets, when it is opened, and whose wait that is."""

import socket
import sys
import threading
import time

import pytest

from asyncbench.transports.http import dial_limiter, dialer, silent_close
from asyncbench.transports.http.dialer import Dialer
from tests.support.figures import codes, errors, outcomes
from tests.support.server import Server, answer_after, server_tls
from tests.support.streams import part
from tests.transports.loading import can_listen_on, closing, in_turn, one_by_one

SIGNED = False
STREAM = {"body": "x", "stream": True}
TOKEN = b'data: {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]}\n\n'


def with_handshakes(on_handshake):
    context = server_tls()
    context.sni_callback = lambda *_: on_handshake()
    return context


@pytest.fixture
def no_dials(monkeypatch):
    """No connection is opened for a waiting request, as when the generator has no time."""
    never = property(lambda limiter: 0, lambda limiter, dials: None)
    monkeypatch.setattr(dial_limiter.DialLimiter, "allowance", never, raising=False)


@pytest.fixture
def no_lookahead(monkeypatch):
    monkeypatch.setattr("asyncbench.execution.lookahead.Forecast.at_start_of", lambda *_: 1)


@pytest.mark.parametrize("first", [{"duration": "300ms"}, {"requests": 1}])
def test_connections_are_open_before_a_step(default, no_dials, first):
    stages = [{"users": 1, **first}, {"users": 40, "requests_per_user": 1}]
    everyone = threading.Barrier(40, timeout=15)

    def script(exchange):
        if exchange.index:
            everyone.wait()
        exchange.reply()

    with Server(script, tls=server_tls()) as server:
        result = default(server.url, stages, load={"think": "400ms"})
    assert outcomes(result.total) == {"ok": 41}
    assert server.connections == 40


def test_connections_are_opened_during_the_run_for_a_step_in_the_rate(default):
    pause = {"rate": 0, "duration": "125ms"}  # so that each tick finds the one connection in use
    stages = [pause, {"rate": 4, "duration": "1.5s"}, {"rate": 100, "requests": 30}]
    open_at_arrival = []

    def script(exchange):
        open_at_arrival.append(len(server.open_sockets))
        answer_after(0.2)(exchange)

    with Server(script) as server:
        result = default(server.url, stages)
    assert result.total.ok == len(server.log) == 36
    assert open_at_arrival[0] < 5 < 20 <= open_at_arrival[6]


def test_unused_connections_are_taken_oldest_first(default):
    with Server(closing) as server:
        default(server.url, [{"users": 1, "duration": "100ms"}, {"users": 20, "requests": 20}])
    assert server.log[0].connection == 0


def test_a_wait_in_our_queue_is_lag_and_a_timeout_there_is_our_drop(default, no_dials):
    script = one_by_one(answer_after(0.15), lambda exchange: exchange.sleep())
    with Server(script) as server:
        result = default(server.url, {"rate": 100, "requests": 4}, load={"timeout": "700ms"})
    assert errors(result) == {("timeout", None, "waiting"): 1, ("dropped", None, "queued"): 2}
    assert len(server.log) == 2
    assert result.total.lag_ms.max > 130
    assert result.verdict.status == "inconclusive"


def test_stop_if_does_not_count_a_wait_in_our_queue(default, no_dials, no_lookahead):
    tables = {"load": {"timeout": 1.3}, "slo": {"stop_if": ["p50 > 200ms"], "window": 1}}
    with Server(closing) as server:
        result = default(server.url, {"users": 30, "requests": 30}, **tables)
    assert result.total.outcomes["dropped"] == 30 - len(server.log) == 29
    assert "stop_if" not in codes(result.verdict.reasons)


def test_a_handshake_that_hangs_makes_one_slow_request(default):
    def hang_once():
        if len(server.log) >= 2 and not hung:
            hung.append(True)
            server.stopped.wait()

    hung = []
    with Server(closing, tls=with_handshakes(hang_once)) as server:
        result = default(server.url, {"rate": 4, "requests": 7}, report={"samples": True})
    assert outcomes(result.total) == {"ok": 7}
    # Had each taken the connection of the next, they would have ended in their order.
    rows = sorted(result.rows("samples"), key=lambda row: row["due_s"])
    assert rows[2]["latency_ms"] >= 1000 > rows[2]["lag_ms"]
    assert rows[2]["latency_ms"] > rows[3]["latency_ms"] + 250


def test_a_request_whose_handshake_hangs_takes_a_connection_that_comes_free(default):
    hang_later = with_handshakes(lambda: server.stopped.wait() if server.log else None)
    with Server(answer_after(0.25), tls=hang_later) as server:
        result = default(server.url, {"rate": 10, "requests": 3})
    assert outcomes(result.total) == {"ok": 3}
    assert {each.connection for each in server.log} == {0}


def test_a_handshake_that_fails_costs_one_request(default, monkeypatch, no_lookahead):
    async def fail_the_third(self, *arguments):
        handshakes.append(True)
        if len(handshakes) == 3:
            raise ConnectionResetError("it closed the connection")
        return await shake_hands(self, *arguments)

    handshakes, shake_hands = [], Dialer._handshake
    monkeypatch.setattr(Dialer, "_handshake", fail_the_third)
    with Server(closing, tls=server_tls()) as server:
        result = default(server.url, {"users": 30, "requests_per_user": 1})
    assert outcomes(result.total) == {"ok": 29, "connection_error": 1}
    assert len(server.log) == 29


@pytest.mark.skipif(not can_listen_on("127.0.0.2"), reason="needs all of 127.0.0.0/8")
def test_an_address_that_never_answers_is_tried_once(default, name_server):
    silent = with_handshakes(lambda: bad.stopped.wait())
    with (
        Server(closing, tls=server_tls("target.test")) as good,
        Server(tls=silent, host="127.0.0.2", port=good.port) as bad,
    ):
        name_server.answer = lambda: [good.host, bad.host]
        result = default(f"https://target.test:{good.port}", in_turn(8))
    assert outcomes(result.total) == {"ok": 8}
    assert (len(good.log), bad.connections) == (8, 1)


@pytest.fixture
def long_holds(monkeypatch):
    """On a busy machine, a server's thread may be slow to close."""
    monkeypatch.setattr(silent_close, "_FIRST_HOLD_NS", 10**9)
    for module in ("http.silent_close", "http.pool", "http.connection", "aiohttp_connector"):
        for name in ("CLOSE_WINDOW_NS", "RACE_WINDOW_NS"):
            monkeypatch.setattr(f"asyncbench.transports.{module}.{name}", 10**9, raising=False)


def then_close(answer):
    def script(exchange):
        answer(exchange)
        time.sleep(0.001)
        exchange.close()

    return script


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_server_that_closes_just_after_each_stream(client, long_holds, secure):
    parts = [part(TOKEN) if client.signed else TOKEN]
    with Server(then_close(lambda e: e.stream(parts)), tls=secure and server_tls()) as server:
        result = client(server.url, in_turn(12), request=STREAM)
    assert outcomes(result.total) == {"ok": 12}
    assert len(server.log) == 12
    assert "silent_close" in codes(result.verdict.warnings)


def test_a_server_that_keeps_connections_after_streams_is_soon_trusted(default):
    with Server(lambda e: e.stream([TOKEN])) as server:
        result = default(server.url, in_turn(12), request=STREAM)
    assert (result.total.ok, server.connections) == (12, 1)
    assert "silent_close" not in codes(result.verdict.warnings)


@pytest.mark.parametrize("status", [200, 500])
def test_a_server_that_closes_just_after_other_replies_fails_at_most_one(
    either, long_holds, status
):
    with Server(then_close(lambda e: e.reply(status))) as server:
        result = either(server.url, in_turn(12))
    failed = result.total.outcomes["connection_error"]
    assert len(server.log) + failed == 12
    assert failed <= 1
    assert "silent_close" in codes(result.verdict.warnings)


def test_a_limit_on_a_connections_requests_is_not_taken_for_that(default):
    def script(exchange):
        exchange.reply()
        if exchange.index % 5 == 4:
            exchange.close()

    with Server(script) as server:
        result = default(server.url, in_turn(30))
    assert "silent_close" not in codes(result.verdict.warnings)
    assert server.connections <= 6


@pytest.mark.parametrize("header", [{"Connection": "close"}, {"connection": "TE, Close"}])
def test_a_connection_that_we_asked_to_close_is_not_used_again(either, header):
    with Server(then_close(lambda e: e.reply())) as server:
        result = either(server.url, in_turn(40), request={"body": "x", "headers": header})
    assert outcomes(result.total) == {"ok": 40}
    assert len({each.connection for each in server.log}) == 40
    assert "silent_close" not in codes(result.verdict.warnings)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's names of the options")
def test_sockets_have_tcp_keep_alive(client, monkeypatch):
    def enable_and_read(transport):
        enable(transport)
        own = transport.get_extra_info("socket")
        is_on = own.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        idle_s = own.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)
        options[own.getsockname()] = (is_on, idle_s)

    options, peers, enable = {}, [], dialer.enable_keep_alive
    for module in ("http.dialer", "aiohttp_connector"):
        monkeypatch.setattr(f"asyncbench.transports.{module}.enable_keep_alive", enable_and_read)
    with Server(lambda e: (peers.append(e.socket.getpeername()), e.reply())) as server:
        client(server.url, in_turn(1))
    assert [options[peer] for peer in peers] == [(1, 60)]
