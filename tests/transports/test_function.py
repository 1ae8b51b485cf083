"""A program's `send`: a coroutine function, a blocking one, or one that returns an awaitable."""

import asyncio
import gc
import sqlite3
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from functools import partial

import pytest

import asyncbench
from asyncbench.transports import send_caller
from tests.e2e.runs import spec_of
from tests.support.figures import codes, errors, outcomes

pytestmark = pytest.mark.filterwarnings("error")

TENANT = ContextVar("tenant", default="nobody")
NEVER_RETURNS = """
import threading, asyncbench

spec = {"stage": {"users": 2, "requests": 4}, "load": {"timeout": 0.05}}
result = asyncbench.run(asyncbench.Spec.from_dict(spec), send=lambda _: threading.Event().wait())
print(result.total.outcomes["timeout"])
"""


def send_threads():
    return [each for each in threading.enumerate() if each.name == "asyncbench-send"]


@pytest.fixture(autouse=True, scope="module")
def no_garbage_of_other_modules():
    with warnings.catch_warnings(action="ignore"):  # aiohttp leaves half-closed TLS sockets
        gc.collect()


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    gc.collect()  # so that a coroutine that was never awaited is reported here
    for thread in send_threads():
        thread.join(10)
    assert send_threads() == []


def test_a_blocking_function_keeps_up_with_a_rate_and_its_time_is_the_latency():
    spec = spec_of({"rate": 100, "requests": 50})
    result = asyncbench.run(spec, send=lambda request: time.sleep(0.1))
    assert outcomes(result.total) == {"ok": 50}
    assert 99 < result.total.latency_ms.p50 < 500  # on one thread it would be 2,300


async def test_each_user_gets_a_thread_and_keeps_to_one():
    everyone, threads = threading.Barrier(200, timeout=20), set()

    def send(request):
        threads.add(threading.current_thread())
        everyone.wait()

    result = await asyncbench.run_async(spec_of({"users": 200, "requests": 600}), send=send)
    assert outcomes(result.total) == {"ok": 600}
    assert len(threads) == 200


async def test_the_wait_for_a_thread_is_lag(monkeypatch):
    monkeypatch.setattr(send_caller, "MOST_THREADS", 1)
    spec = spec_of({"rate": 1000, "requests": 4})
    result = await asyncbench.run_async(spec, send=lambda request: time.sleep(0.1))
    assert result.total.lag_ms.max > 250
    assert result.total.latency_ms.max > result.total.lag_ms.max + 90


async def test_calls_that_time_out_do_not_starve_later_ones(monkeypatch):
    monkeypatch.setattr(send_caller, "MOST_THREADS", 2)
    release = threading.Event()

    def send(request):
        if request.index < 4:
            release.wait()

    spec = spec_of({"users": 2, "requests": 10}, load={"timeout": 0.2})
    try:
        result = await asyncbench.run_async(spec, send=send)
    finally:
        release.set()
    assert outcomes(result.total) == {"ok": 6, "timeout": 4}


def test_a_call_that_never_returns_does_not_keep_the_interpreter_alive():
    command = [sys.executable, "-c", NEVER_RETURNS]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (ended.stdout, ended.stderr) == ("4\n", "")


async def test_a_request_is_dropped_if_the_system_has_no_thread_for_it(monkeypatch):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "asyncbench-send":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    result = await asyncbench.run_async(spec_of({"rate": 100, "requests": 3}), send=print)
    assert outcomes(result.total) == {"dropped": 3}


async def test_replies_exceptions_and_wrong_values_count_as_for_a_coroutine():
    raised = [RuntimeError("no"), StopIteration(), asyncio.CancelledError()]
    values = [None, asyncbench.Reply(output_tokens=3), asyncbench.Reply(outcome="throttled"), "x"]

    def send(request):
        if request.index < len(raised):
            raise raised[request.index]
        return values[request.index - len(raised)]

    async def send_async(request):
        return send(request)

    for function in (send, send_async):
        result = await asyncbench.run_async(spec_of({"users": 1, "requests": 7}), send=function)
        assert outcomes(result.total) == {"ok": 2, "throttled": 1, "exception": 4}
        assert result.total.output_tokens == 3
        codes = {each.code: each.count for each in result.error_details}
        assert codes == {"RuntimeError": 2, "CancelledError": 1, "TypeError": 1, None: 1}


@pytest.mark.parametrize("is_blocking", [True, False])
def test_context_variables_reach_the_function_and_what_it_returns(is_blocking):
    seen = []

    async def finish():
        seen.append(TENANT.get())

    def send(request):
        seen.append(TENANT.get())
        TENANT.set("inner")
        return None if is_blocking else finish()

    token = TENANT.set("outer")
    asyncbench.run(spec_of({"users": 2, "requests": 2}), send=send)
    TENANT.reset(token)
    assert seen == (["outer", "outer"] if is_blocking else ["outer", "inner"] * 2)


class Client:
    async def __call__(self, request):
        assert send_threads() == []


