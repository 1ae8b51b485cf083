"""Scenarios on the virtual clock, where every instant and count is known."""

import asyncio
import gc
from collections import Counter
from contextlib import suppress

import pytest

from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import SECOND
from asyncbench.engine import events
from asyncbench.engine.engine import GRACE_NS
from tests.support.figures import codes
from tests.support.virtual import MS, ORIGIN, hold_loop, run_virtually, running_clock

BROKEN = Failure(Outcome.HTTP_ERROR, 500, "Broken")
ONCE = {"users": 1, "requests": 1}


async def three_calls(user):
    await user.invoke(name="open")
    for _ in range(2):
        await user.think()
        await user.invoke(name="turn")


def counts(result):
    return result.scenarios.count, result.scenarios.failed, result.scenarios.cancelled


def requests(result):
    return {name: stats.requests for name, stats in result.by_request.items()}


def errors(result):
    return {(each.outcome, each.code): each.count for each in result.error_details}


def test_a_user_thinks_between_calls_and_between_rounds():
    spec = {"stage": {"users": 1, "requests": 2}, "load": {"think": "100ms"}}
    trial = run_virtually(spec, 10 * MS, scenario=three_calls)

    assert trial.times == [at * 110 * MS for at in range(6)]
    assert counts(trial.result) == (2, 0, 0)
    assert requests(trial.result) == {"open": 2, "turn": 4}
    assert trial.result.scenarios.duration_ms.max == 230
    assert trial.result.total.latency_ms.max == 10


@pytest.mark.parametrize("workers", [1, 3])
def test_a_rate_is_of_scenarios_and_each_arrival_is_a_new_user(workers):
    ids = []

    async def scenario(user):
        ids.append(user.id)
        await three_calls(user)

    spec = {"stage": {"rate": 20, "duration": 3}, "load": {"think": "1s"}}
    spec["warmup"] = {"users": 4, "requests_per_user": 1}
    result = run_virtually(spec, workers=workers, scenario=scenario).result

    assert counts(result) == (60, 0, 0)
    assert requests(result) == {"open": 60, "turn": 120}
    assert len(set(ids)) == len(ids) == 64
    assert sum(row.offered for row in result.timeline) == 64 * 3
    assert result.verdict.status == "passed"


def test_a_users_state_and_seeded_numbers_last_over_its_rounds():
    def drawn(seed):
        seen = {}

        async def scenario(user):
            seen[user.id] = user.state.setdefault("numbers", [])
            user.state["numbers"].append(user.random.random())
            await user.invoke()

        spec = {"stage": {"users": 5, "requests_per_user": 3}, "load": {"seed": seed}}
        run_virtually(spec, workers=2, scenario=scenario)
        return seen

    first = drawn(1)
    assert sorted(first) == list(range(5))
    assert len({number for numbers in first.values() for number in numbers}) == 15
    assert first == drawn(1) != drawn(2)


def test_the_first_call_is_timed_from_its_arrival_and_a_sleep_is_not_latency():
    async def scenario(user):
        slept = asyncio.get_running_loop().create_future()
        await user.invoke(name="first")
        clock = running_clock.get()
        clock.at(clock.now() + SECOND, lambda: slept.set_result(None))
        await slept
        await user.invoke(name="second")

    result = run_virtually(
        {"stage": [{"rate": 0, "duration": 1}, {"rate": 1, "requests": 1}]},
        10 * MS,
        stalls=[(900 * MS, 1300 * MS)],
        scenario=scenario,
    ).result

    assert result.by_request["first"].latency_ms.max == 310
    assert result.by_request["second"].latency_ms.max == 10


@pytest.mark.parametrize("hook", ["scenario", "on_response"])
def test_time_that_a_hook_holds_the_loop_is_lag_and_the_verdict_names_it(hook):
    def on_response(response):
        hold_loop(80 * MS)

    async def scenario(user):
        for _ in range(2):
            on_response(await user.invoke())

    result = run_virtually(
        {"stage": {"users": 1, "duration": 20}, "slo": {"require": "p50 < 50ms"}},
        10 * MS,
        **{hook: locals()[hook]},
    ).result

    assert (result.total.service_time_ms.max, result.total.lag_ms.p50) == (10, 80)
    assert result.verdict.status == "inconclusive"
    reason = result.verdict.reasons[0]
    assert reason.code == "slow_hook"
    assert f"`{hook}` ({hook} in test_scenarios.py" in reason.message


