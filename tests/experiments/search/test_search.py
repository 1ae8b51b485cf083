import random

import pytest

from asyncbench import Reply, render, search_async
from asyncbench.core.errors import SpecError
from asyncbench.experiments.search.bisect import Bisection, Span
from asyncbench.experiments.search.run import Search, recovery_seconds
from asyncbench.experiments.store import ExperimentStore
from asyncbench.reports.views.experiment_charts import experiment_charts
from tests.experiments.virtual import VirtualRunner, blame_generator, result_of, spec_of
from tests.support.figures import codes
from tests.support.runs import Server

SLO = {"require": ["p90 < 70ms"]}
STAGE = {"rate": 1, "duration": 3}


def explore(span, answer):
    boundary, tried = Bisection(span), []
    while (value := boundary.next_value()) is not None:
        tried.append(value)
        assert span.low <= value <= span.high
        assert len(tried) < 200
        boundary.add(value, answer(value, boundary.tries(value)))
    return boundary, tried


def passing_to(capacity):
    return lambda value, tries: "passed" if value <= capacity else "failed"


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("low", [1, 7, 250])
def test_any_capacity_in_a_range_40_times_wide_is_found_in_12_trials(low, whole):
    for step in range(300):
        capacity = low * 40 ** (step / 300)
        boundary, tried = explore(Span(low, 40 * low, whole=whole), passing_to(capacity))
        assert tried[0] == low
        assert len(tried) <= 12
        assert boundary.best <= capacity < boundary.first_failing
        assert boundary.first_failing <= max(boundary.best * 1.05, whole * (boundary.best + 1))
        assert tried.count(boundary.best) == tried.count(boundary.first_failing) == 2
        assert not whole or all(type(value) is int for value in tried)


def test_a_search_for_the_lowest_starts_at_the_top_and_can_reach_zero():
    needs_13 = lambda value, tries: "passed" if value >= 13 else "failed"  # noqa: E731
    boundary, tried = explore(Span(0, 64, rising=False, whole=True), needs_13)
    assert (tried[0], boundary.best, boundary.first_failing) == (64, 13, 12)
    boundary, _ = explore(Span(0, 1, rising=False), passing_to(1))
    assert (boundary.best, boundary.limited_by) == (0, "range")


def test_an_inconclusive_trial_is_never_a_boundary():
    def answers(capacity):
        judge = passing_to(capacity)
        return lambda value, tries: "inconclusive" if value > 200 else judge(value, tries)

    boundary, _ = explore(Span(10, 400), answers(1000))
    assert (boundary.limited_by, boundary.first_failing) == ("generator", None)
    assert 190 <= boundary.best <= 200
    boundary, _ = explore(Span(10, 400), answers(150))
    assert boundary.limited_by == "slo"
    assert 142 <= boundary.best <= 150


@pytest.mark.parametrize("fluke", ["failed", "inconclusive"])
def test_one_fluke_does_not_end_the_climb(fluke):
    def answer(value, tries):
        return fluke if (value, tries) == (34.2, 0) else passing_to(300)(value, tries)

    boundary, _ = explore(Span(10, 400), answer)
    assert 285 <= boundary.best <= 300
    assert boundary.disagreements() == ({34.2: (2, 1)} if fluke == "failed" else {})


def test_a_search_ends_whatever_the_answers():
    for seed in range(200):
        draws = random.Random(seed)
        kinds = ["passed", "passed", "failed", "inconclusive", "too_few_samples"]
        boundary, _ = explore(Span(0, 400), lambda *_, draws=draws, k=kinds: draws.choice(k))
        assert None in (boundary.best, boundary.first_failing) or (
            boundary.best < boundary.first_failing
        )


def server_of_100(spec):
    return Server(lambda call: 50, workers=5)


async def search(ends, key="stage.rate", *, spec=None, runner=None, folder=None, **options):
    runner = runner or VirtualRunner(server_of_100)
    resume, spec = options.pop("resume", False), spec or spec_of(stage=STAGE, slo=SLO)
    store = ExperimentStore(runner, folder, resume=resume)
    return await Search(store, spec, key, ends, **{"rising": True} | options).run()


async def test_the_highest_rate_with_enough_good_requests_is_found():
    slo = {"good": "first_token < 100ms", "require": "good_rate >= 95%"}
    spec = spec_of(request={"body": "{}", "stream": True}, stage=STAGE, slo=slo)
    runner = VirtualRunner(lambda spec: Server(lambda call: 100, workers=10, tokens=5))
    found = await search((10, 400), spec=spec, runner=runner)
    assert 98 <= found.best <= 104


async def test_a_capacity_becomes_an_autoscaling_target_and_a_fleet():
    deploy = {"model": "m", "instance_type": "ml.g5.xlarge", "instance_count": 2}
    spec = spec_of(stage=STAGE, slo=SLO, report={"price_per_hour": 1.8})

    def deployed(spec, result):
        result.spec["deploy"] = deploy

    runner = VirtualRunner(server_of_100, deployed)
    found = await search((5, 200), spec=spec, runner=runner, peak=1000, safety_factor=0.8)
    assert (found.limited_by, codes(found.warnings)) == ("slo", ["few_samples"])
    assert 95 <= found.best <= 101 < found.first_failing
    [capacity] = {r.total.throughput for r in found.runs if r.values["stage.rate"] == found.best}
    assert found.autoscaling.target_invocations_per_instance == pytest.approx(capacity * 24)
    instances = int(1000 / (capacity / 2 * 0.8)) + 1
    assert (found.fleet.instances, found.autoscaling.instances) == (instances, 2)
    assert found.fleet.cost_per_million == pytest.approx(instances * 0.5)
    assert f"needs {instances} instances" in render(found, "markdown")


