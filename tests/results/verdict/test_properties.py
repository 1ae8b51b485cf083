"""What must hold of every verdict, tried on random runs of the engine on the virtual clock."""

import random
from collections import Counter

from asyncbench import compare
from asyncbench.core.units import SECOND
from asyncbench.engine import events
from asyncbench.experiments.search.early_stop import with_early_stop
from tests.results.verdict import scenarios
from tests.results.verdict.scenarios import SEEDS, QueueingTarget
from tests.support.runs import THROTTLE
from tests.support.virtual import MS, ORIGIN, run_virtually


def status(data, answer, **conditions):
    return run_virtually(data, answer, **conditions).result.verdict.status


def with_slo(data, **slo):
    return data | {"slo": data.get("slo", {}) | slo}


def by_index(sent):
    return sent.worker, sent.index


def worsened(draws, answer):
    """The same target, but some of its ok replies are slower, or never come."""
    seed, share = draws.random(), draws.choice([0.01, 0.2, 0.6, 1])
    delays = draws.choice([[None], [50 * MS], [5 * SECOND], [None, 300 * MS]])

    def worse(sent):
        took, failure = answer(sent)
        own = random.Random(f"{seed} {by_index(sent)}")
        if failure or took is None or own.random() > share:
            return took, failure
        return (delay := own.choice(delays)) and took + delay, None

    return worse


def test_a_slower_or_missing_answer_never_turns_a_failed_run_into_a_passed_one():
    tried = 0
    for seed in SEEDS:
        draws = random.Random(seed)
        stop_if = draws.choice([[], [], ["errors > 30"], ["latency.max > 900ms"]])
        data = scenarios.load(draws, counted=True)
        data = with_slo(data, require=scenarios.rules(draws), stop_if=stop_if)
        data["load"]["timeout"] = min(2, data["load"]["timeout"])
        conditions = scenarios.stalls(draws) if draws.random() < 0.3 else {}
        answer = scenarios.flawed_target(draws, by_index)
        if status(data, answer, **conditions) == "failed":
            tried += 1
            assert status(data, worsened(draws, answer), **conditions) != "passed", seed
    assert tried > len(SEEDS) / 3


def limits_just_beyond(result, draws):
    """Rules that the run meets with little to spare, to require and to stop on."""
    slowest_ms = result.total.latency_ms.max + 14  # a shorter stall can hide between heartbeats
    least_ok_per_s = 0.8 * min(stage.throughput for stage in result.stages)
    figure = draws.choice(["p50", "p90", "latency.mean", "latency.max", "service_time.p90"])
    require = [f"{figure} < {slowest_ms}ms", draws.choice(["errors == 0", "error_rate < 1%"])]
    stop_if = [f"{figure} > {slowest_ms}ms", draws.choice(["errors > 0", "error_rate > 1%"])]
    if not result.by_model:
        least_ok = min(stage.ok for stage in result.stages)
        require.append(draws.choice([f"throughput > {least_ok_per_s}", f"ok > {0.8 * least_ok}"]))
        stop_if.append(f"throughput < {least_ok_per_s / 2}")
    require.append(draws.choice(["slow == 0", "timeout == 0", "throttled == 0", "retries == 0"]))
    return {"require": require, "stop_if": draws.choice([[], stop_if]), "window": 2}


def test_no_stall_or_shortage_of_the_generator_fails_a_healthy_target():
    seen = Counter()
    for seed in SEEDS:
        draws = random.Random(seed)
        data, workers = scenarios.load(draws), draws.choice([1, 1, 2, 3])
        data["load"]["retries"] = draws.choice([0, 0, 2])
        shape = draws.choice([(5, 1), (20, 4), (20, 99), (100, 20)]), draws.choice([10, 10_000])
        target = lambda shape=shape: QueueingTarget(*shape[0], queue=shape[1])  # noqa: E731
        calm = run_virtually(data, target(), workers=workers).result
        data = with_slo(data, **limits_just_beyond(calm, draws))
        assert status(data, target(), workers=workers) == "passed", seed

        answer, conditions = target(), scenarios.stalls(draws)
        if draws.random() < 0.3:
            answer = scenarios.short_of_descriptors(draws, answer)
            conditions = draws.choice([conditions, {}])
        found = run_virtually(data, answer, workers=workers, **conditions).result.verdict
        assert found.status != "failed", (seed, found.reasons)
        seen[found.status] += 1
    assert seen["inconclusive"] > len(SEEDS) / 2


