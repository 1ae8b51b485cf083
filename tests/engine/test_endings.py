"""Deadlines, retries and stops: however a request ends, it ends once."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import SECOND
from asyncbench.engine import events
from tests.support.virtual import MS, ORIGIN, run_virtually

THROTTLED = Failure(Outcome.THROTTLED, 400, "ThrottlingException")
MODEL_ERROR = Failure(Outcome.MODEL_ERROR, 424, "ModelError")
RESET = Failure(Outcome.CONNECTION_ERROR, None, "reset")
REFUSED = Failure(Outcome.HTTP_ERROR, 403, "AccessDeniedException", refusal="Log in.")


def stop_at(offset_ns, grace_ns):
    def script(trial):
        for engine in trial.engines:
            trial.clock.at(ORIGIN + offset_ns, lambda e=engine: e.tell(events.Stop(grace_ns)))

    return script


def test_a_timeout_comes_exactly_at_its_deadline():
    data = {"load": {"timeout": 1}, "stage": [{"rate": 20, "duration": 5}]}
    total = run_virtually(data, lambda sent: 3 * SECOND if sent.index % 5 == 4 else MS).result.total
    assert (total.ok, total.outcomes["timeout"], total.slow) == (80, 20, 20)
    assert (total.failed_latency_ms.min, total.failed_latency_ms.max) == (1000, 1000)
    assert total.latency_ms.max == 1


def test_a_hung_request_shows_in_the_second_in_which_it_was_due():
    data = {"load": {"timeout": 3}, "stage": [{"rate": 4, "duration": 2}]}
    result = run_virtually(data, None).result
    assert [(row.offered, row.errors) for row in result.timeline] == [
        (4, 0),
        (4, 0),
        (0, 0),
        (0, 4),
        (0, 4),
    ]
    assert (result.total.latency_ms.count, result.total.latency_ms.p50) == (0, None)


def test_a_reply_that_comes_just_after_our_own_stall_is_no_timeout():
    data = {"load": {"timeout": "500ms"}, "stage": [{"users": 1, "requests": 1}]}
    assert run_virtually(data, 1010 * MS, stalls=[(100 * MS, SECOND)]).result.total.ok == 1
    assert run_virtually(data, None, stalls=[(100 * MS, SECOND)]).result.total.errors == 1


def test_retries_are_counted_apart_and_latency_covers_them():
    attempts = Counter()

    def answer(sent):
        attempts[sent.index] += 1
        return 10 * MS, THROTTLED if attempts[sent.index] < 3 else None

    trial = run_virtually({"load": {"retries": 5}, "stage": [{"rate": 1, "requests": 1}]}, answer)
    total = trial.result.total
    assert (total.requests, total.ok, total.retries, total.lag_ms.max) == (1, 1, 2, 0)
    assert total.latency_ms.max == pytest.approx(trial.times[-1] / MS + 10, abs=0.001)


@pytest.mark.parametrize(("failure", "attempts"), [(THROTTLED, 3), (RESET, 3), (MODEL_ERROR, 1)])
def test_only_what_may_pass_is_retried(failure, attempts):
    data = {"load": {"retries": 2}, "stage": [{"rate": 1, "requests": 1}]}
    trial = run_virtually(data, (MS, failure))
    assert (len(trial.sent), trial.result.total.outcomes[failure.outcome]) == (attempts, 1)


def test_a_stop_waits_for_its_grace_and_then_cancels():
    data = {"stage": [{"rate": 1, "duration": 60}, {"rate": 1, "duration": 60}]}
    script = stop_at(2500 * MS, 5 * SECOND)
    result = run_virtually(
        data, lambda sent: None if sent.index else 4 * SECOND, script=script
    ).result
    total = result.total
    assert (total.ok, total.outcomes["cancelled"], total.errors, total.error_rate) == (1, 2, 0, 0)
    assert [stage.duration_s for stage in result.stages] == [2.5]
    assert result.drain_s == 5


def test_a_sleeping_machine_stops_the_run():
    def script(trial):
        trial.clock.at(ORIGIN + 1005 * MS, lambda: setattr(trial.clock, "slept", 600 * SECOND))

    trial = run_virtually({"stage": [{"rate": 10, "duration": 60}]}, script=script)
    assert trial.other_events[0].reason.code == "machine_slept"
    assert trial.result.total.requests == 11


@pytest.mark.parametrize(
    ("requests", "first_ok", "refused"), [(3, 9, True), (30, 20, True), (30, 19, False)]
)
def test_the_start_is_refused_if_the_first_twenty_responses_are(requests, first_ok, refused):
    data = {"stage": [{"users": 1, "requests": requests}]}
    trial = run_virtually(data, lambda sent: (MS, None if sent.index >= first_ok else REFUSED))
    assert any(isinstance(event, events.Refused) for event in trial.other_events) == refused


def test_endless_kinds_of_error_stay_few():
    def answer(sent):
        return MS, Failure(Outcome.HTTP_ERROR, 500, f"Code{sent.index}", "x" * 5000)

    details = run_virtually({"stage": [{"rate": 1000, "duration": 1}]}, answer).result.error_details
    assert len(details) == limits.ERROR_GROUPS
    assert sum(each.count for each in details) == 1000
    assert max(len(each.message) for each in details) == limits.ERROR_MESSAGE_CHARACTERS


ANSWERS = st.tuples(
    st.sampled_from([7 * MS, 90 * MS, 400 * MS, None]),
    st.sampled_from([None, None, THROTTLED, MODEL_ERROR, RESET]),
)
OPEN = st.fixed_dictionaries(
    {"rate": st.sampled_from([0, 3.5, 40, [0, 60]]), "duration": st.sampled_from([0.3, 1])}
)
CLOSED = st.one_of(
    st.fixed_dictionaries({"users": st.sampled_from([0, 3, [5, 0]]), "duration": st.just(0.7)}),
    st.fixed_dictionaries({"users": st.integers(1, 4), "requests": st.integers(1, 9)}),
    st.fixed_dictionaries({"users": st.integers(1, 4), "requests_per_user": st.integers(1, 3)}),
)


@settings(max_examples=60)
@given(
    stages=st.lists(OPEN, min_size=1, max_size=3) | st.lists(CLOSED, min_size=1, max_size=3),
    answers=st.lists(ANSWERS, min_size=1, max_size=7),
    retries=st.integers(0, 2),
    workers=st.integers(1, 3),
    stall_ms=st.sampled_from([0, 600]),
    stop_ms=st.none() | st.integers(1, 2000),
)
def test_under_any_faults_every_request_has_one_outcome(
    stages, answers, retries, workers, stall_ms, stop_ms
):
    data = {
        "stage": [*stages, {"rate" if "rate" in stages[0] else "users": 2, "duration": 0.2}],
        "load": {"timeout": "300ms", "retries": retries},
        "models": {"pattern": "m{i}", "count": 3},
    }
    trial = run_virtually(
        data,
        lambda sent: answers[(sent.index + sent.at // MS) % len(answers)],
        workers=workers,
        stalls=[(250 * MS, (250 + stall_ms) * MS)],
        script=stop_ms and stop_at(stop_ms * MS, 100 * MS),
    )
    result, total = trial.result, trial.result.total
    sent = total.requests - total.outcomes["dropped"]
    assert sent == len({(each.worker, each.index) for each in trial.sent})
    assert total.retries == len(trial.sent) - sent
    assert (
        total.requests
        == sum(total.outcomes.values())
        == sum(row.offered for row in result.timeline)
    )
    for table in (result.stages, result.workers, result.by_model.values()):
        assert sum(row.requests for row in table) == total.requests
    assert total.errors == sum(each.count for each in result.error_details)
    assert total.errors == sum(row.errors for row in result.timeline)
    assert total.latency_ms.count == total.ok
    assert trial.other_events == [events.Finished()] * workers


def test_a_stop_while_behind_gives_every_due_request_an_outcome():
    trial = run_virtually(
        {"stage": [{"rate": 1000, "duration": 2}, {"rate": 1000, "duration": 5}]},
        stalls=[(1000 * MS, 2500 * MS)],
        script=stop_at(1000 * MS, 100 * MS),
    )
    total = trial.result.total
    assert [stage.requests for stage in trial.result.stages] == [2000, 500]
    assert (total.ok, total.ok + total.outcomes["dropped"]) == (len(trial.sent), 2500)


def test_bytes_sent_counts_every_attempt():
    data = {"stage": {"rate": 10, "requests": 4}, "request": {"body": "12345"}}
    throttled = Failure(Outcome.THROTTLED, 429)
    trial = run_virtually(data | {"load": {"retries": 2}}, (MS, throttled))
    assert trial.result.total.bytes_sent == 5 * len(trial.sent) == 60