def test_a_reply_that_waits_for_the_hook_of_another_does_not_fail_the_target():
    def on_response(response):
        hold_loop(2 * MS)

    # Each pair of replies arrives at once, and the second is read when the first's hook is done.
    result = run_virtually(
        {"stage": {"rate": 20, "duration": 10}, "slo": {"require": "p90 < 61ms"}},
        lambda sent: (10 if sent.index % 2 else 60) * MS + (sent.index % 2 == 0),
        on_response=on_response,
    ).result

    assert result.total.latency_ms.max == 62
    assert result.verdict.status == "inconclusive"
    assert result.verdict.reasons[0].code == "slow_hook"


def test_a_slow_hook_does_not_excuse_a_throughput_that_is_far_too_low():
    def on_response(response):
        hold_loop(2 * MS)

    def status(least):
        return run_virtually(
            {"stage": {"users": 1, "duration": 3}, "slo": {"require": f"throughput >= {least}"}},
            10 * MS,
            on_response=on_response,
        ).result.verdict.status

    # It measures 83 a second, of the 100 that one user could have.
    assert [status(least) for least in (80, 99, 105)] == ["passed", "inconclusive", "failed"]


@pytest.mark.parametrize("stalls", [(), [(1100 * MS, 1130 * MS)]], ids=["alone", "and a stall"])
@pytest.mark.parametrize("place", ["before gather", "in each task"])
def test_work_around_gathered_calls_does_not_fail_the_target(place, stalls):
    async def call(user):
        hold_loop(MS * (place == "in each task"))
        await user.invoke()

    async def scenario(user):
        for _ in range(5):
            hold_loop(2 * MS * (place == "before gather"))
            await asyncio.gather(call(user), call(user))

    result = run_virtually(
        {"stage": {"rate": 10, "duration": 4}, "slo": {"require": "scenarios.duration.p50 < 52ms"}},
        10 * MS,
        stalls=stalls,
        scenario=scenario,
    ).result

    assert result.scenarios.duration_ms.min == 60
    assert result.verdict.status == "inconclusive"
    assert result.verdict.reasons[0].code == "slow_hook"


@pytest.mark.parametrize("turns_apart", range(5))
def test_each_response_of_as_completed_can_be_tagged(turns_apart):
    both = asyncio.Barrier(2)  # the virtual clock would let one task end before the next reply

    async def call(user, turns):
        response = await user.invoke()
        await both.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
        return response

    async def scenario(user):
        calls = [call(user, 0), call(user, turns_apart)]
        for coming in asyncio.as_completed(calls):
            (await coming).tag("seen", "yes")

    result = run_virtually({"stage": {"users": 1, "requests": 2}}, scenario=scenario).result

    assert result.total.requests == result.by_tag["seen"]["yes"].ok == 4


def test_responses_of_gathered_calls_can_still_be_failed_and_tagged():
    async def scenario(user):
        first, second = await asyncio.gather(user.invoke(name="a"), user.invoke(name="b"))
        first.fail("no good")
        second.tag("side", "right")

    spec = {"stage": {"users": 1, "requests": 2}}
    took = {"a": 5 * MS, "b": 2500 * MS}
    result = run_virtually(spec, lambda sent: took[sent.request], scenario=scenario).result

    assert result.by_request["a"].outcomes["bad_response"] == 2
    assert result.by_tag["side"]["right"].ok == 2
    assert counts(result) == (2, 2, 0)
    assert sum(row.offered for row in result.timeline) == 4


def test_a_response_cannot_be_changed_after_the_next_await():
    async def scenario(user):
        first = await user.invoke()
        await user.think(1)
        first.fail("too late")

    result = run_virtually({"stage": ONCE}, scenario=scenario).result

    assert result.by_request["request"].ok == 1
    assert "too late for fail()" in result.error_details[0].message


def test_an_exception_goes_to_the_response_that_was_being_handled():
    async def scenario(user):
        (await user.invoke()).json()

    answers = iter([5 * MS, (5 * MS, BROKEN)])
    spec = {"stage": {"users": 1, "requests": 2}}
    result = run_virtually(spec, lambda sent: next(answers), scenario=scenario).result

    assert errors(result) == {("exception", "JSONDecodeError"): 1, ("http_error", "Broken"): 1}
    assert counts(result) == (2, 2, 0)
    assert "hook_raised" in codes(result.verdict.warnings)
    [traceback] = filter(None, (each.traceback for each in result.error_details))
    assert traceback.splitlines()[1].endswith("in scenario")


