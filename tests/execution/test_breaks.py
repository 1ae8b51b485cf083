import pytest

from asyncbench.execution.aggregation import breaks


class FakeTime:
    def __init__(self):
        self.now = self.cpu = 0.0
        self.sleeps_ms = []

    def perf_counter(self):
        return self.now

    def thread_time(self):
        return self.cpu

    def sleep(self, seconds):
        self.now += seconds
        self.sleeps_ms.append(round(seconds * 1000))


@pytest.mark.parametrize(
    ("steps_ms", "sleeps_ms"),
    [
        ([0.5, 0.5, 0.5], []),
        ([1.5, 1.5, 4], [15, 20, 20]),
        ([30, 30, 30], [150, 0, 0, 40]),
        ([100, 1], [100, 40]),
    ],
)
def test_breaks_follow_the_work_and_end_within_a_fifth_of_a_second(
    monkeypatch, steps_ms, sleeps_ms
):
    monkeypatch.setattr(breaks, "time", time := FakeTime())
    taken = breaks.Breaks()
    taken.begin_second()
    for step_ms in steps_ms:
        time.now += step_ms / 1000
        time.cpu += step_ms / 1000
        taken.take()
    taken.begin_second()
    assert time.sleeps_ms == sleeps_ms
