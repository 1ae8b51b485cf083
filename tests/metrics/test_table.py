"""The table of metrics, and the numbers under which format 1 stores what it counts."""

import numpy as np

from asyncbench.core.call import Call, Failure
from asyncbench.core.metrics import COUNTERS, REPORTED_COUNTERS, TIMES
from asyncbench.core.request import Outcome
from asyncbench.core.slo import NUMBERS
from asyncbench.metrics import keys
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter
from asyncbench.metrics.samples import SAMPLE
from asyncbench.results.model import FullStats
from tests.support.virtual import run_virtually

COUNTER_NUMBERS = [(c.number, c.name) for c in COUNTERS.values()]
COUNTER_NUMBERS += [(c.value, c.name) for c in WorkerCounter]
TIME_NUMBERS = [(time.number, time.name) for time in TIMES.values()]


def test_stored_numbers_are_those_of_format_1():
    def assert_begin(numbered, names, first=0):
        expected = list(enumerate(names.split(), first))
        assert sorted(numbered)[: len(expected)] == expected

    times = "latency service_time first_byte failed_latency connect lag loop_delay"
    assert_begin(TIME_NUMBERS, f"{times} first_chunk first_token per_token")
    counters = "slow retries bytes_sent bytes_received output_tokens throughput tokens_per_s"
    own = "OFFERED USERS IN_FLIGHT USER_US BUSY_US WALL_US OWN_DROPS"
    assert_begin(COUNTER_NUMBERS, f"{counters} {own} tokenless_streams input_tokens", first=32)
    outcomes = "ok throttled not_ready model_error http_error timeout connection_error"
    assert_begin(enumerate(Outcome), f"{outcomes} bad_response exception dropped cancelled")
    tables = "SECOND RESPONSE_TIMES PHASE BUSY MODEL REQUEST VARIANT WORKER FIRST_CALL SCOPE"
    assert_begin(
        [(t.value, t.name) for t in TallyTable],
        f"{tables} UNREAD SCOPE_BOUNDS PHASE_BOUNDS TAG METRIC",
    )
    peaks = "START_US END_US LAST_RESPONSE_US USERS IN_FLIGHT NEGATED_FIRST_CALL"
    assert_begin([(peak.value, peak.name) for peak in Peak], peaks)
    key = keys.key(TallyTable.BUSY, keys.pair_row(5, 7), keys.COUNTERS, 44)
    assert key == 3 << 58 | 5 << 32 | 7 << 22 | 63 << 16 | 44
    assert (keys.SUM_CELL, keys.NEGATED_MIN_CELL, keys.MAX_CELL) == (65535, 0, 1)


def test_each_metric_has_a_number_of_its_own_and_is_in_the_phases():
    assert len(dict(TIME_NUMBERS)) == len(TIME_NUMBERS)
    assert len(dict(COUNTER_NUMBERS)) == len(COUNTER_NUMBERS)
    assert max(dict(TIME_NUMBERS)) < keys.SCENARIO_DURATION_AT_BEST
    assert all(TallyTable.PHASE in each.tables for each in (TIMES | COUNTERS).values())


def test_the_classes_of_a_result_have_exactly_the_metrics_of_the_table():
    figures = {*NUMBERS, *(f"{name}_ms" for name in TIMES), "outcomes"}
    assert FullStats.model_fields.keys() == {
        *figures,
        "finish_reasons",
        "mean_input_tokens",
        "mean_output_tokens",
    }
    result = run_virtually({"stage": [{"rate": 5, "duration": 1}]}).result
    of_tokens = {name for name, counter in REPORTED_COUNTERS.items() if counter.needs_tokens}
    assert result.total.to_dict().keys() == figures - of_tokens
    carried = {f"{name}_ms" for name, time in TIMES.items() if TallyTable.WORKER in time.tables}
    assert {name for name in result.workers[0].to_dict() if name.endswith("_ms")} == carried


def test_the_recorder_packs_each_field_under_its_own_name():
    trial = run_virtually({"stage": [{"rate": 1, "duration": 1}], "report": {"samples": True}})
    recorder = trial.engines[0]._recorder
    call = Call()
    plain = {"index": 1, "received": 2, "waited": 3, "resized": 7, "phase": 0, "pick": 0}
    plain |= {name: 10**12 + at for at, name in enumerate(("due", "sent", "first_byte", "end"))}
    details = {"retries": 6, "tokens": 8, "later_tokens": 5, "has_ending": True}
    details |= {"first_chunk": 9, "first_token": 10, "last_token": 11, "input_tokens": 12}
    for name, value in plain.items():
        setattr(call, name, value)
    recorder.record(call)
    call.extend().failure = Failure(Outcome.HTTP_ERROR, 503)
    call.details.retries = 6
    recorder.record(call)
    for name, value in details.items():
        setattr(call.details, name, value)
    recorder.record(call)
    recorder.take([], 0)
    packed = np.frombuffer(*recorder.take_samples(), SAMPLE).tolist()
    first, brief, whole = (dict(zip(SAMPLE.names, each, strict=True)) for each in packed)
    assert first == dict.fromkeys(SAMPLE.names, 0) | plain
    assert brief == first | {"outcome": 4, "status": 503, "retries": 6}
    assert whole == brief | details | {"own_request": 1, "own_model": 1}