async def test_users_are_whole_and_durations_are_seconds():
    spec = spec_of(stage={"users": 1, "duration": 1}, slo=SLO)
    found = await search((1, 40), "stage.users", spec=spec)
    assert (found.best, found.first_failing) == (5, 6)
    spec = spec.with_overrides(
        {"stage.users": 10, "stage.duration": 4, "slo.require": "p75 < 70ms"}
    )
    found = await search(("10ms", "1s"), "load.think", spec=spec, rising=False, precision="10%")
    assert 0.03 < found.best <= 0.033


async def test_the_range_and_the_generator_are_named_when_they_end_it():
    found = await search((5, 30))
    assert (found.best, found.first_failing, found.limited_by) == (30, None, "range")
    assert "Capacity: at least" in render(found)

    def lag(spec, result):
        if spec.stage[0].rate > 20:
            blame_generator(result)

    found = await search((5, 30), runner=VirtualRunner(after=lag), precision=0.5)
    assert (found.first_failing, found.limited_by) == (None, "generator")
    assert "The generator fell behind" in render(found, "markdown")


async def test_nothing_passes():
    found = await search((150, 300))
    assert (found.best, found.first_failing, len(found.runs)) == (None, 150, 2)
    assert found.to_dict()["autoscaling"] is None
    assert "NOTHING PASSED" in render(found)


async def test_a_gentle_end_with_too_few_samples_is_climbed_past():
    found = await search((1, 40))
    assert found.runs[0].status == "inconclusive"
    assert (found.best, found.limited_by) == (40, "range")


async def test_noise_at_the_boundary_is_told():
    servers = (Server(lambda call, ms=ms: ms) for ms in (20, 90, 20, 90, 20))
    runner = VirtualRunner(lambda spec: next(servers))
    found = await search((10, 11), runner=runner, precision=0.2)
    assert (found.best, found.first_failing) == (10, 11)
    assert codes(found.warnings) == ["boundary_unclear", "few_samples"]
    assert "11 passed 1 of 3 times" in found.warnings[0].message


async def test_a_queue_that_is_still_building_is_told():
    spec = spec_of(stage={"rate": 1, "duration": 7}, slo={"require": ["p90 < 5s"]})
    found = await search((100, 110), spec=spec, precision=0.2)
    assert [note.code for note in found.warnings] == ["latency_climbing"]
    assert found.autoscaling.capacity < 100 < found.best


async def test_a_resumed_search_makes_the_trials_of_an_unbroken_one(tmp_path):
    whole = await search((50, 200), precision=0.2)
    stopped = VirtualRunner(server_of_100, interrupt_run=4)
    assert not (await search((50, 200), precision=0.2, runner=stopped, folder=tmp_path)).complete
    runner = VirtualRunner(server_of_100)
    resumed = await search((50, 200), precision=0.2, runner=runner, folder=tmp_path, resume=True)
    assert [run.values for run in resumed.runs] == [run.values for run in whole.runs]
    assert (len(runner.specs), resumed.autoscaling) == (len(whole.runs) - 3, whole.autoscaling)


@pytest.mark.parametrize(
    ("key", "ends", "options", "said"),
    [
        ("stage.rate", (40, 10), {}, "lower end first"),
        ("stage.users", (1.5, 10), {}, "whole number"),
        ("stage.rat", (1, 10), {}, "rate"),
        ("request.body", ("a", "b"), {}, "use sweep"),
        ("stage.rate", (1, 10), {"precision": "5"}, "like 5%"),
        ("stage.rate", (1, 10), {"safety_factor": 2}, "at most 1"),
        ("stage.rate", (1, 10), {"peak": 0}, "above 0"),
        ("stage.rate", (1, 10), {"cooldown": "soon"}, "duration"),
    ],
)
async def test_a_bad_search_is_refused(key, ends, options, said):
    with pytest.raises(SpecError, match=said):
        await search(ends, key, **options)


async def test_a_lost_trial_is_cut_short():
    async def send(request):
        return Reply(outcome="throttled")

    spec = spec_of(stage={"rate": 50, "duration": 60}, slo={"require": ["errors == 0"]})
    found = await search_async(spec, max=("stage.rate", 50, 52), send=send)
    assert (found.best, found.first_failing) == (None, 50)
    assert all(run.total.duration_s < 30 for run in found.runs)
    assert render(found, "markdown").count("failed, cut short at") == len(found.runs)
    names = {series.name for chart in experiment_charts(found) for series in chart.series}
    assert names == {"bench, cut short", "Limit"}


async def test_the_warnings_of_trials_reach_the_advice():
    found = await search((10, 20), peak=100)
    assert [note.code for note in found.warnings] == ["few_samples"]
    assert "This advice rests on trials with warnings: few_samples" in render(
        found, "markdown"
    ).replace("\\", "")


@pytest.mark.parametrize("pauses", [[], [{"rate": 0, "duration": 1}]])
async def test_a_search_that_would_judge_nothing_is_refused(pauses):
    spec = spec_of(stage=[STAGE | {"judge": False}, *pauses])
    with pytest.raises(SpecError, match="judge = false"):
        await search((1, 10), "stage.0.rate", spec=spec)


def test_the_target_gets_time_for_the_requests_that_were_given_up():
    assert recovery_seconds(result_of(spec_of())) == 0
    spec = spec_of(stage={"rate": 300, "duration": 9})
    # In 2 s it was sent 600 and served 200, so it has 4 s of work left.
    assert recovery_seconds(result_of(spec, server_of_100(spec), stop_at_s=2)) == pytest.approx(
        4, rel=0.05
    )