@pytest.mark.parametrize(
    "send", [Client(), Client().__call__, partial(Client.__call__, None), partial(Client())]
)
async def test_a_coroutine_function_gets_no_thread(send):
    result = await asyncbench.run_async(spec_of({"users": 2, "requests": 4}), send=send)
    assert outcomes(result.total) == {"ok": 4}


async def reply():
    await asyncio.sleep(0)


async def first_of(gathered):
    return (await gathered)[0]


def resolved(future):
    future.get_loop().call_later(0.001, future.set_result, None)
    return future


def from_own_executor():
    with ThreadPoolExecutor(1) as executor:
        return asyncio.wrap_future(executor.submit(time.sleep, 0))


AWAITABLES = {
    "coroutine": reply,
    "to_thread": lambda: asyncio.to_thread(time.sleep, 0),
    "wait_for": lambda: asyncio.wait_for(reply(), 10),
    "run_in_executor": lambda: asyncio.get_event_loop().run_in_executor(None, time.sleep, 0),
    "create_future": lambda: resolved(asyncio.get_running_loop().create_future()),
    "ensure_future": lambda: asyncio.ensure_future(reply()),
    "create_task": lambda: asyncio.create_task(reply()),
    "gather": lambda: first_of(asyncio.gather(reply(), reply())),
    "wrap_future": from_own_executor,
}


@pytest.fixture
def patient_loop(monkeypatch):
    """On a busy machine, a thread may not get to run within the usual wait."""
    monkeypatch.setattr(send_caller, "_FIRST_CALL_WAIT_S", 10)


@pytest.mark.parametrize("kind", AWAITABLES)
def test_a_function_that_returns_an_awaitable_is_called_once_for_each_request(kind, patient_loop):
    calls = []

    def send(request):
        calls.append((request.index, threading.current_thread().name))
        return AWAITABLES[kind]()

    result = asyncbench.run(spec_of({"users": 5, "requests": 20}), send=send)
    assert outcomes(result.total) == {"ok": 20}
    assert calls[1:] == [(index, "asyncbench") for index in range(1, 20)]


async def test_a_function_that_returns_an_awaitable_may_use_what_is_tied_to_the_loops_thread():
    local = threading.local()
    with closing(sqlite3.connect(":memory:")) as database:
        local.name = "a"
        for use in (lambda: database.execute("select 1"), lambda: local.name):
            spec = spec_of({"users": 5, "requests": 20})
            result = await asyncbench.run_async(spec, send=lambda _, use=use: use() and reply())
            assert outcomes(result.total) == {"ok": 20}


async def test_a_client_may_hold_the_callers_loop_even_in_debug_mode(patient_loop):
    loop = asyncio.get_running_loop()
    loop.set_debug(True)
    spec = spec_of({"users": 5, "requests": 20})
    result = await asyncbench.run_async(spec, send=lambda request: loop.create_task(reply()))
    assert outcomes(result.total) == {"ok": 20}
    assert loop.get_debug()


@pytest.mark.parametrize("kind", AWAITABLES)
async def test_a_function_that_asks_for_the_loop_too_late_is_called_again_on_it(kind):
    def send(request):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)
        return AWAITABLES[kind]()

    result = await asyncbench.run_async(spec_of({"users": 3, "requests": 9}), send=send)
    assert outcomes(result.total) == {"ok": 9}


def on_a_loop_of_its_own():
    try:
        loop = asyncio.get_event_loop()
    except RuntimeError:
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(asyncio.gather(reply(), reply()))
    asyncio.set_event_loop(None)
    loop.close()


@pytest.mark.parametrize("block", [lambda: asyncio.run(reply()), on_a_loop_of_its_own])
async def test_a_blocking_function_may_run_a_loop(block, patient_loop):
    calls = []

    def send(request):
        calls.append(request.index)
        block()

    result = await asyncbench.run_async(spec_of({"users": 3, "requests": 9}), send=send)
    assert outcomes(result.total) == {"ok": 9}
    assert sorted(calls) == list(range(9))


async def test_a_reply_that_says_it_failed_is_an_error_however_it_says_so():
    replies = [
        asyncbench.Reply(outcome="cancelled"),
        asyncbench.Reply(outcome="dropped", code="behind"),
        asyncbench.Reply(status=500),
        asyncbench.Reply(status=429),
        asyncbench.Reply(bytes_received=10**30),
        asyncbench.Reply(status=204),
        asyncbench.Reply(outcome="ok", status=404),
    ]
    spec = spec_of({"users": 1, "requests": len(replies)})
    result = await asyncbench.run_async(spec, send=lambda request: replies[request.index])
    assert errors(result) == {
        ("exception", None, "cancelled"): 1,
        ("exception", None, "behind"): 1,
        ("http_error", 500, None): 1,
        ("throttled", 429, None): 1,
        ("exception", None, "ValueError"): 1,
    }
    assert (result.total.ok, result.verdict.status) == (2, "failed")


