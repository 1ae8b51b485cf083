import csv
from pathlib import Path

import pandas
import pytest

from asyncbench import Interval
from asyncbench.core.errors import ResultError
from asyncbench.outputs.locust import LocustOutput
from asyncbench.reports.formats import write_report
from tests.support import runs

KINDS = ("stats", "stats_history", "failures", "exceptions")
PERCENTILES = "50%,66%,75%,80%,90%,95%,98%,99%,99.9%,99.99%,100%"


def rows_of(prefix, kind):
    with Path(f"{prefix}_{kind}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def cells(row, columns):
    return ",".join(row[column] for column in columns.split(","))


def follow(run, prefix, *, full_history=True, seconds=None):
    files = LocustOutput(prefix, full_history=full_history)
    for progress in run.progress[:seconds]:
        files.interval(Interval.of(progress))
    return files


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "results" / "bert.v1"


def test_the_four_files_have_locusts_columns(prefix):
    write_report(runs.steady().result, "locust", prefix)
    heads = [Path(f"{prefix}_{kind}.csv").read_bytes().split(b"\r\n")[0].decode() for kind in KINDS]
    assert heads == [
        "Type,Name,Request Count,Failure Count,Median Response Time,Average Response Time,"
        "Min Response Time,Max Response Time,Average Content Size,Requests/s,Failures/s,"
        + PERCENTILES,
        f"Timestamp,User Count,Type,Name,Requests/s,Failures/s,{PERCENTILES},Total Request Count,"
        "Total Failure Count,Total Median Response Time,Total Average Response Time,"
        "Total Min Response Time,Total Max Response Time,Total Average Content Size",
        "Method,Name,Error,Occurrences,First Seen,Last Seen",
        "Count,Message,Traceback,Nodes",
    ]


def test_failures_count_in_the_times_and_the_warm_up_does_not(prefix):
    write_report(runs.steady().result, "locust", prefix)
    named, aggregated = rows_of(prefix, "stats")
    assert (
        ",".join(list(named.values())[:9])
        == "InvokeEndpoint,request,1000,20,15,14.5,10.0,19.0,512.0"
    )
    assert float(named["Requests/s"]) == pytest.approx(1000 / 10.009)
    assert cells(named, PERCENTILES) == "15,16,17,18,19,19,19,19,19,19,19"
    assert aggregated == named | {"Type": "", "Name": "Aggregated"}
    [failure] = rows_of(prefix, "failures")
    assert list(failure.values())[2:] == [
        *("throttled (400 ThrottlingException)", "20"),
        *("2027-01-15T08:00:01Z", "2027-01-15T08:00:11Z"),
    ]


def test_percentiles_are_rounded_then_held_within_the_extremes(prefix):
    times_ms = [141.5, 146, 1260.7, 1260.7]
    server = runs.Server(lambda call: times_ms[call.index])
    write_report(runs.run({"stage": runs.stages("rate", [4], 1)}, server).result, "locust", prefix)
    assert cells(rows_of(prefix, "stats")[0], "Median Response Time,50%") == "1260.7,1260"
    assert rows_of(prefix, "stats_history")[1]["50%"] == "146"  # 150, but for the maximum so far
    assert rows_of(prefix, "stats_history")[3]["50%"] == "150"


@pytest.mark.parametrize(("full_history", "median"), [(True, "10"), (False, "50")])
def test_history_has_late_rates_and_with_full_history_recent_percentiles(
    prefix, full_history, median
):
    server = runs.Server(lambda call: 50 if call.index < 200 else 10)
    run = runs.run({"stage": [{"rate": 10, "duration": 20}, {"rate": 5, "duration": 10}]}, server)
    follow(run, prefix, full_history=full_history)
    history = rows_of(prefix, "stats_history")
    assert any(row["Name"] == "request" for row in history) == full_history
    history = [row for row in history if row["Name"] == "Aggregated"]
    assert cells(history[0], "Timestamp,50%,Total Request Count") == "1800000000,N/A,0"
    assert [row["Requests/s"] for row in history[3:5]] == ["0.000000", "10.000000"]
    assert cells(history[30], "Requests/s,50%,Total Request Count") == f"6.500000,{median},250"


def test_the_multi_model_notebook_can_read_the_history(prefix):
    run = runs.crowded()
    follow(run, prefix).stop(run.result)
    history = pandas.read_csv(f"{prefix}_stats_history.csv").query("Name != 'Aggregated'")
    history["Requests"] = history["Total Request Count"].diff()
    by_users = history[history["User Count"].isin(range(20, 201, 20))].groupby("User Count")
    assert by_users["Requests"].sum().to_dict() == pytest.approx(
        {20: 590, 40: 890, 60: 900, 80: 900}, abs=5
    )
    assert by_users["Requests/s"].last()[80] == 150
    assert by_users["Total Average Response Time"].mean().is_monotonic_increasing
    assert history["Total Request Count"].iloc[-1] == run.result.total.requests


def test_files_kept_during_a_run_agree_with_those_made_from_its_result(prefix, tmp_path):
    run = runs.failing()
    follow(run, prefix)
    write_report(run.result, "locust", tmp_path / "after")
    for kind in ("stats_history", "failures"):
        assert rows_of(prefix, kind) == rows_of(tmp_path / "after", kind)
    assert rows_of(prefix, "stats")[0]["Request Count"] == "2100"
    assert len(list(prefix.parent.iterdir())) == 4


def test_a_urls_type_is_its_method_and_names_stay_text(prefix):
    write_report(runs.cluster().result, "locust", prefix)
    assert rows_of(prefix, "stats")[0]["Type"] == "GET"
    write_report(runs.hostile().result, "locust", prefix)
    names = [row["Name"] for row in rows_of(prefix, "stats")]
    assert names == [f"'{runs.HOSTILE_NAME}", "b", "Aggregated"]


def test_a_prefix_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ResultError, match="Cannot write"):
        follow(runs.steady(), tmp_path / "file" / "run", seconds=0)


def test_a_run_that_never_starts_leaves_the_last_runs_files(prefix):
    write_report(runs.steady().result, "locust", prefix)
    follow(runs.crowded(), prefix, seconds=0)
    assert rows_of(prefix, "stats")[0]["Request Count"] == "1000"


def test_a_write_that_fails_for_a_while_loses_no_row(prefix, tmp_path):
    run = runs.steady()
    files = follow(run, prefix, full_history=False, seconds=3)
    prefix.parent.rename(tmp_path / "away")
    prefix.parent.touch()
    files.interval(Interval.of(run.progress[3]))
    prefix.parent.unlink()
    (tmp_path / "away").rename(prefix.parent)
    files.interval(Interval.of(run.progress[4]))
    seconds = [int(row["Timestamp"]) % 100 for row in rows_of(prefix, "stats_history")]
    assert seconds == [0, 1, 2, 3, 4, 5]


def test_the_history_replaces_an_old_one_and_then_grows_under_its_reader(prefix):
    path, run = prefix.with_name("bert.v1_stats_history.csv"), runs.steady()
    prefix.parent.mkdir()
    path.write_bytes(b"an earlier run\n")
    files = follow(run, prefix, full_history=False, seconds=1)
    with path.open("rb") as reader:
        assert reader.read().startswith(b"Timestamp,")
        files.interval(Interval.of(run.progress[1]))
        assert reader.read().count(b"\r\n") == 1
