import asyncio
import csv
import gc
import json
import threading
import weakref

import pytest

from asyncbench import render
from asyncbench.core.errors import ResultError, SpecError, StartError
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.sweep import plan_sweep, run_sweep
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.views.experiment_charts import experiment_charts
from asyncbench.results.experiment import load_experiment
from asyncbench.results.result import Result, load_result
from tests.experiments.virtual import VirtualRunner, spec_of
from tests.support.runs import Server

RATES = {"stage.rate": [10, 20, 30]}


async def sweep(folder=None, vary=RATES, *, runner=None, specs=None, repeat=None, **options):
    runner = runner or VirtualRunner()
    plan = plan_sweep(runner, specs or [spec_of()], vary, repeat, options.pop("cooldown", None))
    return await run_sweep(plan, ExperimentStore(runner, folder, **options))


def rates(experiment):
    return [run.values["stage.rate"] for run in experiment.runs]


async def test_tokens_lead_the_reports_of_a_sweep_of_streams():
    spec = spec_of(request={"body": "{}", "stream": True}, report={"price_per_hour": 1})
    runner = VirtualRunner(lambda spec: Server(lambda call: 100, tokens=5))
    done = await sweep(runner=runner, specs=[spec])
    speeds, *others = experiment_charts(done)
    assert speeds.xs == [run.total.tokens_per_s for run in done.runs]
    assert speeds.series[0].values == pytest.approx([50] * len(done.runs))
    first_token = next(chart for chart in others if chart.title == "Time to first token, p50")
    assert (list(first_token.xs), set(first_token.series[0].values)) == (rates(done), {20})
    assert render(done).index("for each user") < render(done).index("Results")


async def test_repeats_are_interleaved_over_every_spec_and_combination(tmp_path):
    vary = {"request.body": ["a", "bbb"], "stage.rate": [10, [0, 40]]}
    experiment = await sweep(tmp_path, vary, specs=[spec_of(), spec_of()], repeat=2)
    one_spec = [(10, 10), (20, 20), (10, 30), (20, 60)]
    assert [(run.name, run.repeat) for run in experiment.runs] == [
        (name, repeat) for repeat in (1, 2) for name in ("bench", "bench (2)") for _ in one_spec
    ]
    assert [(run.total.requests, run.total.bytes_sent) for run in experiment.runs] == one_spec * 4
    assert load_experiment(tmp_path).to_dict() == experiment.to_dict()
    for run in experiment.runs:
        assert load_result(tmp_path / run.dir).total == run.total
        assert f"{run.dir}/report.html" in (tmp_path / "report.html").read_text(encoding="utf-8")
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text("utf-8").splitlines()))
    assert [(row["stage.rate"], row["requests"]) for row in rows[:2]] == [
        ("10", "10"),
        ("[0, 40]", "20"),
    ]


async def test_the_table_compares_costs_and_copies_and_still_does_when_loaded(tmp_path):
    def fit(spec, result):
        rate = spec.stage[0].rate
        result.extras = {"gpu_fit": {"count": rate + 16}}

    spec, runner = spec_of(report={"price_per_hour": 1}), VirtualRunner(after=fit)
    swept = await sweep(tmp_path, {"stage.rate": [10, 20]}, specs=[spec], runner=runner)
    for experiment in (swept, load_experiment(tmp_path)):
        table = render(experiment, "markdown")
        assert r"| 26 | \$27.78 |" in table and r"| 36 | \$13.89 |" in table


async def test_options_win_over_the_specs_own_sweep():
    spec = spec_of(sweep={"vary": {"stage.rate": [1], "request.body": ["a", "b"]}, "repeat": 9})
    experiment = await sweep(None, {"stage.rate": [5]}, specs=[spec], repeat=1)
    assert [run.values for run in experiment.runs] == [
        {"stage.rate": 5, "request.body": body} for body in "ab"
    ]


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        ({"stage.rate": [1, -2], "load.retries": [0, 1]}, "with stage.rate=-2"),
        ({"request.file": ["missing.bin"]}, "missing.bin"),
        ({"stage.rat": [1]}, "did you mean rate"),
        ({"stage.rate": []}, "no values"),
        ({"stage.rate": [4, 4]}, "same value twice"),
        ({"sweep.repeat": [1, 2]}, "cannot be varied"),
        ({"stage.rate": [*range(200)], "load.seed": [*range(200)]}, "40,000 runs"),
    ],
)
async def test_a_bad_combination_is_told_once_before_any_run(tmp_path, vary, said):
    runner = VirtualRunner()
    with pytest.raises(SpecError, match=said) as raised:
        await sweep(tmp_path / "out", vary, runner=runner)
    assert (len(raised.value.problems), runner.specs, [*tmp_path.iterdir()]) == (1, [], [])


async def test_resuming_keeps_finished_runs_and_makes_the_interrupted_one_again(tmp_path):
    stopped = await sweep(tmp_path, runner=VirtualRunner(interrupt_run=2))
    assert [run.status for run in stopped.runs] == ["passed", "interrupted"]
    assert not load_experiment(tmp_path).complete
    runner = VirtualRunner()
    resumed = await sweep(tmp_path, runner=runner, resume=True)
    assert [spec.stage[0].rate for spec in runner.specs] == [20, 30]
    assert (rates(resumed), resumed.complete) == ([10, 20, 30], True)
    assert resumed.runs[1].dir == stopped.runs[1].dir
    assert load_result(tmp_path / resumed.runs[1].dir).total.requests == 20