def test_an_exception_is_not_put_down_to_the_call_that_cleans_up():
    async def scenario(user):
        try:
            await user.invoke(name="work")
            raise KeyError("label")
        finally:
            await user.invoke(name="close")

    result = run_virtually({"stage": ONCE}, scenario=scenario).result

    assert {name: each.ok for name, each in result.by_request.items()} == {
        "work": 1,
        "close": 1,
        "scenario": 0,
    }
    assert errors(result) == {("exception", "KeyError"): 1}


async def wait_for_ever(user):
    await asyncio.Event().wait()


async def refuse_to_be_cancelled(user):
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


@pytest.mark.parametrize("scenario", [wait_for_ever, refuse_to_be_cancelled])
@pytest.mark.parametrize(
    "stage", [{"users": 2, "requests": 4}, {"users": 4, "duration": 1}, {"rate": 4, "duration": 1}]
)
def test_a_scenario_that_awaits_for_ever_fails_and_the_run_ends(scenario, stage):
    trial = run_virtually({"stage": stage, "load": {"timeout": 2}}, scenario=scenario)

    assert counts(trial.result) == (4, 4, 0)
    assert errors(trial.result) == {("exception", "stuck"): 4}
    assert trial.result.verdict.status == "failed"
    assert trial.clock.now() - ORIGIN < 12 * SECOND


def endless(closed):
    async def scenario(user):
        try:
            while True:
                await user.invoke(name="turn")
        finally:
            closed.append((await user.invoke(name="close")).outcome)

    return scenario


def test_after_the_last_stage_scenarios_get_the_timeout_and_then_clean_up():
    closed = []
    spec = {"stage": {"users": 2, "duration": 1}, "load": {"timeout": 3}}
    trial = run_virtually(spec, 300 * MS, scenario=endless(closed))

    assert closed == ["ok", "ok"]
    assert [each.at for each in trial.sent if each.request == "close"] == [4 * SECOND] * 2
    assert requests(trial.result) == Counter(each.request for each in trial.sent)
    assert counts(trial.result) == (2, 0, 2)
    assert "scenarios_cancelled" in codes(trial.result.verdict.warnings)


@pytest.mark.parametrize(("grace_ns", "outcomes"), [(GRACE_NS, ["ok"] * 2), (0, [])])
def test_a_stop_cancels_scenarios_at_once(grace_ns, outcomes):
    def stop(trial):
        trial.clock.at(ORIGIN + SECOND, lambda: trial.engines[0].tell(events.Stop(grace_ns)))

    closed = []
    spec = {"stage": {"users": 2, "duration": 60}}
    trial = run_virtually(spec, 300 * MS, script=stop, scenario=endless(closed))

    assert closed == outcomes
    assert requests(trial.result) == {"turn": 8, "close": 2}
    assert trial.result.total.outcomes["cancelled"] == (0 if grace_ns else 4)
    assert counts(trial.result) == (2, 0, 2)


def test_arrivals_past_max_in_flight_are_failed_scenarios():
    spec = {"stage": {"rate": 10, "duration": 1}, "load": {"max_in_flight": 3, "think": 1}}
    result = run_virtually(spec, scenario=three_calls).result

    assert counts(result) == (10, 7, 0)
    assert result.total.outcomes["dropped"] == 7


def test_a_retry_keeps_what_the_scenario_asked_for():
    async def scenario(user):
        await user.invoke(name="own", model="mine")

    answers = iter([(MS, BROKEN), MS])
    spec = {"stage": ONCE, "load": {"retries": 1}}
    trial = run_virtually(spec, lambda sent: next(answers), scenario=scenario)

    assert [(each.request, each.model) for each in trial.sent] == [("own", "mine")] * 2
    assert (trial.result.by_model["mine"].ok, trial.result.total.retries) == (1, 1)


def test_a_round_keeps_its_model_and_each_call_takes_the_next_body(tmp_path):
    (tmp_path / "rows").write_text("a\nb\nc\nd\n")

    async def scenario(user):
        await user.invoke()
        await user.invoke()
        await user.invoke(name="rare")

    spec = {"stage": {"users": 1, "requests": 2}}
    spec["models"] = {"names": ["x", "y"], "pick": "round-robin"}
    spec["request"] = [
        {"lines": str(tmp_path / "rows"), "order": "in-order"},
        {"name": "rare", "body": "!", "weight": 0},
    ]
    sent = run_virtually(spec, scenario=scenario).sent

    assert "".join(each.body.decode() + each.model for each in sent) == "axbx!xcydy!y"


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("scenarios.count >= 20", "passed"),
        ("scenarios.count > 20", "failed"),
        ("scenarios.failed <= 25%", "passed"),
        ("scenarios.failed < 5", "failed"),
        ("scenarios.duration.p50 <= 15ms", "passed"),
        ("scenarios.duration.max < 15ms", "failed"),
        ("scenarios.duration.p99 < 1s", "inconclusive"),
    ],
)
@pytest.mark.parametrize("per", ["run", "stage", "request"])
def test_rules_on_scenarios(rule, status, per):
    spec = {"stage": {"users": 1, "requests": 20}}
    spec["slo"] = {"require": [rule, "error_rate < 50%"], "per": per}

    def answer(sent):
        return (5 * MS, BROKEN) if sent.index % 12 == 0 else 5 * MS

    assert run_virtually(spec, answer, scenario=three_calls).result.verdict.status == status


