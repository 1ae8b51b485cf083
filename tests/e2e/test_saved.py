"""Saved results. The files in fixtures/format-1 must never change, and must always load."""

import json
import shutil
from pathlib import Path

import pytest

import asyncbench
from asyncbench.reports.formats import FORMATS, write_report
from tests.support.figures import codes, outcomes

SAVED = Path(__file__).parents[1] / "fixtures/format-1"
HEAD, *SECONDS = (SAVED / "intervals.jsonl").read_bytes().splitlines(keepends=True)


def holds(found, saved):
    """A later version may add to a result, but may lose nothing."""
    if isinstance(saved, dict):
        return all(name in found and holds(found[name], each) for name, each in saved.items())
    if isinstance(saved, list):
        return len(found) == len(saved) and all(map(holds, found, saved))
    return found == saved


def recovered(folder, *lines):
    (folder / "intervals.jsonl").write_bytes(b"".join(lines))
    return asyncbench.load_result(folder)


def test_a_format_1_result_loads_whole_and_saves_again(tmp_path):
    result = asyncbench.load_result(SAVED)
    assert outcomes(result.total) == {"ok": 40, "throttled": 10}
    assert holds(result.to_dict(), json.loads((SAVED / "result.json").read_bytes()))
    result.save(tmp_path)
    assert asyncbench.load_result(tmp_path) == result


def test_format_1_intervals_rebuild_what_the_run_itself_saved():
    rebuilt = asyncbench.load_result(SAVED / "intervals.jsonl").to_dict()
    saved = json.loads((SAVED / "result.json").read_bytes())
    for table in ("started_at", "spec", "total", "warmup", "stages", "timeline", "error_details"):
        assert holds(rebuilt[table], saved[table]), table
    assert rebuilt["verdict"]["status"] == "interrupted"


@pytest.mark.parametrize("torn", [b"", b"{", SECONDS[2][:-40], SECONDS[2][:-2], b"\0" * 100])
def test_a_torn_last_line_costs_only_its_second(torn, tmp_path):
    result = recovered(tmp_path, HEAD, *SECONDS[:2], torn)
    rows = [json.loads(line) for line in SECONDS[:2]]
    assert result.total.ok + result.warmup.ok == sum(row["throughput"] for row in rows)
    assert result.total.errors == sum(row["errors"] for row in rows)
    assert codes(result.verdict.reasons) == ["recovered"]
    assert "damaged_intervals" not in codes(result.verdict.warnings)


@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize("damage", [b"[]\n", b"\xff\n", b'{"tally": "AAAA"}\n'])
def test_a_damaged_line_is_skipped_with_a_warning(at, damage, tmp_path):
    result = recovered(tmp_path, HEAD, *SECONDS[:at], damage, *SECONDS[at + 1 :])
    warm = result.warmup.ok if result.warmup else 0
    assert result.total.ok + warm == 42 - json.loads(SECONDS[at])["throughput"]
    assert "damaged_intervals" in codes(result.verdict.warnings)


@pytest.mark.parametrize("seconds", [0, 2])
def test_a_killed_run_can_be_rendered_in_every_format(seconds, tmp_path):
    result = recovered(tmp_path, HEAD, *SECONDS[:seconds])
    for name in FORMATS:
        write_report(result, name, tmp_path / name)
    assert "killed" in (tmp_path / "text").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["result.json", "intervals.jsonl"])
def test_a_newer_format_is_refused(name, tmp_path):
    (tmp_path / name).write_text('{"format": 2, "all": "new"}\n', encoding="utf-8")
    with pytest.raises(asyncbench.AsyncbenchError, match=r"format 2.*Upgrade"):
        asyncbench.load_result(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("result.json", b'{"format": 1, "na', "not whole JSON"),
        ("result.json", b'{"format": 1}', "not a whole result"),
        ("result.json", b"[]", "not written by asyncbench"),
        ("intervals.jsonl", b"", "nothing to recover"),
        ("intervals.jsonl", HEAD[:100], "nothing to recover"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_result_is_explained(name, content, told, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(asyncbench.AsyncbenchError, match=told):
        asyncbench.load_result(tmp_path)


def test_a_cut_result_points_to_the_intervals_beside_it(tmp_path):
    shutil.copy(SAVED / "intervals.jsonl", tmp_path)
    (tmp_path / "result.json").touch()
    with pytest.raises(asyncbench.AsyncbenchError, match=r"intervals\.jsonl"):
        asyncbench.load_result(tmp_path)
