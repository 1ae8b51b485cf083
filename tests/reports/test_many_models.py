import json
import tracemalloc

import pytest

from asyncbench import load_result
from asyncbench.reports.document import DataTable
from asyncbench.reports.formats import render
from asyncbench.reports.views import run
from asyncbench.reports.views.tables import stats
from tests.support import runs


def page_tables(result):
    blocks = run.document(result, "html").blocks()
    return {block.title: block for block in blocks if isinstance(block, DataTable)}


def test_a_page_with_no_room_for_every_model_keeps_those_that_matter(monkeypatch):
    monkeypatch.setattr(stats, "_PAGE_MODELS", 10)
    spec = {"stage": [{"rate": 200, "duration": 1}]}
    spec["models"] = {"pattern": "m{i}", "count": 200, "pick": "round-robin"}
    spec["slo"] = {"require": ["latency.max < 199.5ms"], "per": "model"}
    server = runs.Server(lambda call: call.pick + 1, lambda call: None if call.pick else runs.CRASH)
    tables = page_tables(runs.run(spec, server).result)
    models, checks = tables["Slowest models"], tables["Worst checks"]
    assert [row[0] for row in models.rows] == [*(f"m{i}" for i in range(199, 190, -1)), "m0"]
    assert [row[1] for row in checks.rows if row[3].text == "failed"] == ["m199", "m0"]
    assert len(checks.rows) == 30
    assert all(table.note.endswith("All are in result.json.") for table in (models, checks))


@pytest.mark.parametrize(("count", "name"), [(100_000, "model-{}.tar.gz"), (10_000, "{:x>1024}")])
def test_the_page_stays_under_10_mb(count, name):
    result = runs.many_models().result
    names = list(map(name.format, range(count)))
    check = result.verdict.rules[0].model_copy(update={"note": "3 samples, and it needs 100"})
    checks = [
        check.model_copy(update={"scope": names[0], "rule": f"p{at} < 1s"}) for at in range(3)
    ]
    verdict = result.verdict.model_copy(update={"rules": checks * count})
    by_model = dict.fromkeys(names, result.by_model["bert-v7.tar.gz"])
    page = render(result.model_copy(update={"by_model": by_model, "verdict": verdict}), "html")
    assert len(page.encode()) < 10_000_000


def test_a_model_and_its_checks_take_little_memory_to_hold_and_none_to_write(tmp_path):
    result = runs.many_models().result
    tracemalloc.start()
    try:
        result.save_figures(tmp_path)
        _, to_write = tracemalloc.get_traced_memory()
        loaded = load_result(tmp_path)
        to_hold, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert to_write < 200 * len(result.by_model)
    assert to_hold < 3500 * len(loaded.by_model)
    assert json.loads((tmp_path / "result.json").read_bytes()) == result.to_dict()


def test_setting_a_field_of_one_model_leaves_the_others_alone():
    one, other = (
        type(each)(**each.to_dict()) for each in [*runs.many_models().result.by_model.values()][:2]
    )
    one.output_tokens = 5
    assert ("output_tokens" in one.to_dict(), "output_tokens" in other.to_dict()) == (True, False)
