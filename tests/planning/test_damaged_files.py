import random

import pytest

from tests.planning.fuzzing import TABLES, check, damaged

DEEP = "[" * 1020 + "]" * 1020


@pytest.mark.parametrize("kind", TABLES)
def test_a_damaged_file_is_read_or_refused(kind, tmp_path):
    chance = random.Random(13)
    assert {check(kind, damaged(kind, chance), tmp_path) for _ in range(150)} == {True, False}


@pytest.mark.parametrize(
    "time",
    [
        "9999-12-31 23:59:99",
        "9999-12-31 23:59:60",
        "2025-03-14 09:30:99",
        "2025-03-14 99:30:00 AM",
        "2025-02-30 09:30:00",
    ],
)
def test_a_time_that_does_not_exist_is_refused(refused, time):
    message = refused(f"time\n2025-03-14 09:30:00\n{time}", **TABLES["trace"])
    assert f'has the time "{time}" at line 3, but it must be a time' in message


def test_a_leap_second_is_a_time(planned):
    made = planned("time\n2016-12-31 23:59:59\n2016-12-31 23:59:60", **TABLES["trace"])
    assert made.traces[0].offsets_ns.tolist() == [0, 10**9]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", ["0\n1e308", "-1e308\n1e308", "0\n1e308\n1e308"])
def test_a_time_too_far_off_for_a_float_is_refused(refused, rows):
    assert "would take over a year" in refused(f"time\n{rows}", **TABLES["trace"])


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        ("trace", '{"time": DEEP}'),
        ("trace", '{"time": "9:30:00", "date": DEEP}'),
        ("models", '{"name": "a", "weight": DEEP}'),
        ("arguments", '{"Body": DEEP}'),
        ("arguments", '{"BodyBase64": DEEP}'),
    ],
)
def test_a_value_that_is_nested_too_deep_is_refused(refused, kind, record):
    message = refused("\n" + record.replace("DEEP", DEEP), **TABLES[kind])
    assert "at line 2 that is nested too deep" in message
