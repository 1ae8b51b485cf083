import asyncio
import threading

import pytest

import asyncbench as ab
from tests.support.server import Server


async def succeed(request):
    return None


class Recording(ab.Output):
    def __init__(self):
        self.calls, self.threads = [], set()

    def record(self, value):
        self.calls.append(value)
        self.threads.add(threading.get_ident())

    start = interval = stop = record


def codes(result):
    return [note.code for note in result.verdict.warnings]


async def test_an_output_sees_the_spec_each_second_and_the_result():
    async def send(request):
        return ab.Reply(outcome="throttled") if request.index in (2, 3) else None

    stages = [ab.Stage(name=name, rate=4, duration=1) for name in ("first", "second")]
    spec, output = ab.Spec(stage=stages), Recording()
    result = await ab.run_async(spec, send=send, outputs=[output])
    started, *intervals, stopped = output.calls
    assert (started, stopped) == (spec, result)
    assert [(each.t_s, each.stage) for each in intervals[:2]] == [(0, "first"), (1, "second")]
    assert sum(each.outcomes["throttled"] for each in intervals) == 2
    assert intervals[0].outcomes["timeout"] == 0
    assert intervals[0].to_dict().keys() == {*result.timeline[0].to_dict(), "stage", "outcomes"}
    assert len(output.threads) == 1 and threading.get_ident() not in output.threads


def test_a_blocked_output_holds_up_neither_the_load_nor_another_output():
    class Blocked(Recording):
        def start(self, spec):
            assert last_second.wait(60)

    class Quick(ab.Output):
        def interval(self, interval):
            if interval.t_s == 1:
                last_second.set()

    last_second, blocked = threading.Event(), Blocked()
    with Server() as server:
        spec = ab.Spec(target={"url": server.url}, stage={"rate": 10, "duration": 2})
        result = ab.run(spec, outputs=[blocked, Quick()])
    assert result.total.ok == 20 and "output_failed" not in codes(result)
    assert [each.t_s for each in blocked.calls[:2]] == [0, 1]
    assert blocked.calls[-1] == result


@pytest.mark.parametrize("error", [ValueError("no room"), SystemExit("no room")])
@pytest.mark.parametrize("method", ["start", "interval", "stop"])
async def test_an_output_that_raises_is_dropped_with_a_warning(tmp_path, method, error):
    def fail(value):
        raise error

    broken, sound = Recording(), Recording()
    setattr(broken, method, fail)
    spec = ab.Spec(stage={"users": 1, "requests": 5})
    result = await ab.run_async(spec, send=succeed, outputs=[broken, sound], out=tmp_path)
    [note] = (note for note in result.verdict.warnings if note.code == "output_failed")
    assert f"Recording was dropped: its {method}() raised" in note.message
    assert "no room" in note.message
    assert (result.total.ok, result.verdict.status) == (5, "passed")
    assert not any(isinstance(each, ab.Result) for each in broken.calls)
    assert sound.calls[-1].total.ok == 5
    assert ab.load_result(tmp_path) == result


async def test_a_stop_ends_the_wait_for_a_hung_output():
    class Hung(ab.Output):
        def stop(self, result):
            running.stop()
            release.wait(60)

    release, spec = threading.Event(), ab.Spec(stage={"users": 1, "requests": 5})
    running = ab.start(spec, send=succeed, outputs=[Hung()])
    async with asyncio.timeout(30), running:
        pass
    release.set()
    assert running.result.total.ok == 5 and "output_failed" in codes(running.result)


class Awaiting(ab.Output):
    async def interval(self, interval):
        pass


@pytest.mark.parametrize(
    ("outputs", "said"),
    [(Recording(), "not a list"), ([Recording], "instances"), ([Awaiting()], "not async def")],
)
def test_wrong_outputs_are_refused_before_any_load(outputs, said):
    with pytest.raises(ab.SpecError, match=said):
        ab.run(ab.Spec(stage={"users": 1, "requests": 1}), send=succeed, outputs=outputs)
