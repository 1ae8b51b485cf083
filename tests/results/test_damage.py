"""A damaged file is refused as it is opened, or else gives every report and comparison."""

import base64
import json
import random
import shutil
import zlib
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

import asyncbench as ab
from asyncbench.metrics.histogram import Histogram
from asyncbench.results.saved.hdr import samples_in
from tests.support import damage, runs
from tests.support.figures import codes

TESTS = Path(__file__).parents[1]
RESULT, JOURNAL = (TESTS / "fixtures/format-1" / n for n in ("result.json", "intervals.jsonl"))
SWEEP, SEARCH, SIZING = (
    TESTS / "experiments/format-1" / kind / "experiment.json"
    for kind in ("sweep", "search", "serverless")
)
HEAD, *SECONDS = JOURNAL.read_bytes().splitlines(keepends=True)
LOST = object()
BEST_TIMES = dict.fromkeys(ab.BestTimes.model_fields, 0) | {"hdr": "HISTFAAAA"}
BEST_CASE = {"excused_errors": 0, "rate_factor": 1, "times": {"latency": BEST_TIMES}}
COST = {
    "per_million": 1,
    "instance_count": 1,
    "instance_type": "",
    "price_per_hour": 1,
    "source": "",
}


def load(path):
    return ab.load_experiment(path) if path.name == "experiment.json" else ab.load_result(path)


def cut(value):
    return value[:-7]


def with_first_twice(rows):
    return [rows[0], *rows]


def changed(text, key, change):
    document = json.loads(text)
    *way, last = (int(part) if part.isdecimal() else part for part in key.split("."))
    holder = reduce(getitem, way, document)
    if change is LOST:
        del holder[last]
    else:
        holder[last] = change(holder[last]) if callable(change) else change
    return json.dumps(document).encode() + b"\n"


@pytest.mark.parametrize(
    ("source", "key", "change", "told"),
    [
        (RESULT, "total.latency_ms.hdr", cut, "total.latency_ms.hdr"),
        (RESULT, "total.latency_ms.hdr", None, "total.latency_ms.hdr"),
        (RESULT, "workers.0.latency_ms.hdr", "", "workers.0.latency_ms.hdr"),
        (RESULT, "intervals.1.hdr", cut, "intervals.1.hdr"),
        (RESULT, "started_at", lambda text: text[:15], "started_at"),
        (RESULT, "started_at", lambda text: text[:19], "started_at"),
        (RESULT, "stages.0.started_at", "9999-12-31T23:59:59-23:00", "stages.0.started_at"),
        (RESULT, "total.latency_ms.count", 7, "total.latency_ms.hdr"),
        (RESULT, "total.latency_ms.p99", None, "statistics"),
        (RESULT, "total.throughput", "NaN", "throughput cannot be nan"),
        (RESULT, "total.duration_s", -1, "duration_s cannot be -1"),
        (RESULT, "drain_s", 1e308, "drain_s"),
        (RESULT, "total.ok", 41, "do not add up"),
        (RESULT, "stages.0", LOST, "stages"),
        (RESULT, "stages.0.rate", [], "two ends"),
        (RESULT, "timeline.1", LOST, "lost or doubled"),
        (RESULT, "intervals", with_first_twice, "lost or doubled"),
        (RESULT, "by_request", {}, "by_request"),
        (RESULT, "spec.stage", 3, "spec.stage"),
        (RESULT, "spec.load.seed", None, "null"),
        (RESULT, "extras", {"a": damage.VALUES[-1]}, "nested"),
        (SWEEP, "runs.0.total.latency_ms.hdr", cut, "runs.0.total.latency_ms.hdr"),
        (SWEEP, "runs.0.best_case", BEST_CASE, "runs.0.best_case.times.latency.hdr"),
        (RESULT, "best_case", BEST_CASE, "best_case.times.latency.hdr"),
        (SWEEP, "runs.0.started_at", lambda text: text[:15], "started_at"),
        (SWEEP, "started_at", lambda text: text[:15], "started_at"),
        (SWEEP, "runs.3", LOST, "not as planned"),
        (SWEEP, "runs", with_first_twice, "doubled"),
        (SWEEP, "runs.0.dir", "../elsewhere", "runs.0.dir"),
        (SWEEP, "plan.specs", "x", "plan.specs"),
        (SWEEP, "best", 3, "best"),
        (SEARCH, "plan.key", LOST, "plan.key"),
        (SEARCH, "runs.0.values", {}, "searched value"),
        (SEARCH, "first_failing", 7, "no such trial"),
        (SIZING, "sizes.0.memory_mb", LOST, "sizes.0.memory_mb"),
        (SIZING, "comparable_instance", None, "compared with"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_refused_by_its_key(source, key, change, told, tmp_path):
    (path := tmp_path / source.name).write_bytes(changed(source.read_bytes(), key, change))
    with pytest.raises(ab.ResultError, match=f"is not a whole .*{told}.* Copy it again"):
        load(path)


def test_the_commands_refuse_damage_with_exit_2(command, tmp_path):
    shutil.copy(JOURNAL, tmp_path)
    (tmp_path / RESULT.name).write_bytes(changed(RESULT.read_bytes(), "total.latency_ms.hdr", cut))
    for arguments in (["report", "."], ["compare", RESULT, "."], ["report", ".", "--cloudwatch"]):
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert "rebuild the figures by naming intervals.jsonl" in done.stderr


@pytest.mark.parametrize("start", [b"", b'{"format": 1'])
def test_a_huge_file_is_refused_unread(start, tmp_path):
    with (tmp_path / "result.json").open("wb") as file:
        file.write(start)
        file.truncate(2**31 + 1)
    with pytest.raises(ab.ResultError, match="past the limit" if start else "not whole JSON"):
        ab.load_result(tmp_path)


def rebuilt(folder, *lines):
    (folder / JOURNAL.name).write_bytes(b"".join(lines))
    result = ab.load_result(folder)
    told = [note.message for note in result.verdict.warnings if note.code == "damaged_intervals"]
    return result, "".join(told)


@pytest.mark.parametrize("at", range(len(SECONDS) - 1))
def test_a_lost_line_is_told(at, tmp_path):
    _, told = rebuilt(tmp_path, HEAD, *SECONDS[:at], *SECONDS[at + 1 :])
    assert "(seconds missing: 1)" in told


@pytest.mark.parametrize("at", range(len(SECONDS)))
def test_a_doubled_line_is_told_and_counted_once(at, tmp_path):
    result, told = rebuilt(tmp_path, HEAD, *SECONDS, SECONDS[at])
    whole = ab.load_result(JOURNAL)
    assert (result.total, result.warmup) == (whole.total, whole.warmup)
    assert "doubled" in told and "damaged_intervals" not in codes(whole.verdict.warnings)


BOMB = base64.b64encode(bytes(8) + zlib.compress(bytes(2**26 + 1), 1)).decode()
GROUP = ["throttled", 400, "x", 0, False, 1, "m", 2, 1]


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("tally", cut),
        ("tally", BOMB),
        ("error_groups", [[*GROUP[:3], 7, *GROUP[4:]]]),
        ("error_groups", [[*GROUP[:8], "many"]]),
        ("t_s", -1),
    ],
    ids=range(5),
)
def test_a_line_with_a_damaged_part_costs_only_its_second(key, change, tmp_path):
    line = changed(SECONDS[1], key, change)
    result, told = rebuilt(tmp_path, HEAD, SECONDS[0], line, *SECONDS[2:])
    assert "lines unreadable: 1" in told
    assert result.total == rebuilt(tmp_path, HEAD, SECONDS[0], *SECONDS[2:])[0].total


@pytest.mark.parametrize(
    ("key", "change"), [("started_at", 1e18), ("outline.phases", []), ("outline.spec.stage", 1)]
)
def test_a_damaged_head_is_refused(key, change, tmp_path):
    with pytest.raises(ab.ResultError):
        rebuilt(tmp_path, changed(HEAD, key, change), *SECONDS)


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines[1:],
        with_first_twice,
        lambda lines: [*lines[:-1], cut(lines[-1])],
        lambda lines: [b"[]\n", *lines[1:]],
        lambda lines: [*lines[:-1], b'{"outcome": "ok"}\n'],
    ],
)
def test_damaged_samples_are_refused(change, tmp_path):
    spec = ab.Spec(stage={"users": 1, "requests": 5}, report={"samples": True})
    ab.run(spec, send=lambda request: None, out=tmp_path)
    path = tmp_path / "samples.jsonl"
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(ab.ResultError, match=r"samples\.jsonl: .* Copy it again"):
        ab.load_result(tmp_path).rows("samples")