def test_calls_through_to_thread_do_not_queue_on_a_loop_of_ours():
    everyone = threading.Barrier(50, timeout=20)

    async def send(request):
        await asyncio.to_thread(everyone.wait)

    result = asyncbench.run(spec_of({"users": 50, "requests_per_user": 1}), send=send)
    assert outcomes(result.total) == {"ok": 50}


async def test_a_request_that_never_got_a_thread_is_dropped(monkeypatch):
    monkeypatch.setattr(send_caller, "MOST_THREADS", 0)
    spec = spec_of({"users": 2, "requests": 2}, load={"timeout": 0.05})
    result = await asyncbench.run_async(spec, send=print)
    assert errors(result) == {("dropped", None, "threads"): 2}
    assert result.verdict.status == "inconclusive"


@pytest.mark.parametrize("load", [{"users": 1}, {"rate": 20}])
async def test_a_body_that_outlasts_the_timeout_is_the_generators_drop(load):
    release, sent = threading.Event(), []
    spec = spec_of(load | {"requests": 3}, load={"timeout": 0.05})
    result = await asyncbench.run_async(spec, send=sent.append, body=lambda _: release.wait(20))
    release.set()
    assert (errors(result), sent) == ({("dropped", None, "body"): 3}, [])
    assert result.verdict.status == "inconclusive"
    assert "`body`" in result.verdict.reasons[0].message


async def test_a_body_that_hangs_holds_back_none_that_were_made_before_it():
    release, sent = threading.Event(), []

    def body(request):
        if request.index == 3:
            release.wait(20)
        return b"%d" % request.index

    async def send(request):
        sent.append(request.body)
        if len(sent) == 3:
            release.set()

    spec = spec_of({"users": 6, "requests": 6}, load={"timeout": 10})
    result = await asyncbench.run_async(spec, send=send, body=body)
    assert (outcomes(result.total), b"".join(sent)) == ({"ok": 6}, b"012345")


async def test_an_error_of_body_that_cannot_be_printed_fails_only_its_own_request():
    class Unprintable(Exception):
        def __str__(self):
            raise ValueError

    def body(request):
        if request.index == 1:
            raise Unprintable
        return b""

    result = await asyncbench.run_async(
        spec_of({"users": 4, "requests": 4}), send=Client(), body=body
    )
    assert (result.total.ok, errors(result)) == (3, {("exception", None, "Unprintable"): 1})


def slow_body(request):
    time.sleep(0.15)
    return b""


async def test_a_closed_loops_time_in_body_is_lag_and_fails_no_rule():
    spec = spec_of({"users": 1, "duration": 0.4}, slo={"require": ["throughput > 20"]})
    result = await asyncbench.run_async(spec, send=Client(), body=slow_body)
    assert result.total.lag_ms.min >= 149 > result.total.latency_ms.min
    assert result.verdict.status == "inconclusive"


async def test_a_timeout_that_body_used_most_of_is_not_the_targets():
    spec = spec_of({"users": 1, "requests": 2}, load={"timeout": 0.25})
    result = await asyncbench.run_async(spec, send=lambda _: asyncio.sleep(0.2), body=slow_body)
    assert (result.total.ok, result.verdict.status) == (0, "inconclusive")


@pytest.mark.parametrize("kind", [pytest.fail.Exception, SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("place", ["send", "async send", "body"])
def test_what_is_no_exception_is_raised_to_the_caller(place, kind):
    error = kind("no")

    def fail(request):
        if request.index == 3:
            raise error
        return b"" if place == "body" else None

    async def fail_async(request):
        fail(request)

    functions = {
        "send": {"send": fail},
        "async send": {"send": fail_async},
        "body": {"send": Client(), "body": fail},
    }
    spec = spec_of({"users": 2, "duration": "1h"}, load={"timeout": "1h", "think": 0.001})
    with pytest.raises(kind) as caught:
        asyncbench.run(spec, **functions[place])
    assert caught.value is error


async def test_it_ends_a_sweep_too():
    spec = spec_of({"users": 1, "duration": "1h"})
    with pytest.raises(pytest.fail.Exception, match="wrong answer"):
        await asyncbench.sweep_async(
            spec, {"stage.users": [1, 2]}, send=lambda _: pytest.fail("wrong answer")
        )


@pytest.mark.parametrize("place", ["thread", "body"])
async def test_stop_if_does_not_count_a_wait_for_the_generator(place, monkeypatch):
    monkeypatch.setattr(send_caller, "MOST_THREADS", 0)
    release = threading.Event()
    body = (lambda _: release.wait(20)) if place == "body" else None
    slo = {"stop_if": ["p50 > 200ms"], "window": 1}
    spec = spec_of({"users": 30, "requests": 30}, load={"timeout": 1.3}, slo=slo)
    result = await asyncbench.run_async(spec, send=print, body=body)
    release.set()
    assert outcomes(result.total) == {"dropped": 30}
    assert "stop_if" not in codes(result.verdict.reasons)
