"""A failure or an interrupt at each AWS call in turn leaves nothing of ours, or names it."""

import asyncio
import itertools
from pathlib import Path

import pytest

from asyncbench.core.errors import StartError
from asyncbench.experiments.store import ExperimentStore
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy import inventory, manager
from asyncbench.sagemaker.deploy.manifest import Manifest
from asyncbench.sagemaker.deploy.teardown import LeftBehind
from asyncbench.sagemaker.job import api
from asyncbench.sagemaker.job.bundle import JobBundle
from asyncbench.sagemaker.serverless.plan import SizingOptions, base_spec
from asyncbench.sagemaker.serverless.run import ServerlessSizer
from tests.sagemaker.account import BUCKET, LOOKALIKE, ROLE, notebook_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.idle_runner import IdleRunner
from tests.support import runs

INVOKE_ARGS = Path(__file__).parents[2] / "payloads" / "invoke-args.jsonl"


@pytest.fixture
async def aws(fake, monkeypatch):
    """One for all rounds, since making clients takes longer than everything else in a round."""

    class StaysOpen(Aws):
        async def close(self):
            pass

    aws = StaysOpen()
    for module in (manager, inventory):
        monkeypatch.setattr(module, "Aws", lambda access: aws)
    yield aws
    await Aws.close(aws)


class PassingRunner(IdleRunner):
    def result_for(self, spec, plan):
        run = runs.run({"stage": {"rate": 5, "duration": 1}}, runs.Server(lambda call: 10))
        return run.result.model_copy(update={"spec": plan.metadata.spec})


def refuse(inner, task):
    raise Refusal("AccessDeniedException", "not allowed", 403)


def lose_the_answer(inner, task):
    raise Refusal("InternalFailure", "it was done, but the answer is lost", 500)


def stop(inner, task):
    inner.stopping.set()


def cancel(inner, task):
    task.cancel()


def is_write(operation):
    return operation.startswith(("Create", "Copy", "Put", "Delete"))


async def rounds(fake, fault, work, runner=IdleRunner, skips=lambda earlier: False):
    """Yields what `work` came to: first with no fault, and then with one at each call."""
    yield await work(runner()), "with no fault"
    script = list(fake.calls)
    for position, operation in enumerate(script):
        # A read's lost answer is like a refusal.
        if (fault is lose_the_answer and not is_write(operation)) or skips(script[:position]):
            continue
        fake.endpoints.clear()
        inner, seen = runner(), itertools.count()
        task = asyncio.create_task(work(inner))

        def hook(_, at=position, inner=inner, task=task, seen=seen):
            # A cancellation is repeated at every later call, as by an impatient user.
            if (now := next(seen)) == at or (fault is cancel and now > at):
                fault(inner, task)

        setattr(fake, "after" if fault is lose_the_answer else "before", hook)
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        fake.before = fake.after = lambda _: None

        where = f"at call {position}, {operation}: {outcome!r}"
        if fault is cancel:
            assert isinstance(outcome, asyncio.CancelledError), where
        elif isinstance(outcome, BaseException):
            assert isinstance(outcome, StartError) and fault is not stop, where
        yield outcome, where


async def check_that_nothing_stays(account, fault, outcome, where):
    if isinstance(outcome, LeftBehind):
        assert fault is refuse, where
        assert account.added() == {each.resource for each in outcome.leftovers}, where
        [manifest] = Manifest.read_all()
        assert f"asyncbench endpoint down {manifest.name}" in str(outcome)
        await inventory.take_down([manifest.name], Prompts())
    assert not account.added(), where
    assert not Manifest.read_all(), where


@pytest.mark.parametrize("fault", [refuse, lose_the_answer, stop, cancel])
async def test_a_fault_at_each_call_of_a_deployment(fault, fake, account, aws):
    spec = notebook_spec(models__count=1)

    async def work(inner):
        async with inner as runner:
            return await runner.run_spec(spec)

    def is_past_stopping(earlier):
        return fault is stop and "DeleteEndpoint" in earlier

    async for outcome, where in rounds(fake, fault, work, skips=is_past_stopping):
        await check_that_nothing_stays(account, fault, outcome, where)
    assert {"CreateEndpoint", "CopyObject", "InvokeEndpoint", "DeleteModel"} <= set(fake.calls)


@pytest.mark.parametrize("fault", [refuse, stop])
async def test_a_fault_at_each_call_of_serverless_sizing(fault, fake, account, aws, monkeypatch):
    monkeypatch.setattr(polling, "LATE_METRICS_S", 0)
    fake.creating_polls = 0
    options = SizingOptions(memory=[1024], max_concurrency=[2], clients_multiplier=[1])
    base = base_spec(LOOKALIKE, INVOKE_ARGS, options, {})

    async def work(inner):
        async with inner as runner:
            store = ExperimentStore(runner, None)
            return await ServerlessSizer(store, runner.sagemaker, base, options).run()

    async for outcome, where in rounds(fake, fault, work, PassingRunner):
        await check_that_nothing_stays(account, fault, outcome, where)
        if where == "with no fault":
            assert (outcome.recommended_memory_mb, outcome.recommended_max_concurrency) == (1024, 2)
        elif fault is stop:
            assert not outcome.complete, where


@pytest.mark.parametrize("fault", [refuse, lose_the_answer, cancel])
async def test_a_fault_at_each_call_of_submitting_a_job(fault, fake, account, aws, monkeypatch):
    monkeypatch.setattr(api, "package_zip", lambda: b"asyncbench")
    settings = {"role": ROLE, "s3": f"s3://{BUCKET}", "instance_type": "ml.c5.xlarge"}
    said, known = [], set()

    async def work(inner):
        said.clear()
        await api.submit(aws, JobBundle.of(["demo"]), prompts=Prompts(said.append), **settings)

    async for outcome, where in rounds(fake, fault, work):
        jobs = account.sagemaker.list_processing_jobs()["ProcessingJobSummaries"]
        started = {each["ProcessingJobName"] for each in jobs} - known
        assert {key.split("/")[3] for _, key in account.added()} == started, where
        for name in started:
            assert f"job stop {name}" in said[-1] or f"job status {name}" in str(outcome), where
        known |= started
        account.remember()