@pytest.mark.parametrize("values", [[0], [1, 1, 2], range(0, 10**7, 999), [2**32 - 1], [2**45]])
def test_a_histogram_is_counted_as_its_library_wrote_it(values):
    histogram = Histogram.of(np.array(values))
    many = Histogram(histogram.buckets, histogram.counts * 10**12)
    hdr = many.encode()
    assert samples_in(hdr) == many.count
    assert {samples_in(hdr[:end]) for end in range(0, len(hdr) - 2, 7)} == {None}


@pytest.mark.parametrize("run", [runs.crowded, runs.cluster, runs.hostile, runs.streaming])
def test_sound_results_open(run, tmp_path):
    run().result.save_figures(tmp_path)
    assert ab.load_result(tmp_path) == run().result


@pytest.mark.parametrize(
    "source", [RESULT, JOURNAL, SWEEP, SEARCH, SIZING], ids=lambda path: path.parent.name
)
def test_random_damage_never_gets_past_opening(source, tmp_path):
    sound, data, path = load(source), source.read_bytes(), tmp_path / source.name
    in_structure = (
        damage.with_a_line_damaged if source == JOURNAL else damage.with_structure_damaged
    )
    opened = set()
    for seed in range(16 if source == JOURNAL else 30):
        spoil = in_structure if seed % 3 else damage.with_bytes_damaged
        path.write_bytes(spoil(data, random.Random(seed)))
        opened.add(damage.read_every_way(path, sound, tmp_path))
    assert opened == {True, False}


@pytest.mark.parametrize(
    "extras",
    [
        {"mine": [{}]},
        {"gpu_fit": {"loads": "x", "idle": {}, "limited_by": "cap", "share": 1, "count": "x"}},
        {"gpu_fit": {"loads": [None], "idle": {}, "limited_by": "cap", "share": 1, "count": 1}},
        {"cost": COST | {"stages": [{"name": None, "per_million": 1}] * 2}},
    ],
)
def test_extras_of_any_shape_are_shown(extras, tmp_path):
    (path := tmp_path / RESULT.name).write_bytes(changed(RESULT.read_bytes(), "extras", extras))
    assert next(iter(extras)) in ab.render(load(path)).lower()
