"""Resuming is refused after any change to what is sent, or to where it goes."""

import json
import shutil
from pathlib import Path

import pytest

from asyncbench.core.errors import ResultError
from asyncbench.experiments.search.run import Search
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.sweep import plan_sweep, run_sweep
from tests.experiments.virtual import VirtualRunner, result_of, spec_of
from tests.support.runner import ScriptedRunner

FILES = {
    "trace.csv": "time,model\n0,a\n0.5,b\n",
    "models.csv": "model,weight\na,1\nb,2\n",
    "args.jsonl": '{"Body": "x", "TargetModel": "a", "ContentType": "text/csv"}\n',
    "one": "1",
    "two": "2",
    "config": "[default]\nregion = us-east-1\n[profile other]\nregion = us-east-1\n",
}
VARIABLES = {"PORT": "9", "NAME": "a", "TOKEN": "first-token", "AWS_CONFIG_FILE": "config"}
REPLAY = {"stage": {"replay": "trace.csv"}}
MODELS = {"models": {"file": "models.csv"}}
ARGUMENTS = {"request": {"invoke_args": "args.jsonl"}}
URL = {"target": {"url": "http://127.0.0.1:${PORT}/"}}
HEADERS = {"request": {"headers": {"X-Tenant": "${NAME}", "Authorization": "Bearer ${TOKEN}"}}}
DEPLOY = {"target": None, "deploy": {"model": "${NAME}", "instance_type": "ml.c5.large"}}


class Offline(ScriptedRunner):
    """Plans for a real target, and calls none."""

    async def run(self, planned, **options):
        return result_of(spec_of(stage={"rate": 2, "duration": 1}))

    def expect(self, coming):
        pass


async def sweep(tables, vary=None, *, resume=False, **options):
    runner, spec = Offline(**options), spec_of(**{"target": {"endpoint": "a"}} | tables)
    plan = plan_sweep(runner, [spec], vary)
    return await run_sweep(plan, ExperimentStore(runner, Path("out"), resume=resume))


async def search(tables, *, resume=False):
    spec = spec_of(**{"target": {"endpoint": "a"}, "slo": {"require": ["p50 < 1s"]}} | tables)
    store = ExperimentStore(Offline(), Path("out"), resume=resume)
    return await Search(store, spec, "load.max_in_flight", (1, 2), rising=True).run()


@pytest.fixture(autouse=True)
def change(tmp_path, monkeypatch):
    """Lays out the files and variables, and gives a function that changes one of them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AWS_DEFAULT_REGION")

    def change(name, text):
        if name in FILES:
            Path(name).write_text(text, encoding="utf-8")
        else:
            monkeypatch.setenv(name, text)

    for name, text in (FILES | VARIABLES).items():
        change(name, text)
    return change


@pytest.mark.parametrize(
    ("experiment", "tables", "name", "text", "told"),
    [
        (sweep, REPLAY, "trace.csv", "time,model\n0,a\n0.6,b\n", "trace"),
        (search, REPLAY, "trace.csv", "time,model\n0,a\n0.5,a\n", "trace"),
        (sweep, REPLAY, "trace.csv", "time,model\n0,a\n0.5,c\n", "models"),
        (sweep, MODELS, "models.csv", "model,weight\na,1\nc,2\n", "models"),
        (search, MODELS, "models.csv", "model,weight\na,1\nb,3\n", "weights"),
        (sweep, ARGUMENTS, "args.jsonl", FILES["args.jsonl"].replace('"a"', '"b"'), "models"),
        (sweep, ARGUMENTS, "args.jsonl", FILES["args.jsonl"].replace("csv", "xml"), "headers"),
        (sweep, URL, "PORT", "10", "target"),
        (search, {"target": {"endpoint": "${NAME}"}}, "NAME", "b", "target"),
        (sweep, {"target": {"endpoint": "a", "variant": "${NAME}"}}, "NAME", "b", "header"),
        (sweep, URL | HEADERS, "NAME", "b", "header"),
        (sweep, {}, "AWS_REGION", "us-west-2", "region"),
        (sweep, {}, "config", "[default]\nregion = us-west-2\n", "region"),
        (sweep, {}, "AWS_PROFILE", "other", "profile"),
        (sweep, {}, "AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", "http://127.0.0.1:10", "endpoint URL"),
        (sweep, DEPLOY, "NAME", "b", "deploy"),
    ],
)
async def test_a_change_outside_the_spec_is_refused(experiment, tables, name, text, told, change):
    await experiment(tables)
    before = Path("out/experiment.json").read_bytes()
    change(name, text)
    with pytest.raises(ResultError, match=f"Cannot resume out, .*{told}.* changed"):
        await experiment(tables, resume=True)
    assert Path("out/experiment.json").read_bytes() == before


async def test_payloads_that_swap_places_are_refused(change):
    tables, vary = URL | {"request": {"file": "one"}}, {"request.file": ["one", "two"]}
    await sweep(tables, vary)
    change("one", "2")
    change("two", "1")
    with pytest.raises(ResultError, match="the bodies"):
        await sweep(tables, vary, resume=True)


async def test_masked_attributes_and_a_new_function_are_refused():
    await sweep({"request": {"custom_attributes": "a"}})
    with pytest.raises(ResultError, match="a header has changed"):
        await sweep({"request": {"custom_attributes": "b"}}, resume=True)
    shutil.rmtree("out")
    await sweep(URL)
    with pytest.raises(ResultError, match="has been added or removed"):
        await sweep(URL, resume=True, functions={"body": lambda request: b"y"})


async def test_new_credentials_and_files_written_again_still_resume(change):
    tables, vary = URL | REPLAY | HEADERS, {"load.retries": [0], "request.file": ["one", "two"]}
    first = await sweep(tables, vary)
    change("TOKEN", "second-token")
    change("AWS_ACCESS_KEY_ID", "renewed")
    change("trace.csv", FILES["trace.csv"].replace("0.5", "0.50"))
    resumed = await sweep(tables, dict(reversed(vary.items())), resume=True)
    assert resumed.plan == first.plan and resumed.complete
    assert "first-token" not in json.dumps(first.plan)


async def test_a_format_1_sweep_resumes_and_is_checked_from_then_on():
    shutil.copytree(Path(__file__).parent / "format-1/sweep", "out")
    runner = VirtualRunner(interrupt_run=1)
    spec = spec_of(stage={"users": 1, "duration": 2}, load={"seed": 1})
    plan = plan_sweep(runner, [spec], {"request.random": [1024, 2048], "stage.users": [1, 4]}, 2)
    resumed = await run_sweep(plan, ExperimentStore(runner, Path("out"), resume=True))
    assert resumed.started_at == "2026-12-25T07:07:38.257+00:00"
    assert "digests" in resumed.plan["specs"][0]
