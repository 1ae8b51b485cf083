import pytest

from asyncbench.simulator.backend import Backend, LoadedModels
from asyncbench.simulator.capacity.scaler import Scaler
from asyncbench.simulator.capacity.workers import Workers
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.settings import Settings
from asyncbench.spec.checks.simulator import DEFAULT_WORKERS


def workers_of(**keys):
    settings = Settings(**keys)
    return Workers(Scaler(settings), settings.queue)


def starts(workers, arrivals):
    """When each of these starts in the end, if it takes 10."""
    bookings = [workers.book(now, 10) for now in arrivals]
    return [booking and booking.start for booking in bookings]


def test_a_spec_sets_only_what_it_names():
    assert Settings().workers == DEFAULT_WORKERS
    assert Settings.from_spec({"workers": None}) == Settings()
    assert Settings.from_spec({"latency": 0, "queue": 0}) == Settings(latency=(0, 0), queue=0)
    assert Settings.from_spec({"latency": [0.1, 0.2]}).latency == (0.1, 0.2)


def test_workers_serve_in_order_and_throttle_beyond_the_queue():
    workers = workers_of(workers=2, queue=3)
    assert starts(workers, [0] * 6) == [0, 0, 10, 10, 20, None]
    assert starts(workers, [10] * 3) == [20, 30, None]
    assert starts(workers, [100]) == [100]


def test_with_no_queue_a_worker_is_free_the_moment_it_ends():
    assert starts(workers_of(workers=1, queue=0), (0, 9, 10)) == [0, None, 10]


def test_new_workers_take_what_was_already_waiting():
    workers = workers_of(workers=1, queue=5, scale_after=13, scale_to=3)
    assert starts(workers, [0, 0, 0, 0, 0, 2, 3]) == [0, 10, 15, 15, 20, 25, None]
    assert [workers.waiting_and_running(now) for now in (14, 15, 26)] == [(4, 1), (2, 3), (0, 2)]
    assert starts(workers, [100] * 4) == [100, 100, 100, 110]


def test_it_scales_only_once_the_queue_has_filled():
    workers = workers_of(workers=1, queue=3, scale_after=1, scale_to=3)
    assert starts(workers, [0, 0, 0, 100, 100]) == [0, 10, 20, 100, 110]
    unqueued = workers_of(workers=1, queue=0, scale_after=2, scale_to=2)
    assert starts(unqueued, [0, 5, 6, 7, 8]) == [0, None, None, 7, None]


def test_capacity_is_workers_over_latency_though_arrivals_come_in_clumps():
    backend = Backend(Settings(latency=(0.0013, 0.0013), workers=4, queue=500))
    jobs = [backend.admit(tick / 20, stream=False) for tick in range(100) for _ in range(400)]
    served = sum(job is not None and job.first_output <= 5 for job in jobs)
    assert served / 5 == pytest.approx(4 / 0.0013, rel=0.001)


def test_a_stream_holds_its_worker_to_the_last_token():
    backend = Backend(Settings(latency=(2, 2), workers=1, tokens=5, token_time=1))
    assert [backend.admit(0, stream=True).start for _ in range(3)] == [0, 6, 12]


def test_a_seed_repeats_latencies_and_failures():
    def jobs(seed):
        backend = Backend(Settings(latency=(1, 3), workers=2000, error_rate=0.25, seed=seed))
        return [backend.admit(0, stream=False) for _ in range(2000)]

    drawn = jobs(1)
    assert drawn == jobs(1) != jobs(2)
    assert sum(job.fails for job in drawn) == pytest.approx(500, abs=60)
    assert 1 <= min(job.first_output for job in drawn) < 1.1
    assert 2.9 < max(job.first_output for job in drawn) <= 3


def test_the_cache_evicts_the_model_used_longest_ago():
    counts = Counts()
    cache = LoadedModels(size=2, load_time=1, counts=counts)
    waits = [cache.ready_at(model, 10 * i) - 10 * i for i, model in enumerate("abacab")]
    assert waits == [1, 1, 0, 1, 0, 1]
    cache.finish_loads(100)
    assert (counts.loads, counts.evictions) == (4, 2)


def test_callers_share_a_load_even_when_the_cache_is_too_small():
    counts = Counts()
    cache = LoadedModels(size=1, load_time=10, counts=counts)
    assert [cache.ready_at(model, now) for now, model in enumerate("abcab")] == [10, 11, 12, 10, 11]
    assert counts.loads == 3