def test_a_garbage_collection_that_a_hook_meets_is_not_put_down_to_it():
    def slow_collection(step, details):
        hold_loop(200 * MS * (step == "stop"))

    def on_response(response):
        gc.callbacks.insert(0, slow_collection)
        gc.collect(0)
        gc.callbacks.remove(slow_collection)

    before = list(gc.callbacks)
    result = run_virtually(
        {"stage": {"users": 1, "requests": 5}},
        on_response=on_response,
    ).result

    assert "generator_hiccup" in codes(result.verdict.warnings)
    assert "slow_hook" not in codes(result.verdict.warnings)
    assert gc.callbacks == before


def test_a_hooks_time_in_every_call_cannot_fail_a_rule_on_the_duration():
    async def scenario(user):
        for _ in range(10):
            await user.invoke()
            hold_loop(8 * MS)

    result = run_virtually(
        {
            "stage": {"rate": 1, "duration": 30},
            "slo": {"require": "scenarios.duration.mean < 60ms"},
        },
        scenario=scenario,
    ).result

    assert result.scenarios.duration_ms.mean == 10 * 5 + 9 * 8
    assert (result.verdict.status, result.verdict.reasons[0].code) == ("inconclusive", "slow_hook")


def test_a_call_that_fails_after_its_round_has_returned_fails_the_round():
    async def scenario(user):
        call = asyncio.ensure_future(user.invoke())
        await user.think(0.1)
        call.cancel()

    spec = {"stage": {"users": 1, "requests": 3}}
    result = run_virtually(spec, (300 * MS, BROKEN), scenario=scenario).result

    assert counts(result) == (3, 3, 0)


@pytest.mark.parametrize("table", ["require", "stop_if"])
def test_scenarios_that_time_out_took_at_least_their_age(table):
    rule = f"scenarios.duration.p50 {'<' if table == 'require' else '>'} 500ms"
    slo = {"require": ["error_rate <= 100%"]}
    slo[table] = [rule, *slo.get(table, [])]
    spec = {"stage": {"rate": 20, "duration": 10}, "load": {"timeout": 1}, "slo": slo}
    trial = run_virtually(spec, lambda sent: None, scenario=three_calls)

    assert trial.result.verdict.status == "failed"
    assert "at least 3,000 ms" in trial.result.verdict.reasons[0].message


async def fail_an_assertion(user):
    assert not (await user.invoke(name="a")).ok


async def in_the_background(user):
    user.state["task"] = asyncio.create_task(fail_an_assertion(user))
    await user.think(1)


async def in_a_group(user):
    async with asyncio.TaskGroup() as group:
        group.create_task(fail_an_assertion(user))


async def after_a_gather(user):
    first, _ = await asyncio.gather(user.invoke(name="a"), user.invoke(name="b"))
    assert not first.ok


@pytest.mark.parametrize(
    ("scenario", "blamed"),
    [(in_the_background, "scenario"), (in_a_group, "a"), (after_a_gather, "scenario")],
)
def test_an_exception_among_a_scenarios_tasks_is_counted_once(scenario, blamed):
    result = run_virtually({"stage": ONCE}, scenario=scenario).result

    assert errors(result) == {("exception", "AssertionError"): 1}
    assert list(result.error_details[0].by_request) == [blamed]
    assert counts(result) == (1, 1, 0)


def test_blocking_in_a_scenarios_own_task_is_put_down_to_it():
    async def block(user):
        await user.invoke()
        hold_loop(100 * MS)

    result = run_virtually(
        {"stage": {"users": 1, "requests": 3}},
        scenario=lambda user: asyncio.gather(block(user), block(user)),
    ).result

    [note] = (each for each in result.verdict.warnings if each.code == "slow_hook")
    assert "up to 100.0 ms at once" in note.message
