"""Parsing metrics pages and adding them up, with no sockets."""

import math

from asyncbench.core import limits
from asyncbench.monitors.exposition import PageParser, SeriesColumns
from asyncbench.monitors.figures import ScrapeTotals
from asyncbench.monitors.queues import QueueHistory

PAGE = b"""# HELP vllm:num_requests_waiting Waiting.
# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{engine="0"} 2.0
vllm:num_requests_waiting{engine="1"} 3e0 1700000000000
# TYPE nv_inference_count counter
nv_inference_count{model="a} \\"b\\" \xc3\xa9"} 7\r
# TYPE wait_seconds histogram
wait_seconds_bucket{le="+Inf"} 4
wait_seconds_sum 1.5
wait_seconds_count 4
wait_seconds_created 1.7e9
# TYPE size summary
size{quantile="0.5"} 9
untyped_total 1
untyped_count -1
ratio NaN
vast 1e308
<html>
unclosed{a="1 2
word five
last{} 8"""


def parsed(page, columns=None, step=10**9):
    parser = PageParser(columns := columns or SeriesColumns())
    for start in range(0, len(page), step):
        parser.feed(page[start : start + step])
    parser.end()
    values = [None if math.isnan(value) else value for value in parser.values]
    kinds = zip(columns.is_counter, values, strict=True)
    return parser, dict(zip(columns.places, kinds, strict=True))


def test_a_page_parses_the_same_wherever_it_is_split():
    for step in (1, 7, len(PAGE)):
        parser, series = parsed(PAGE, step=step)
        assert series == {
            'vllm:num_requests_waiting{engine="0"}': (False, 2),
            'vllm:num_requests_waiting{engine="1"}': (False, 3),
            'nv_inference_count{model="a} \\"b\\" \xe9"}': (True, 7),
            "wait_seconds_sum": (True, 1.5),
            "wait_seconds_count": (True, 4),
            "untyped_total": (True, 1),
            "untyped_count": (False, -1),
            "ratio": (False, None),
            "vast": (False, None),
            "last": (False, 8),
        }
        assert (parser.bad_lines, parser.queue_gauges) == (3, {"vllm:num_requests_waiting": 5})


def test_long_lines_and_surplus_series_are_left_out_but_the_queue_is_whole():
    lines = [b"long 1" + b"0" * 20_000]
    lines += [b'tgi_queue_size{n="%d"} 1' % n for n in range(limits.SCRAPED_SERIES + 5)]
    parser, series = parsed(b"\n".join(lines), columns := SeriesColumns(), step=1000)
    assert (parser.bad_lines, len(series), columns.is_full) == (1, limits.SCRAPED_SERIES, True)
    assert parser.queue_gauges == {"tgi_queue_size": limits.SCRAPED_SERIES + 5}


def test_stages_get_differences_through_resets_gaps_and_new_series():
    readings = {
        0: b"a_total 100\nlevel 50",
        1.01: b"a_total 101\nlevel 40",  # the warm-up
        2.01: b"a_total 111\nlevel 1",
        3.01: b"a_total 5\nlevel 3\nb_total 2",
        4.01: b"a_total NaN\nlevel NaN",
        5.01: b"a_total 25\nlevel 8\nb_total 3",
        6.01: b"a_total 26\nlevel 30\nb_total 3",  # the drain
        6.2: b"a_total 28\nlevel 99\nb_total 3",
    }
    totals = ScrapeTotals(columns := SeriesColumns())
    for t_s, page in readings.items():
        totals.add(t_s, parsed(page, columns)[0].values, is_under_load=0 < t_s < 6.2)
        totals.place([start for start in (1, 3) if start < t_s], until_s=min(t_s - 1, 4))
    totals.place([1, 3], math.inf, end_s=5)
    first, second, run = totals.of_stage(0, "x"), totals.of_stage(1, "y"), totals.of_run()
    assert [each["counters"] for each in (first, second, run)] == [
        {"a_total": 15, "b_total": 2},
        {"a_total": 23, "b_total": 1},
        {"a_total": 39, "b_total": 3},
    ]
    assert [each["gauges"]["level"] for each in (first, second, run)] == [
        {"mean": 2, "max": 3},
        {"mean": 8, "max": 8},
        {"mean": 16.4, "max": 40},
    ]


def test_a_long_queue_timeline_widens_and_keeps_its_peaks():
    history = QueueHistory()
    history.add(0, {})
    assert history.timeline is None
    for second in range(2, 3 * limits.QUEUE_STEPS):
        history.add(second, {"nv_inference_pending_request_count": 9 if second == 13 else 1})
    timeline = history.timeline
    assert (timeline["server"], timeline["step_s"]) == ("Triton", 4)
    assert timeline["waiting"][:5] == [1, 1, 1, 9, 1]
    assert len(timeline["waiting"]) <= limits.QUEUE_STEPS
    assert set(timeline["running"]) == {None}
