"""`run`, `run_async` and `start`, and what they leave behind."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import psutil
import pytest

import asyncbench
from tests.e2e.runs import PATIENCE_S, at_endpoint, at_url, spec_of, with_startup_code
from tests.support.figures import outcomes
from tests.support.server import Server, answer_after

LONG = {"rate": 20, "duration": 60}
UNGUARDED = """
import sys
import asyncbench

print("top")
spec = {"target": {"url": sys.argv[1]}, "stage": {"users": 2, "requests": 10}}
for processes in (1, 2):
    result = asyncbench.run(asyncbench.Spec.from_dict(spec | {"load": {"processes": processes}}))
    print([worker.ok for worker in result.workers])
"""
INTERRUPTED = """
import _thread, asyncio, signal
import asyncbench

# A shell that runs the tests in the background has them ignore SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

async def send(request):
    if request.index == 4:
        _thread.interrupt_main()
    await asyncio.sleep(0.05)

spec = asyncbench.Spec.from_dict({"stage": {"users": 1, "duration": 60}})
result = asyncbench.run(spec, send=send)
print(result.verdict.status, 5 <= result.total.ok == result.total.requests)
"""


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.005)


def holdings():
    us = psutil.Process()
    return {
        *asyncio.all_tasks(),
        *us.children(recursive=True),
        *((each.fd, each.laddr) for each in us.net_connections()),
        # The loop's own executor keeps its idle threads.
        *(each for each in threading.enumerate() if not each.name.startswith("asyncio_")),
    }


@asynccontextmanager
async def leaving_nothing():
    before, complaints = holdings(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, said: complaints.append(said))
    gc.disable()  # or a leaked socket would be closed for us
    try:
        yield
        assert {each for each in holdings() - before if isinstance(each, asyncio.Task)} == set()
        assert set(psutil.Process().children()) <= before
        await until(lambda: holdings() <= before)
    finally:
        gc.enable()
    gc.collect()
    assert complaints == []


@pytest.mark.parametrize("processes", [1, 2])
async def test_both_ways_work_twice_in_a_running_loop_and_change_nothing(
    processes, capfd, tmp_path, monkeypatch
):
    def surroundings():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        tuning = (sys.getswitchinterval(), gc.get_threshold())
        return asyncio.get_running_loop(), asyncio.get_event_loop_policy(), handlers, tuning

    monkeypatch.chdir(tmp_path)
    before, frozen = surroundings(), gc.get_freeze_count()
    async with leaving_nothing():
        with Server() as server:
            spec = at_url(server, {"users": 2, "requests": 10}, load={"processes": processes})
            for _ in range(2):
                for result in (asyncbench.run(spec), await asyncbench.run_async(spec)):
                    assert (result.total.ok, len(result.workers)) == (10, processes)

    assert len(server.log) == 40
    assert surroundings() == before
    assert 0 < gc.get_freeze_count() <= frozen  # conftest.py froze some, which may be freed
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


async def test_two_runs_share_a_loop():
    with Server() as good, Server(lambda exchange: exchange.reply(500)) as bad:
        first, second = await asyncio.gather(
            asyncbench.run_async(at_url(good, {"rate": 60, "duration": 0.5})),
            asyncbench.run_async(at_url(bad, {"rate": 40, "duration": 0.5})),
        )
    assert (outcomes(first.total), len(good.log)) == ({"ok": 30}, 30)
    assert (outcomes(second.total), len(bad.log)) == ({"http_error": 20}, 20)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"target.transport": "aiobotocore"}, {}),
        ({"load.processes": 2}, {}),
        ({"report.samples": True}, {"body": lambda request: b"made"}),
    ],
)
async def test_cancelling_in_flight_leaves_nothing(settings, options):
    async with leaving_nothing():
        with Server(answer_after(None)) as server:
            spec = at_endpoint(server, LONG).with_overrides(settings)
            task = asyncio.create_task(asyncbench.run_async(spec, **options))
            await until(lambda: len(server.log) >= 3)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task


@pytest.mark.parametrize("delay", [0, 0.02, 0.2])
@pytest.mark.parametrize("options", [{"simulate": True}, {}])
async def test_cancelling_during_the_start_leaves_nothing(delay, options):
    async with leaving_nothing():
        with Server() as server:
            spec = at_endpoint(server, LONG, load={"processes": 2 if options else 1})
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(delay):
                    await asyncbench.run_async(spec, **options)


async def test_start_gives_a_row_a_second_and_stop_keeps_the_result():
    with Server(lambda exchange: exchange.reply(500 if exchange.index >= 5 else 200)) as server:
        rows = []
        async with asyncbench.start(at_url(server, LONG)) as running:
            with pytest.raises(asyncbench.AsyncbenchError, match="not ended"):
                _ = running.result
            async for interval in running:
                rows.append(interval)
                if interval.errors:
                    running.stop()

    result = running.result
    assert result.verdict.status == "interrupted"
    assert outcomes(result.total) == {"ok": 5, "http_error": len(server.log) - 5}
    assert [row.t_s for row in rows] == [row.t_s for row in result.timeline]
    assert rows[0].offered <= result.timeline[0].offered == 20


async def test_leaving_the_block_waits_for_the_run():
    with Server(answer_after(0.02)) as server:
        async with asyncbench.start(at_url(server, {"users": 1, "requests": 10})) as running:
            pass
    assert (running.result.verdict.status, running.result.total.ok) == ("passed", 10)


async def test_leaving_the_block_after_a_break_stops_the_run():
    with Server() as server:
        async with asyncbench.start(at_url(server, LONG)) as running:
            async for _ in running:
                break
    assert running.result.verdict.status == "interrupted"
    assert running.result.total.ok == len(server.log)


async def test_an_exception_in_the_block_cancels_what_is_in_flight():
    async with leaving_nothing():
        with Server(answer_after(None)) as server, pytest.raises(KeyError):
            async with asyncbench.start(at_url(server, {"users": 3, "duration": 60})) as running:
                await until(lambda: len(server.log) == 3)
                raise KeyError
    assert outcomes(running.result.total) == {"cancelled": 3}
    assert running.result.drain_s < 4


async def test_stop_may_be_called_from_another_thread():
    asyncio.get_running_loop().set_debug(True)  # it then refuses calls from the wrong thread
    with Server() as server:
        async with asyncbench.start(at_url(server, LONG)) as running:
            await asyncio.to_thread(running.stop)
    assert running.result.verdict.status == "interrupted"


async def test_what_cannot_run_raises(monkeypatch):
    with pytest.raises(asyncbench.SpecError, match="load_spec"):
        asyncbench.run("spec.toml")
    with pytest.raises(asyncbench.SpecError, match="target"):
        await asyncbench.run_async(spec_of(LONG))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    async with leaving_nothing():
        with Server() as server, pytest.raises(asyncbench.StartError, match="credentials"):
            async with asyncbench.start(at_endpoint(server, LONG)):
                pytest.fail("the block was entered")
    assert server.log == []


def run_script(folder, code, *arguments, **options):
    (folder / "script.py").write_text(code, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-W", "error::ResourceWarning", "script.py", *arguments],
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        timeout=90,
        **options,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_an_unguarded_script_runs_once_even_without_uvloop(tmp_path):
    env = with_startup_code(tmp_path, "import sys; sys.modules['uvloop'] = None")
    with Server() as server:
        assert run_script(tmp_path, UNGUARDED, server.url, env=env) == ["top", "[10]", "[5, 5]"]
    assert len(server.log) == 20


def test_keyboard_interrupt_returns_the_result_so_far(tmp_path):
    assert run_script(tmp_path, INTERRUPTED) == ["interrupted True"]
