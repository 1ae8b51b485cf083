"""Servers that misbehave in known ways. Counts are exact; times have room for a busy machine."""

import json
import threading
import time
from collections import Counter

import pytest

import asyncbench
from tests.e2e.runs import at_endpoint, at_url
from tests.support.figures import codes, outcomes
from tests.support.server import Server, answer_after


async def test_a_freeze_shows_in_the_percentiles_while_arrivals_go_on():
    def freezing(exchange):
        since = exchange.at - server.log[0].at
        exchange.sleep(2 - since if 1 <= since < 2 else 0.005)
        exchange.reply()

    with Server(freezing) as server:
        result = await asyncbench.run_async(at_url(server, {"rate": 100, "duration": 3}))

    latency = result.total.latency_ms
    assert latency.count == len(server.log) == 300
    assert [row.offered for row in result.timeline[:3]] == [100] * 3
    waits = sorted(
        1000 * (2 - since) if 1 <= since < 2 else 5
        for since in (exchange.at - server.log[0].at for exchange in server.log)
    )
    assert sum(wait != 5 for wait in waits) > 50
    for measured, imposed in ((latency.p90, waits[269]), (latency.p99, waits[296])):
        assert imposed * 0.99 <= measured < imposed + 1000


async def test_stop_if_ends_a_run_whose_target_hangs_for_good():
    def hanging(exchange):
        if exchange.index >= 50:
            exchange.sleep()
        exchange.reply()

    with Server(hanging) as server:
        spec = at_url(server, {"rate": 50, "duration": 60}, slo={"stop_if": ["p99 > 200ms"]})
        result = await asyncbench.run_async(spec)

    assert result.verdict.status == "failed"
    assert "stop_if" in codes(result.verdict.reasons)
    assert result.total.duration_s < 10
    assert outcomes(result.total) == {"ok": 50, "cancelled": len(server.log) - 50}


@pytest.mark.parametrize("arrivals", ["constant", "poisson"])
async def test_arrivals_are_never_early_and_do_not_drift(arrivals, tmp_path):
    with Server() as server:
        spec = at_url(
            server,
            {"rate": 200, "duration": 2},
            load={"arrivals": arrivals, "seed": 7},
            report={"samples": True},
        )
        before = time.monotonic()
        result = await asyncbench.run_async(spec)

    result.save(tmp_path)
    samples = list(map(json.loads, (tmp_path / "samples.jsonl").read_bytes().splitlines()))
    dues = sorted(sample["due_s"] for sample in samples)
    if arrivals == "constant":
        assert dues == pytest.approx([k / 200 for k in range(400)], abs=1e-6)
    else:
        assert 320 < len(dues) < 480
    assert all(sample["latency_ms"] >= sample["service_time_ms"] for sample in samples)
    arrived = sorted(exchange.at - before for exchange in server.log)
    lateness = [at - due for at, due in zip(arrived, dues, strict=True)]
    assert min(lateness) > 0
    # Noise only ever adds, so the least of each half shows the schedule itself.
    assert abs(min(lateness[:200]) - min(lateness[200:])) < 0.1


async def test_latency_waits_for_the_body_and_first_byte_does_not():
    def slow_body(exchange):
        exchange.send_head(200, {"Content-Length": 4})
        exchange.sleep(0.2)
        exchange.send(b"body")

    with Server(slow_body) as server:
        total = (await asyncbench.run_async(at_url(server, {"users": 1, "requests": 5}))).total

    assert total.latency_ms.min >= 200
    assert total.first_byte_ms.min < 100
    assert total.bytes_received == 20
    assert [exchange.connection for exchange in server.log] == [0] * 5


async def test_a_late_reply_is_a_timeout_and_never_the_next_requests_answer():
    def every_fifth_late(exchange):
        if exchange.index % 5 == 4:
            exchange.sleep(2.5)
            exchange.reply(500, b"late")
        else:
            exchange.reply()

    with Server(every_fifth_late) as server:
        spec = at_url(server, {"rate": 25, "duration": 2}, load={"timeout": 1})
        result = await asyncbench.run_async(spec)

    assert outcomes(result.total) == {"ok": 40, "timeout": 10}
    assert len(server.log) == 50
    last_on_connection = {exchange.connection: exchange.index for exchange in server.log}
    assert set(range(4, 50, 5)) <= set(last_on_connection.values())


async def test_latency_is_empty_when_everything_times_out():
    with Server(answer_after(None)) as server:
        spec = at_url(server, {"rate": 20, "duration": 0.5}, load={"timeout": 0.3})
        total = (await asyncbench.run_async(spec)).total

    assert outcomes(total) == {"timeout": 10}
    assert (total.latency_ms.count, total.latency_ms.p50, total.latency_ms.min) == (0, None, None)
    assert total.slow == 10


