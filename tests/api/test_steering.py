"""`Running.set` and `finish`, against a server's own log."""

import asyncio

import pytest

import asyncbench
from tests.e2e.runs import at_url
from tests.support.server import Server

SLOW = {"rate": 10, "duration": 60}


async def test_two_processes_take_a_new_rate_from_another_thread_and_the_counts_stay_exact(
    tmp_path,
):
    with Server() as server:
        spec = at_url(server, SLOW, load={"processes": 2})
        async with asyncbench.start(spec, out=tmp_path) as running:
            await asyncio.to_thread(running.set, rate=200, duration="1.5s")
    result = running.result
    before, after = result.stages
    assert (after.name, after.rate, after.steered, after.requests) == ("rate 200", 200, True, 300)
    assert before.ok + after.ok == len(server.log)
    assert abs(result.workers[0].requests - result.workers[1].requests) <= 1
    assert asyncbench.load_result(tmp_path) == result


async def test_finish_gives_a_verdict_even_after_a_break():
    with Server() as server:
        spec = at_url(server, {"users": 1, "duration": 60}, load={"think": "20ms"})
        async with asyncbench.start(spec) as running:
            running.set(users=3, spawn_rate=100)
            async for interval in running:
                if interval.users == 3:
                    running.finish()
                    break
    result = running.result
    assert (result.verdict.status, result.total.ok) == ("passed", len(server.log))
    assert [stage.users for stage in result.stages] == [1, 3]
    running.set(users=9)  # too late, which a controller on another thread cannot foresee
    running.finish()


async def test_a_wrong_change_is_refused_and_the_load_goes_on_as_it_was():
    wrong = {
        "rate is -5, but must be 0 or more": {"rate": -5},
        "rate is nan": {"rate": float("nan")},
        "rate must be one figure": {"rate": [1, 2]},
        "users cannot be set, since this run is an open loop": {"users": 5},
        "needs either rate or users": {},
        "spawn_rate is for users": {"rate": 5, "spawn_rate": 1},
        'duration is "soon"': {"rate": 5, "duration": "soon"},
    }
    with Server() as server:
        running = asyncbench.start(at_url(server, {"rate": 20, "duration": 1}))
        with pytest.raises(asyncbench.AsyncbenchError, match="has not begun"):
            running.set(rate=5)
        async with running:
            for words, keys in wrong.items():
                with pytest.raises(asyncbench.SpecError, match=words):
                    running.set(**keys)
    assert [stage.ok for stage in running.result.stages] == [20]
