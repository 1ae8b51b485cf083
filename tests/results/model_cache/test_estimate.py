"""The estimate of the model cache, against scripted endpoints whose truth is known."""

import random

import pytest

import asyncbench as ab
from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import SECOND
from tests.support.caches import CachingEndpoint, Queued, lru_misses
from tests.support.virtual import MS, run_virtually

STEADY = {"rate": 200, "requests": 2000}


def models(count, pick="zipf", **more):
    return {"pattern": "m{i}", "count": count, "pick": pick, **more}


def run(endpoint, mix=None, stage=STEADY, workers=1, **tables):
    data = {"models": mix or models(60), "stage": stage, **tables}
    return run_virtually(data, endpoint, workers=workers)


def number(sent):
    return int(sent.model[1:])


@pytest.mark.parametrize("evicts", ["first", "last"])
@pytest.mark.parametrize(
    ("size", "mix", "stage", "workers"),
    [
        (4, models(8, "uniform"), {"rate": 20, "requests": 200}, 1),
        (10, models(20, "uniform"), {"users": 8, "requests": 2000}, 1),
        (25, models(60), STEADY, 3),
        (25, models(60, "uniform"), {"users": 8, "requests": 600}, 2),
        (300, models(900), {"rate": 1000, "requests": 6000}, 2),
    ],
)
def test_it_finds_the_size_and_the_share_of_loads(size, mix, stage, workers, evicts):
    endpoint = CachingEndpoint(size, evicts=evicts)
    trial = run(endpoint, mix, stage, workers)
    cache = trial.result.model_cache
    assert cache.held == pytest.approx(size, rel=0.1)
    assert cache.cold_share == pytest.approx(len(endpoint.loads) / len(trial.sent), abs=0.02)
    assert 15 <= cache.warm_ms.p50 <= 25
    assert 115 <= cache.cold_ms.p50 <= 125


@pytest.mark.parametrize("workers", [1, 3])
def test_the_curve_is_a_plain_replay_of_what_the_endpoint_saw(workers):
    def hangs_now_and_then(sent):
        return 2500 * MS if sent.index % 97 == 0 else endpoint(sent)

    endpoint = CachingEndpoint(25)
    tables = {"warmup": {"duration": 1}, "load": {"arrivals": "poisson"}}
    trial = run(hangs_now_and_then, models(150), workers=workers, **tables)
    cache, seen = trial.result.model_cache, [each.model for each in trial.sent]
    for size in cache.cold_share_if_held:
        assert size.share == sum(lru_misses(seen, size.held)[-2000:]) / 2000
    assert [size.held for size in cache.cold_share_if_held][:101] == [*range(1, 101), 110]
    first_calls = sum(lru_misses(seen, 150)[-2000:])
    assert sum(row.count for row in cache.by_distance) == 2000 - first_calls
    assert {row.p50_ms > 100 for row in cache.by_distance if row.to < 25} == {False}
    assert {row.p50_ms > 100 for row in cache.by_distance if row.from_ >= 25} == {True}


def at_random(share):
    draws = random.Random(1)
    return lambda sent: 200 * (draws.random() < share)


def uncached(extra_ms=lambda sent: 0):
    return CachingEndpoint(10**6, 0, extra_ms=extra_ms)


WIDER_AND_SLOWER = [{"rate": 200, "duration": 5, "models": models(n, "uniform")} for n in (8, 60)]


def some_are_missing():
    endpoint, refusal = CachingEndpoint(25), Failure(Outcome.HTTP_ERROR, 400, "ValidationError")
    return lambda sent: endpoint(sent) if number(sent) % 3 else (MS, refusal)


def changing(before, after, at_s):
    endpoints = CachingEndpoint(before), CachingEndpoint(after)
    return lambda sent: [each(sent) for each in endpoints][sent.at >= at_s * SECOND]