def test_the_same_samples_give_the_same_verdict_however_they_are_split_over_workers():
    seen = set()
    for seed in SEEDS:
        draws = random.Random(seed)
        data = {
            "stage": [scenarios.open_stage(draws) for _ in range(draws.randint(1, 2))],
            "load": {"timeout": 1},
            "slo": {
                "require": scenarios.rules(draws),
                "stop_if": draws.choice([[], ["p90 > 100ms"], ["error_rate > 10%"]]),
                "per": draws.choice(["run", "stage"]),
            },
        }
        answer = scenarios.flawed_target(draws, lambda sent: sent.at // 1000)
        one, many = (
            run_virtually(data, answer, workers=workers).result
            for workers in (1, draws.choice([2, 3, 7]))
        )
        assert one.total.latency_ms == many.total.latency_ms, seed
        assert one.verdict == many.verdict, seed
        seen.add(one.verdict.status)
    assert {"passed", "failed"} <= seen


def test_require_stop_if_search_and_compare_agree():
    data = {"stage": {"rate": 150, "duration": 4}, "load": {"timeout": 2}}
    base = run_virtually(data, 10 * MS).result
    # The allowance is one request in ten. For each rule: its opposite, and its limit on a change.
    questions = [
        ("p90 < 100ms", "p90 >= 100ms", "p90 <= +90ms", [300 * MS, None]),
        (
            "service_time.p90 < 50ms",
            "service_time.p90 >= 50ms",
            "service_time.p90 <= +400%",
            [None],
        ),
        ("error_rate < 10%", "error_rate >= 10%", "error_rate <= +10%", [(10 * MS, THROTTLE)]),
    ]
    for seed in SEEDS:
        draws = random.Random(seed)
        rule, opposite, change, faults = draws.choice(questions)
        fault, nth = draws.choice(faults), draws.choice([2, 4, 5, 25, 40, 1000])
        truth = "failed" if nth < 10 else "passed"
        conditions = scenarios.stalls(draws) if draws.random() < 0.5 else {}
        lenient = [] if "error" in rule else ["error_rate <= 100%"]

        def answer(sent, fault=fault, nth=nth):
            return fault if sent.index % nth == nth - 1 else 10 * MS

        required = with_slo(data, require=[rule, *lenient])
        result = run_virtually(required, answer, **conditions).result
        stopping = with_slo(data, stop_if=[opposite], require=["error_rate <= 100%"], window=4)
        found = {
            "require": result.verdict.status,
            "search": status(required, answer, adjust=with_early_stop, **conditions),
            "stop_if": status(stopping, answer, **conditions),
            "compare": compare(base, result, change).pairs[0].rules[0].status,
        }
        assert found["search"] == found["require"], (seed, found)
        allowed = {truth, "inconclusive"} if conditions else {truth}
        assert set(found.values()) <= allowed, (seed, found)


def run_until(stop_after, grace, data, answer, **conditions):
    """Returns the trial, and the time at which the stop reached the engines."""
    stopped_at = []

    def stop(trial):
        stopped_at.append(trial.clock.now() - ORIGIN)
        for engine in trial.engines:
            engine.tell(events.Stop(grace))

    def script(trial):
        trial.clock.at(ORIGIN + stop_after, lambda: stop(trial))

    return run_virtually(data, answer, script=script, **conditions), stopped_at[0]


def test_every_due_request_has_exactly_one_outcome():
    for seed in SEEDS:
        draws = random.Random(seed)
        data, workers = scenarios.load(draws), draws.choice([1, 2, 3])
        if is_open := "rate" in data["stage"][0]:
            data["load"]["arrivals"] = draws.choice(["constant", "poisson"])
        answer = scenarios.flawed_target(draws, by_index)
        stop = draws.choice([12 * SECOND, draws.randrange(5 * SECOND)]), draws.choice([0, SECOND])
        conditions = scenarios.stalls(draws) | {"workers": workers}
        trial, stopped_at = run_until(*stop, data, answer, **conditions)
        result, total = trial.result, trial.result.total
        assert total.requests - total.outcomes["dropped"] == len(trial.sent), seed
        assert len(set(map(by_index, trial.sent))) == len(trial.sent), seed
        for parts in (result.stages, result.workers, result.by_model.values() or [total]):
            assert sum(part.requests for part in parts) == total.requests, seed
        assert sum(error.count for error in result.error_details) == total.errors, seed
        if is_open:
            due = run_virtually(data, MS, workers=workers).times
            assert total.requests == sum(at < stopped_at for at in due), seed
