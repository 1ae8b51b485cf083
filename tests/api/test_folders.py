"""What `out` gives a program: the command's folder and journal, and the saved tables."""

import asyncio
import pickle

import pytest

import asyncbench as ab

SPEC = ab.Spec(stage={"users": 1, "requests": 5})


def succeed(request):
    return None


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_out_holds_the_journal_the_result_and_the_report(tmp_path):
    result = ab.run(SPEC, send=succeed, out=tmp_path / "a/b")
    assert names(tmp_path / "a/b") == {"intervals.jsonl", "result.json", "report.html"}
    assert ab.load_result(tmp_path / "a/b") == result
    assert ab.load_result(tmp_path / "a/b/intervals.jsonl").total.ok == 5


async def test_the_journal_grows_while_the_run_goes(tmp_path):
    spec = ab.Spec(stage={"rate": 10, "duration": "1m"})
    async with ab.start(spec, send=succeed, out=tmp_path) as running:
        await anext(running)
        assert names(tmp_path) == {"intervals.jsonl"}
        assert ab.load_result(tmp_path).total.ok >= 1
        running.stop()
    assert ab.load_result(tmp_path) == running.result


def test_a_folder_that_holds_a_result_is_refused_in_terms_of_arguments(tmp_path):
    first = ab.run(SPEC, send=succeed, out=tmp_path)
    with pytest.raises(ab.ResultError, match="with `out`, or overwrite it with `force=True`"):
        ab.run(SPEC, send=succeed, out=tmp_path)
    assert ab.load_result(tmp_path) == first
    assert ab.run(SPEC, send=succeed, out=tmp_path, force=True) == ab.load_result(tmp_path) != first


def test_a_run_that_never_starts_leaves_no_folder(tmp_path):
    with pytest.raises(ab.SpecError, match="`simulate=True`"):
        ab.run(SPEC, out=tmp_path / "a/b")
    assert not names(tmp_path)


def test_a_failed_save_is_one_of_our_errors_and_still_an_oserror(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ab.ResultError, match="Cannot write to") as caught:
        ab.run(SPEC, send=succeed).save(tmp_path / "file")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, FileExistsError) and isinstance(copy, ab.ResultError)
    assert str(copy) == str(caught.value)


async def test_two_runs_at_once_cannot_share_a_folder(tmp_path):
    runs = [ab.run_async(SPEC, send=succeed, out=tmp_path / "a") for _ in range(2)]
    first, second = await asyncio.gather(*runs, return_exceptions=True)
    assert ab.load_result(tmp_path / "a") == first
    assert isinstance(second, ab.ResultError) and "in use" in str(second)


def test_what_overwrote_a_folder_is_not_taken_for_an_earlier_runs_data(tmp_path):
    spec = SPEC.with_overrides({"report.samples": True})
    first = ab.sweep(spec, send=succeed, out=tmp_path / "a")
    [result] = first.results()
    ab.sweep(spec, send=succeed, out=tmp_path / "a", force=True)
    for read in (first.results, lambda: result.rows("samples"), lambda: result.save(tmp_path)):
        with pytest.raises(ab.ResultError, match=r"Open its \w+ again"):
            read()


async def test_an_interval_equals_its_row_of_the_timeline():
    async with ab.start(SPEC, send=succeed) as running:
        intervals = [interval async for interval in running]
    assert intervals[-1] == running.result.timeline[-1]
    assert intervals[-1] != running.result.timeline[-1].model_copy(update={"errors": 1})


@pytest.mark.parametrize("is_saved", [False, True])
def test_samples_are_a_table(tmp_path, is_saved):
    spec = SPEC.with_overrides({"report.samples": True})
    result = ab.run(spec, send=succeed, out=tmp_path if is_saved else None)
    rows = result.rows("samples")
    assert [row["outcome"] for row in rows] == ["ok"] * 5
    assert max(row["latency_ms"] for row in rows) == result.total.latency_ms.max
    result.save(tmp_path)
    assert ab.load_result(tmp_path).rows("samples") == rows


def test_missing_samples_and_tables_are_explained():
    result = ab.run(SPEC, send=succeed)
    with pytest.raises(ab.ResultError, match=r"report\.samples = true"):
        result.rows("samples")
    with pytest.raises(ab.ResultError, match="Use one of total") as caught:
        result.rows("totals")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_assert_passed_gives_the_reasons_and_the_rules():
    assert ab.run(SPEC, send=succeed).assert_passed() is None
    for rule, status in (("ok > 5", "FAILED"), ("p99 < 60s", "INCONCLUSIVE")):
        result = ab.run(SPEC.with_overrides({"slo.require": [rule]}), send=succeed)
        with pytest.raises(AssertionError) as caught:
            result.assert_passed()
        said = " ".join(str(caught.value).split())
        assert status in said.upper() and "error_rate < 1%" in said
        assert result.verdict.reasons[0].message in said
