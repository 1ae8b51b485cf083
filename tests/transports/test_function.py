"""A program's `send`: a coroutine function, a blocking one, or one that returns an awaitable."""

import asyncio
import gc
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from functools import partial

import pytest

import asyncbench
from asyncbench.transports import send_caller
from tests.e2e.runs import spec_of
from tests.support.figures import outcomes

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
    errors = [RuntimeError("no"), StopIteration(), asyncio.CancelledError()]
    values = [None, asyncbench.Reply(output_tokens=3), asyncbench.Reply(outcome="throttled"), "x"]

    def send(request):
        if request.index < len(errors):
            raise errors[request.index]
        return values[request.index - len(errors)]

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
