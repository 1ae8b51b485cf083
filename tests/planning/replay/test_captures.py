"""Data Capture as a trace: its files, its records, and the part that is replayed."""

import gc
import gzip
import pickle
import tempfile
import tracemalloc
from datetime import timedelta

import pytest

import asyncbench as ab
from asyncbench.core import limits
from asyncbench.planning.replay import store
from asyncbench.sagemaker.job.bundle import JobBundle
from tests.support.captures import HOURS, START, record, replayed, side, write

ALL = [(float(second), str(second)) for second in (0, 2, 4, 10, 20)]


def replay(source="data", **keys):
    return {"stage": [{"replay": source, **keys}]}


@pytest.mark.parametrize("source", ["demo", "demo/", "demo/*", "*/*/2025/**/*.jsonl*", "."])
def test_the_files_of_a_folder_or_a_glob_are_merged_in_order_of_time(planned, tmp_path, source):
    write(tmp_path, HOURS | {"demo/.DS_Store": "x", "demo/_SUCCESS": "", "demo/empty.jsonl": "\n"})
    made = planned(**replay(source))
    assert (replayed(made), made.metadata.warnings) == (ALL, ())


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ({"demo/README.md": "About"}, "file_skipped"),
        ({"other/A/2025/03/04/09/1.jsonl": record(0)}, "several_captures"),
    ],
)
def test_a_folder_that_holds_something_else_gets_a_warning(planned, tmp_path, more, code):
    write(tmp_path, HOURS | more)
    assert [note.code for note in planned(**replay(".")).metadata.warnings] == [code]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: text.replace("\n", "\n\ufeff", 1).rstrip().encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_capture_reads_the_same_however_it_was_saved(planned, saved):
    text = record(0, "a\r\n") + record(3, "é")
    assert replayed(planned(saved(text), **replay())) == [(0, "a\r\n"), (3, "é")]


def test_each_row_has_its_own_bytes_type_and_attributes(planned):
    lines = [
        record(0, side("1,2\n", "text/csv; charset=utf-8"), customAttributes=["a=1", "b=2"]),
        record(1, side(b"\x00\xff", "image/png"), customAttributes="c", inferenceId="id"),
    ]
    attributes = "X-Amzn-SageMaker-Custom-Attributes"
    made = planned("".join(lines), **replay())
    assert [(body.data, dict(body.headers)) for body in made.requests[0].bodies] == [
        (b"1,2\n", {"Content-Type": "text/csv; charset=utf-8", attributes: "a=1,b=2"}),
        (b"\x00\xff", {"Content-Type": "image/png", attributes: "c"}),
    ]
    columns = {"custom_attributes": False, "ContentType": False, "InferenceId": "inferenceId"}
    made = planned(**replay(columns=columns))
    assert made.requests[0].bodies[1].headers == (("X-Amzn-SageMaker-Inference-Id", "id"),)


@pytest.mark.parametrize(
    ("keys", "times"),
    [
        ({}, [0, 0.25, 0.5, 0.75, 60]),
        ({"speed": 2}, [0, 0.125, 0.25, 0.375, 30]),
        ({"spread": False}, [0, 0, 0, 0, 60]),
    ],
)
def test_rows_that_share_a_second_are_spread_over_it(planned, keys, times):
    text = "".join(record(second, str(row)) for row, second in enumerate([10, 10, 10, 10, 70]))
    assert replayed(planned(text, **replay(**keys))) == list(zip(times, "01234", strict=True))


@pytest.mark.parametrize(
    ("keys", "bodies"),
    [
        ({"since": "2s", "until": 10}, ["2", "4"]),
        ({"until": timedelta(seconds=3)}, ["0", "2"]),
        ({"since": "2025-03-04T10:00:00Z"}, ["10", "20"]),
        ({"since": "2025-03-04 11:00:00+01:00", "until": "15s"}, ["10"]),
        ({"until": START + timedelta(seconds=4)}, ["0", "2"]),
        ({"since": START.date(), "until": "2025-03-04T09:59:51"}, ["0"]),
    ],
)
def test_since_and_until_pick_a_part_which_starts_at_once(planned, tmp_path, keys, bodies):
    write(tmp_path, HOURS)
    made = planned(**replay("demo", **keys))
    assert replayed(made) == [(int(body) - int(bodies[0]), body) for body in bodies]
    lacks_zone = keys.get("since") == START.date()
    assert {note.code for note in made.metadata.warnings} == (
        {"zone_assumed"} if lacks_zone else set()
    )


