"""When connections are opened ahead of a rise in the load."""

import pytest

from asyncbench import Spec
from asyncbench.core.plan import Share
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine.events import StartAt
from asyncbench.execution.lookahead import Forecast
from tests.support.plans import plan
from tests.support.virtual import ORIGIN, run_virtually


def forecast(*stages, share=None, **tables):
    spec = Spec.from_dict({"target": {"url": "https://127.0.0.1"}, "stage": stages, **tables})
    return Forecast(plan(spec), share or Share(), is_tls=True)


def step(key, before, after, *, at=60, **options):
    return forecast({key: before, "duration": at}, {key: after, "duration": 60}, **options)


def test_a_step_in_users_is_met_at_an_even_pace_and_a_second_early():
    ahead = step("users", 1, 2000)
    wanted = [ahead.during(0, second * SECOND, 1) for second in (0, 51, 53, 57, 59)]
    assert wanted == [0, 0, 500, 1500, 2000]
    assert ahead.during(1, 0, 2000) == 0


def test_what_there_is_no_time_for_is_opened_before_the_start():
    assert step("users", 1, 2000).at_start_of(0) == 1
    ahead = step("users", 1, 2000, at=3)
    assert ahead.at_start_of(0) == 1500
    ahead.dial_gap_ns = 20 * MILLISECOND
    assert ahead.at_start_of(0) == 1900


def test_each_worker_opens_its_share():
    assert step("users", 1, 2000, share=Share(1, 1, 4)).during(0, 59 * SECOND, 0) == 500


def test_a_step_in_the_rate_is_sized_by_the_latency_and_held_to_max_in_flight():
    for most, wanted in ((10_000, 799), (300, 300)):
        ahead = step("rate", 5, 2000, load={"max_in_flight": most})
        ahead.latency_ns = 200 * MILLISECOND
        assert ahead.during(0, 59 * SECOND, 1) == wanted


@pytest.mark.parametrize("key", ["users", "rate"])
@pytest.mark.parametrize("after", [10, 500])
def test_a_load_that_does_not_rise_asks_for_nothing(key, after):
    ahead = step(key, 500, after)
    ahead.latency_ns = 333 * MILLISECOND
    assert {ahead.during(0, ms * MILLISECOND, 100) for ms in range(0, 60_000, 370)} == {0}


def test_a_ramp_of_users_who_think_needs_only_a_few_spare():
    ahead = forecast({"users": 5000, "spawn_rate": 10, "duration": 600}, load={"think": 30})
    assert ahead.during(0, 300 * SECOND, 15) == 15 + 20


def test_a_fast_ramp_of_users_who_think_is_sized_by_those_who_send():
    def wanted(think, latency_ms):
        ramp = {"users": 10_000, "spawn_rate": 1000, "duration": 40}
        ahead = forecast(ramp, load={"think": think})
        ahead.latency_ns = latency_ms * MILLISECOND
        return ahead.at_start_of(0)

    # Whoever does not think needs one, less the 2,250 that there is time to open meanwhile.
    assert wanted(0, 10) == 7750
    assert 500 < wanted(3, 10) < 600
    # Twice the 1,000 who are new and a quarter of the rest, less the same 2,250.
    assert wanted(3, 1000) == pytest.approx(4250, abs=2)


def test_users_who_think_but_come_at_once_each_get_a_connection():
    assert step("users", 1, 2000, load={"think": 30}).during(0, 59 * SECOND, 1) == 2000


def test_a_burst_in_a_trace(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("timestamp\n0\n" + "30.1\n" * 100 + "60\n", encoding="utf-8")
    ahead = forecast({"replay": str(trace)})
    assert [ahead.during(0, second * SECOND, 0) for second in (10, 29, 35)] == [0, 200, 0]


def test_a_server_that_closes_unused_connections_shortens_the_lead():
    ahead = step("users", 1, 2000)
    ahead.horizon_ns = SECOND
    assert [ahead.during(0, ms * MILLISECOND, 1) for ms in (58_000, 59_500)] == [0, 2000]


def test_the_work_of_opening_connections_between_two_stages_is_in_neither():
    def delay_the_second_stage(trial):
        clock, [engine] = trial.clock, trial.engines
        tell, opened_at = engine.tell, ORIGIN + 3900 * MILLISECOND
        engine._clock.busy_ns = lambda: min(clock.now(), opened_at) - ORIGIN if trial.reports else 0

        def tell_later(command):
            at = opened_at if trial.sent else clock.now()
            clock.at(at, lambda: tell(StartAt(at)))

        engine.tell = tell_later

    stages = [{"users": 1, "requests": 2}, {"users": 2, "duration": "90ms"}]
    spec = {"target": {"url": "http://127.0.0.1"}, "stage": stages}
    result = run_virtually(spec, script=delay_the_second_stage).result
    assert [stage.duration_s for stage in result.stages] == [0.01, 0.09]
    assert result.workers[0].busy == 0