async def test_resuming_refuses_another_plan_and_changes_nothing(tmp_path):
    (body := tmp_path / "body").write_bytes(b"one")
    out, spec = tmp_path / "out", spec_of(request={"file": str(body)})
    await sweep(out, specs=[spec], runner=VirtualRunner(interrupt_run=2))
    before = (out / "experiment.json").read_bytes()
    with pytest.raises(ResultError, match=r"stage.rate was \[10, 20, 30\], and is now \[10\]"):
        await sweep(out, {"stage.rate": [10]}, specs=[spec], resume=True)
    with pytest.raises(ResultError, match=r"stage.0.duration was 1.0, and is now 2.0"):
        await sweep(out, specs=[spec.with_overrides({"stage.duration": 2})], resume=True)
    with pytest.raises(ResultError, match="`resume=True`"):
        await sweep(out, specs=[spec])
    with pytest.raises(ResultError, match="nothing to resume"):
        await sweep(tmp_path / "typo", specs=[spec], resume=True)
    body.write_bytes(b"two")
    with pytest.raises(ResultError, match="bodies_digest"):
        await sweep(out, specs=[spec], resume=True)
    assert (out / "experiment.json").read_bytes() == before


async def test_force_removes_the_old_runs_and_nothing_else(tmp_path):
    old = await sweep(tmp_path)
    (notes := tmp_path / old.runs[2].dir / "notes.txt").write_bytes(b"mine")
    new = await sweep(tmp_path, {"stage.rate": [5]}, force=True)
    assert [path.parent.name for path in tmp_path.glob("*/result.json")] == [new.runs[0].dir]
    assert notes.read_bytes() == b"mine"


async def test_a_run_that_cannot_start_keeps_those_before_it(tmp_path):
    def refuse(spec, result):
        if spec.stage[0].rate == 30:
            raise StartError("Nothing is listening.")

    with pytest.raises(StartError):
        await sweep(tmp_path, runner=VirtualRunner(after=refuse))
    assert rates(load_experiment(tmp_path)) == [10, 20]
    assert rates(await sweep(tmp_path, resume=True)) == [10, 20, 30]


async def test_the_next_run_starts_while_the_last_is_being_saved(tmp_path, monkeypatch):
    next_began, save, named = threading.Event(), Result.save_figures, []

    def slow_save(result, folder):
        assert next_began.wait(30)
        save(result, folder)

    def after(spec, result):
        if spec.stage[0].rate == 20:
            named.append((tmp_path / "experiment.json").exists())
            next_began.set()

    monkeypatch.setattr(Result, "save_figures", slow_save)
    await sweep(tmp_path, runner=VirtualRunner(after=after))
    assert (named, rates(load_experiment(tmp_path))) == ([False], [10, 20, 30])


async def test_a_result_that_cannot_be_saved_is_never_named(tmp_path):
    def block(spec, result):
        if spec.stage[0].rate == 20:
            (next(tmp_path.glob("002-*")) / "result.json").mkdir()

    with pytest.raises(ResultError, match="Cannot write"):
        await sweep(tmp_path, runner=VirtualRunner(after=block))
    assert rates(load_experiment(tmp_path)) == [10]


async def test_results_are_let_go(tmp_path):
    held, alive = [], []

    def count(spec, result):
        gc.collect()
        alive.append(sum(each() is not None for each in held))
        held.append(weakref.ref(result))

    await sweep(tmp_path, runner=VirtualRunner(after=count), repeat=2)
    assert len(alive) == 6
    assert max(alive) <= 1


async def test_stopping_ends_a_cooldown_and_the_time_left_counts_it():
    said = []

    def stop_at_a_rest(text):
        said.append(text)
        if text.startswith("Resting"):
            asyncio.get_running_loop().call_later(0.01, runner.stopping.set)

    runner = VirtualRunner(prompts=Prompts(stop_at_a_rest))
    experiment = await sweep(runner=runner, cooldown="1h")
    assert (rates(experiment), experiment.complete) == ([10], False)
    assert (said[0], said[-1]) == (
        "Run 1 of 3, about 2 h 3 s left: stage.rate=10",
        "Resting for 1 h",
    )


async def test_a_varied_secret_reaches_the_run_and_no_file(tmp_path):
    runner, key = VirtualRunner(), "request.headers.X-Api-Key"
    spec = spec_of(target={"url": "http://127.0.0.1:9"})
    plan = plan_sweep(runner, [spec], {key: ["hunter-one", "hunter-two"]})
    assert plan.combinations[1].planned.spec.request[0].headers == {"X-Api-Key": "hunter-two"}
    experiment = await run_sweep(plan, ExperimentStore(runner, tmp_path))
    assert len(experiment.rows("points")) == 2
    for path in tmp_path.rglob("*"):
        assert "hunter" not in path.name
        assert path.is_dir() or b"hunter" not in path.read_bytes()


async def test_fields_that_a_kind_adds_survive_saving_and_loading(tmp_path):
    runner = VirtualRunner()
    store = ExperimentStore(runner, tmp_path)
    async with store.open("sweep", "sizing", {}) as asked:
        await store.run(runner.plan(spec_of()), {"deploy.memory_mb": 1024})
        asked.sizes, asked.recommended_memory_mb = [{"memory_mb": 1024}], None
    saved = json.loads((tmp_path / "experiment.json").read_bytes())
    assert (saved["sizes"], saved["recommended_memory_mb"]) == ([{"memory_mb": 1024}], None)
    assert load_experiment(tmp_path).to_dict() == saved


async def test_the_warnings_of_runs_are_passed_up(tmp_path):
    spec = spec_of(slo={"require": ["p50 < 1s"]})
    await sweep(tmp_path, {"stage.rate": [50, 10, 12]}, specs=[spec])
    [warning] = load_experiment(tmp_path).warnings
    assert warning.code == "few_samples"
    assert warning.message.startswith("In 2 of 3 runs, first at stage.rate=10: p50 < 1s rests on")
    assert "rests on fewer" in (tmp_path / "report.html").read_text(encoding="utf-8")