async def test_the_drain_is_counted_and_dilutes_no_rate():
    with Server(answer_after(1)) as server:
        result = await asyncbench.run_async(at_url(server, {"rate": 20, "duration": 1.5}))

    assert result.total.ok == len(server.log) == 30
    assert (result.total.offered, result.total.duration_s) == (20, 1.5)
    assert result.total.throughput < 11 / 1.5
    assert result.drain_s >= 0.94


def throttle_every_fourth(exchange):
    if exchange.index % 4 == 3:
        exchange.refuse(400, "ThrottlingException")
    else:
        exchange.reply()


@pytest.mark.parametrize("transport", ["native", "aiobotocore"])
async def test_nothing_is_resent_unasked(transport):
    with Server(throttle_every_fourth) as server:
        spec = at_endpoint(server, {"rate": 40, "duration": 1})
        result = await asyncbench.run_async(spec.with_overrides({"target.transport": transport}))

    assert len(server.log) == 40
    assert outcomes(result.total) == {"ok": 30, "throttled": 10}
    assert result.total.retries == 0


@pytest.mark.parametrize("transport", ["native", "aiobotocore"])
async def test_retries_are_counted_apart(transport):
    with Server(throttle_every_fourth) as server:
        spec = at_endpoint(server, {"rate": 40, "duration": 1}, load={"retries": 10})
        result = await asyncbench.run_async(spec.with_overrides({"target.transport": transport}))

    assert outcomes(result.total) == {"ok": 40}
    assert (len(server.log), result.total.retries) == (53, 13)


async def test_only_what_may_pass_later_is_retried_and_latency_covers_every_attempt():
    def by_path(exchange):
        status = int(exchange.path[1:])
        exchange.sleep(0.05)
        exchange.reply(status) if status else exchange.reset()

    with Server(by_path) as server:
        spec = at_url(
            server,
            {"users": 4, "requests": 4},
            request={"body": "{}", "path": "/{model}"},
            models={"names": ["429", "503", "404", "0"], "pick": "round-robin"},
            load={"retries": 2},
        )
        total = (await asyncbench.run_async(spec)).total

    attempts = Counter(exchange.path for exchange in server.log)
    assert attempts == {"/429": 3, "/503": 3, "/0": 3, "/404": 1}
    assert outcomes(total) == {"throttled": 1, "http_error": 2, "connection_error": 1}
    assert total.retries == 6
    assert total.failed_latency_ms.p50 >= 150


async def test_each_refusal_has_its_outcome_and_none_lowers_the_latency():
    refusals = [
        (400, "ThrottlingException", None),
        (429, "ModelNotReadyException", "Still loading"),
        (400, "ValidationError", "Bad input"),
        (424, "ModelError", "Out of memory"),
    ]

    def mixed(exchange):
        if exchange.index % 5 < 4:
            exchange.refuse(*refusals[exchange.index % 5])
        else:
            answer_after(0.1)(exchange)

    with Server(mixed) as server:
        result = await asyncbench.run_async(at_endpoint(server, {"users": 5, "requests": 50}))

    names = ("throttled", "not_ready", "http_error", "model_error", "ok")
    assert outcomes(result.total) == dict.fromkeys(names, 10)
    assert result.total.latency_ms.min >= 100
    assert (result.total.latency_ms.count, result.total.failed_latency_ms.count) == (10, 40)
    details = {(each.status, each.code, each.message or None) for each in result.error_details}
    assert details == set(refusals)
    assert result.verdict.status == "failed"


async def test_saturation_is_the_gap_between_offered_and_throughput():
    turn, free_at = threading.Lock(), 0.0

    def fifty_a_second(exchange):
        nonlocal free_at
        with turn:
            free_at = done_at = max(free_at, exchange.at) + 0.02
        answer_after(done_at - time.monotonic())(exchange)

    with Server(fifty_a_second) as server:
        result = await asyncbench.run_async(at_url(server, [{"rate": 100, "duration": 0.7}] * 3))

    assert result.total.ok == len(server.log) == 210
    assert result.total.offered == pytest.approx(100)
    assert 0 < result.total.throughput <= 50
    # In whatever order it serves them, each reply is 10 ms further behind the schedule.
    latency = result.total.latency_ms
    assert latency.mean > 1060
    assert latency.max > 2100
    assert result.stages[0].latency_ms.min < result.stages[2].latency_ms.min
