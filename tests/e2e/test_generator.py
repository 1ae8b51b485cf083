"""When the generator is at fault, the target is not blamed."""

import sys

import pytest

from tests.e2e.runs import sets, started, wait_until
from tests.support.figures import codes, outcomes
from tests.support.server import Server, answer_after, ca_bundle, server_tls

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def test_a_pause_in_an_open_loop_shows_as_lag(tmp_path):
    with (
        Server() as server,
        started(
            "--url", server.url, "--rate=100", "-t3", "--slo=p99 < 300ms", folder=tmp_path
        ) as run,
    ):
        wait_until(lambda: len(server.log) >= 30)
        run.pause(1)
        assert run.wait() == 3

    total = run.result.total
    assert total.ok == total.requests == len(server.log) == 300
    assert min(total.lag_ms.max, total.latency_ms.max, total.loop_delay_ms.max) > 900
    assert total.service_time_ms.p90 < total.latency_ms.p90 / 2
    assert "generator_behind" in codes(run.result.verdict.reasons)


def test_a_pause_in_a_closed_loop_is_no_timeout_and_no_failure(tmp_path):
    flags = ["-u8", "--requests=240", "--slo=p99 < 600ms", "--set=load.timeout=700ms"]
    with (
        Server(answer_after(0.05)) as server,
        started("--url", server.url, *flags, folder=tmp_path) as run,
    ):
        wait_until(lambda: len(server.log) >= 40)
        run.pause(1.2)
        assert run.wait() == 3

    assert outcomes(run.result.total) == {"ok": 240} == {"ok": len(server.log)}
    assert codes(run.result.verdict.reasons) == ["generator_delay"]


def test_a_pause_under_tls_is_caught_up_without_a_connection_for_each_request(tmp_path):
    flags = ["--rate=500", "-t3", *sets({"target.ca_bundle": ca_bundle(tmp_path)})]
    with (
        Server(tls=server_tls()) as server,
        started("--url", server.url, *flags, folder=tmp_path) as run,
    ):
        wait_until(lambda: len(server.log) >= 100)
        before = server.connections
        run.pause(0.8)
        run.wait()

    assert run.result.total.ok == len(server.log) == 1500
    assert server.connections - before < 200  # 400 requests were due at once


def test_a_rate_far_beyond_the_generator_ends_promptly_with_all_accounted_for(tmp_path):
    load = {"load.max_in_flight": 20}
    with (
        Server() as server,
        started("--url", server.url, "--rate=5e6", "-t1", *sets(load), folder=tmp_path) as run,
    ):
        assert run.wait() == 3

    result = run.result
    assert result.total.requests == 5_000_000
    dropped = result.total.requests - len(server.log)
    assert outcomes(result.total) == {"ok": len(server.log), "dropped": dropped}
    assert sum(error.count for error in result.error_details) == dropped
    assert result.total.duration_s + result.drain_s < 10
    assert "generator_dropped" in codes(result.verdict.reasons)