def test_the_folders_of_other_hours_are_not_read(planned, tmp_path):
    write(tmp_path, HOURS | {"demo/A/2025/03/04/13/1.jsonl": "damaged"})
    assert replayed(planned(**replay("demo", until="2025-03-04T11:00:00Z"))) == ALL


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (record(1, "secret")[:70] + "\n", "damaged JSON"),
        (record(1, "secret").encode().replace(b"secret", b"secret\xff"), "damaged JSON"),
        ('["secret"]\n', "something other than a captured call"),
        (record(1, "secret", inferenceTime="noon"), "no inferenceTime in ISO 8601"),
        (record(1, None, "secret"), "no endpointInput"),
        (record(1, side("secret") | {"encoding": "BASE64"}), "an endpointInput that is not base64"),
        (record(1, side("secret") | {"data": 1}), "an endpointInput with no data"),
        (record(1, customAttributes="secret\r\nX: 1"), "a value that cannot be sent"),
    ],
)
def test_a_damaged_line_is_named_by_file_and_number_and_never_quoted(
    refused, tmp_path, line, cause
):
    line = line.encode() if isinstance(line, str) else line
    damaged = gzip.compress(f"{record(0)}\n".encode() + line + record(2).encode())
    write(tmp_path, HOURS | {"demo/late.jsonl.gz": damaged})
    told = refused(**replay("demo"))
    assert f"late.jsonl.gz, which has {cause}" in told
    assert "at line 3" in told
    assert "secret" not in told


@pytest.mark.parametrize(
    ("files", "keys", "told"),
    [
        ({"demo/x.jsonl.gz": gzip.compress(record(0).encode())[:-9]}, {}, "not a whole gzip file"),
        ({"demo/x.jsonl.gz": record(0).encode()}, {}, "take .gz off"),
        ({"demo/x.csv": "time\n1\n"}, {}, "x.csv, which is CSV, but"),
        ({"demo/x.jsonl": record(0), "demo/x.jsonl.gz": record(0)}, {}, "sent twice"),
        ({}, {"since": "1h"}, "runs from 2025-03-04T09:59:50Z to 2025-03-04T10:00:10Z"),
        ({}, {"since": "2026-01-01T00:00:00Z"}, "no folder for an hour between"),
        ({}, {"since": "10s", "until": "5s"}, "until is not after since"),
        ({}, {"since": "yesterday"}, "must be an ISO 8601 time or a duration"),
        ({}, {"time_unit": "ms"}, "times of Data Capture are dates"),
        ({}, {"columns": {"time": "eventId"}}, "use inferenceTime"),
    ],
)
def test_what_cannot_be_replayed_is_refused(refused, tmp_path, files, keys, told):
    write(tmp_path, HOURS | files)
    assert told in refused(**replay("demo", **keys))


def test_too_many_rows_or_bytes_are_refused(refused, tmp_path, monkeypatch):
    write(tmp_path, HOURS)
    monkeypatch.setattr(limits, "TRACE_ROWS", 4)
    assert "limit of 4" in refused(**replay("demo"))
    monkeypatch.setattr(limits, "TRACE_BYTES", 100)
    assert "limit of 100 bytes" in refused(**replay("demo"))


def test_the_specs_own_bodies_win_and_then_need_no_captured_ones(planned):
    made = planned(record(0, "a") + record(1, None, "b"), request={"body": "own"}, **replay())
    assert [body.data for body in made.requests[0].bodies] == [b"own"]
    assert [note.code for note in made.metadata.warnings] == ["trace_bodies_unsent"]


@pytest.mark.parametrize(
    ("answer", "keys", "told"),
    [
        (None, {}, "no stage replays a captured reply"),
        ("1", {"body": "own"}, "other bodies than the spec's own"),
        ("1", {"stream": True}, "streams are not compared"),
    ],
)
def test_expect_captured_needs_replies_to_compare_with(refused, answer, keys, told):
    request = {"expect": {"captured": True}} | keys
    assert told in refused(record(0, "a", answer), request=request, **replay())


@pytest.mark.parametrize("cluster", [None, {"ray": "auto"}])
def test_large_bodies_stay_on_disk_unless_they_go_to_other_machines(
    planned, tmp_path, monkeypatch, cluster
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(store, "MOST_IN_MEMORY", 1000)
    write(tmp_path, {"data": "".join(record(row, f"{row:20000}") for row in range(200))})
    planned(**replay(), request={"body": "so that the imports are not counted"})
    tracemalloc.start()
    made = planned(**replay(), cluster=cluster)
    sent, (_, peak) = pickle.dumps(made), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [int(body.data) for body in pickle.loads(sent).requests[0].bodies] == list(range(200))
    assert (peak < 1_000_000, len(list(temporary.iterdir()))) == (not cluster, int(not cluster))
    del made
    gc.collect()
    assert list(temporary.iterdir()) == []


def test_a_job_takes_a_folder_along_and_leaves_s3_where_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, HOURS | {"a.toml": "stage = [{replay = 'demo'}, {replay = 's3://b/p'}]"})
    files = JobBundle.of(["run", "a.toml"], ["a.toml"]).files
    assert files == {tmp_path / name for name in (*HOURS, "a.toml")}


def test_a_spec_with_these_keys_reads_back_from_its_dict(tmp_path):
    stage = ab.Stage(replay="s3://b/p", since=START, until="1h", columns={"model": False})
    data = ab.Spec(stage=[stage]).to_dict()
    assert data["stage"][0] == {
        "replay": "s3://b/p",
        "since": "2025-03-04T09:59:50+00:00",
        "until": 3600,
        "columns": {"model": False},
        "judge": True,
    }
    assert ab.Spec.from_dict(data).to_dict() == data