NO_CACHE = {
    "some models are missing": (some_are_missing, {"mix": models(90, "uniform")}),
    "the cache shrinks": (lambda: changing(45, 10, at_s=8), {}),
    "no cache": (uncached, {}),
    "every model fits": (lambda: CachingEndpoint(100), {}),
    "rare models are slow": (lambda: uncached(lambda sent: 200 * (number(sent) > 20)), {}),
    "some calls are slow": (lambda: uncached(at_random(0.3)), {}),
    "the same with users": (
        lambda: uncached(at_random(0.3)),
        {"mix": models(10), "stage": {"users": 8, "requests": 2000}},
    ),
    "a slow stage": (
        lambda: uncached(lambda sent: 200 * (sent.at >= 5 * SECOND)),
        {"stage": WIDER_AND_SLOWER},
    ),
    "a growing queue": (lambda: Queued(uncached(), 100, 10**6), {}),
    "a full queue": (lambda: Queued(uncached(), 100, 200), {}),
    "a cache behind a full queue": (lambda: Queued(CachingEndpoint(25), 100, 10), {}),
    "a round robin": (lambda: CachingEndpoint(25), {"mix": models(60, "round-robin")}),
    "eviction at random": (
        lambda: CachingEndpoint(25, evicts="at random"),
        {"mix": models(60, "uniform")},
    ),
    "two endpoints": (
        lambda: CachingEndpoint(25),
        {"request": [{"name": name, "endpoint": name} for name in "ab"]},
    ),
}


@pytest.mark.parametrize("case", NO_CACHE)
def test_it_says_nothing_without_a_clear_step(case):
    endpoint, options = NO_CACHE[case]
    result = run(endpoint(), **options).result
    cache = result.model_cache
    assert (cache.held, cache.cold_share, cache.cold_ms) == (None, None, None)
    assert cache.warm_ms.count == result.total.ok
    assert cache.by_distance and cache.cold_share_if_held


def test_slow_models_do_not_hide_a_cache():
    endpoint = CachingEndpoint(25, extra_ms=lambda sent: 7 * number(sent))
    cache = run(endpoint, models(60, "uniform")).result.model_cache
    assert (cache.held, cache.cold_share) == (25, pytest.approx(len(endpoint.loads) / 2000, 0.01))


def test_models_may_take_very_different_times_to_load():
    def answer(sent):
        took = endpoint(sent)
        return took * (1 + number(sent) % 20) if took > 100 * MS else took

    endpoint = CachingEndpoint(25)
    assert run(answer, stage={"users": 1, "requests": 1000}).result.model_cache.held == 25


@pytest.mark.parametrize(("sizes", "wrong"), [((45, 10), "passed"), ((10, 45), "failed")])
def test_a_stage_in_which_the_cache_changed_is_not_judged_by_the_others(sizes, wrong):
    stages = [{"rate": 200, "duration": seconds} for seconds in (10, 2)]
    slo = {"require": "cold_share < 20%", "per": "stage"}
    check = run(changing(*sizes, at_s=10), stage=stages, slo=slo).result.verdict.rules[1]
    assert check.status != wrong
    assert check.value is None


def test_a_reload_from_disk_counts_although_a_download_takes_far_longer():
    def answer(sent):
        download = 0 if sent.model in seen else 3 * SECOND
        seen.add(sent.model)
        return download + endpoint(sent)

    endpoint, seen = CachingEndpoint(54, 400, evicts="at random"), set()
    stage, slo = {"users": 1, "requests": 3000}, {"require": "cold_share < 3%"}
    result = run(answer, stage=stage, slo=slo).result
    assert len(endpoint.loads) / 3000 > 0.04
    assert check_of(result).status != "passed"


def test_a_calm_stage_shows_the_cache_although_a_later_one_is_overloaded():
    stages = [{"rate": 100, "duration": 8}, {"rate": 600, "duration": 4}]
    assert run(Queued(CachingEndpoint(25), 200, 1000), stage=stages).result.model_cache.held == 25


def test_a_model_that_is_not_ready_was_cold():
    def refuses_while_loading(sent):
        took = endpoint(sent)
        return (MS, Failure(Outcome.NOT_READY, 429)) if took > 100 * MS else took

    endpoint = CachingEndpoint(25)
    cache = run(refuses_while_loading, stage={"rate": 50, "requests": 800}).result.model_cache
    assert (cache.held, cache.cold_share) == (25, pytest.approx(len(endpoint.loads) / 800, 0.02))


def test_models_that_an_earlier_run_left_loaded_were_not_cold():
    endpoint, short = CachingEndpoint(25), {"rate": 50, "requests": 400}
    run(endpoint, stage=short, load={"seed": 2})
    endpoint.pause()
    cache = run(endpoint, stage=short).result.model_cache
    assert cache.cold_share == len(endpoint.loads) / 400 < cache.cold_share_if_held[24].share


def test_the_models_that_scenarios_name_are_one_set_over_all_workers():
    async def scenario(user):
        await user.invoke(model=f"m{user.random.randrange(30)}")

    trial = run_virtually({"stage": STEADY}, CachingEndpoint(12), workers=2, scenario=scenario)
    cache = trial.result.model_cache
    assert cache.held == 12
    assert cache.cold_share == sum(lru_misses([each.model for each in trial.sent], 12)) / 2000


def test_a_load_is_not_taken_for_a_stall():
    result = run(CachingEndpoint(25, 900), stage={"users": 8, "requests": 500}).result
    assert (result.model_cache.held, result.verdict.warnings) == (25, [])


def test_a_run_with_no_models_has_no_estimate():
    result = run_virtually({"stage": {"rate": 10, "duration": 1}}).result
    assert result.model_cache is None
    assert "model_cache" not in result.to_dict()


def check_of(result):
    return next(check for check in result.verdict.rules if "cold_share" in check.rule)


@pytest.mark.parametrize("per", ["run", "model"])
@pytest.mark.parametrize(("limit", "status"), [("35%", "passed"), ("0.2", "failed")])
def test_a_rule_judges_the_cold_share(per, limit, status):
    result = run(CachingEndpoint(25), slo={"require": f"cold_share < {limit}", "per": per}).result
    check = check_of(result)
    assert (result.verdict.status, check.scope) == (status, "run")
    assert check.value == result.model_cache.cold_share


def test_each_stage_has_its_own_cold_share():
    slo = {"require": "cold_share < 10%", "per": "stage"}
    rules = run(CachingEndpoint(25), stage=WIDER_AND_SLOWER, slo=slo).result.verdict.rules
    assert [(each.status, round(each.value, 1)) for each in rules[:2]] == [
        ("passed", 0.0),
        ("failed", 0.6),
    ]


@pytest.mark.parametrize("case", ["no cache", "a round robin", "eviction at random"])
def test_a_rule_is_undecided_without_a_step(case):
    endpoint, options = NO_CACHE[case]
    result = run(endpoint(), slo={"require": "cold_share < 10%"}, **options).result
    assert (result.verdict.status, check_of(result).value) == ("inconclusive", None)
    assert [reason.code for reason in result.verdict.reasons] == ["no_cache_step"]


def test_a_rule_passes_if_loads_show_and_few_calls_took_that_long():
    result = run(CachingEndpoint(100), slo={"require": "cold_share < 10%"}).result
    check = check_of(result)
    assert (check.status, check.value, check.shown[:10]) == ("passed", None, "at most 3.")


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"slo": {"require": "cold_share < 5%"}}, "no models are called"),
        ({"slo": {"stop_if": "cold_share > 5%"}, "models": models(5)}, "when the run has ended"),
        ({"slo": {"require": "cold_share < 5"}, "models": models(5)}, "write 5%"),
    ],
)
def test_a_rule_that_cannot_be_judged_is_refused(tables, cause):
    with pytest.raises(ab.SpecError, match=cause):
        run_virtually({"stage": STEADY, **tables})
