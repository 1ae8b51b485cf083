"""A failure or an interrupt at each AWS call in turn leaves nothing of ours, or names it."""

import asyncio
import contextlib
import functools
import itertools
import logging
import re
from pathlib import Path

import pytest
from botocore.exceptions import ReadTimeoutError

from asyncbench.core.errors import StartError
from asyncbench.experiments.store import ExperimentStore
from asyncbench.outputs.prompts import Prompts, Stopped, unless_stopped
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy import inventory, manager
from asyncbench.sagemaker.deploy.manifest import Manifest
from asyncbench.sagemaker.job import api, submit
from asyncbench.sagemaker.job.bundle import JobBundle
from asyncbench.sagemaker.job.request import JobOptions
from asyncbench.sagemaker.serverless.plan import SizingOptions, base_spec
from asyncbench.sagemaker.serverless.run import ServerlessSizer
from tests.sagemaker.account import BUCKET, LOOKALIKE, ROLE, notebook_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.idle_runner import IdleRunner
from tests.support import runs

INVOKE_ARGS = Path(__file__).parents[2] / "payloads" / "invoke-args.jsonl"
WAYS = ["denied", "throttled", "timed out", "expired", "unknown", "ctrl-c", "cancelled"]


class Fault:
    """Fails the call at one position of a round, in one way."""

    def __init__(self, way, position, interrupt):
        self.way, self.position, self.interrupt = way, position, interrupt
        self.operation = None  # the one that it struck
        self.raises = None  # in the client, once AWS has acted
        self._seen = itertools.count()

    def before(self, operation):
        since = next(self._seen) - self.position
        if since < 0:
            return
        self.operation = self.operation or operation
        match self.way:
            case "denied" if operation == self.operation:
                raise Refusal("AccessDeniedException", "not allowed", 403)
            case "throttled" if since < 2 and "Object" in operation:
                raise Refusal("SlowDown", "Please reduce your request rate", 503)
            case "throttled" if since < 2:
                raise Refusal("ThrottlingException", "Rate exceeded")
            case "expired":
                raise Refusal("ExpiredTokenException", "The security token is expired", 403)
            case "timed out" if not since:
                self.raises = ReadTimeoutError(endpoint_url="AWS")
            case "unknown" if not since:
                self.raises = ZeroDivisionError("from deep inside botocore")
            case "ctrl-c" if not since:
                self.interrupt()
            case "cancelled":  # at every later call too, as by an impatient user
                self.interrupt()


class Rounds:
    """Does some work with no fault, and then with one at each of its calls."""

    def __init__(self, fake, account, aws):
        self.fake, self.account, self.aws = fake, account, aws
        self.fault = None

    def answer_came(self, **_):
        if self.fault and (error := self.fault.raises):
            self.fault.raises = None
            raise error

    async def each(self, way, work, runner=IdleRunner):
        """Yields each outcome, all that was printed, and where the fault was."""
        yield await work(runner(prompts=Prompts())), "", "with no fault"
        for position in range(len(self.fake.calls)):
            self.fake.endpoints.clear()
            said = []
            inner = runner(prompts=Prompts(urgent=said.append))
            task = asyncio.create_task(work(inner))
            interrupt = task.cancel if way == "cancelled" else inner.stop_token.request
            self.fault = fault = Fault(way, position, interrupt)
            self.fake.before = fault.before
            [outcome] = await asyncio.gather(task, return_exceptions=True)
            self.fault, self.fake.before = None, lambda _: None

            where = f"at call {position}, {fault.operation}: {outcome!r}"
            if way == "cancelled":
                assert isinstance(outcome, asyncio.CancelledError), where
            elif isinstance(outcome, BaseException):
                # The command prints a StartError without a traceback, and exits with 4.
                assert isinstance(outcome, StartError), where
                assert way not in ("throttled", "ctrl-c"), where
                said.append(str(outcome))
            yield outcome, "\n".join(said), where

    async def check_deployment(self, way, printed, where):
        """Exactly what is left has been printed, and the printed command removes it."""
        assert to_delete(printed) == self.account.added(), where
        if to_delete(printed):
            assert way in ("denied", "expired", "unknown"), where
            for name in re.findall(r"To try again: asyncbench endpoint down (\S+)", printed):
                await inventory.take_down([name], Prompts())
            assert not self.account.added(), where
        assert not Manifest.read_all(), where


def to_delete(printed):
    """The resources that the printed AWS commands would delete."""
    objects = {("object", name) for name in re.findall(r"aws s3 rm (\S+)", printed)}
    return objects | set(re.findall(r"aws sagemaker delete-(\S+) \S+ (\S+)", printed))


@pytest.fixture
async def rounds(fake, account, monkeypatch, caplog):
    """It has one client for all rounds, since making one takes longer than the rest of a round."""

    class StaysOpen(Aws):
        async def close(self):
            self._accounts.clear()

    aws = StaysOpen()
    for module in (manager, inventory):
        monkeypatch.setattr(module, "Aws", lambda *_, **__: aws)
    rounds = Rounds(fake, account, aws)
    aws._session.register("response-received", rounds.answer_came)
    yield rounds
    await Aws.close(aws)
    logged = caplog.get_records("call")
    assert not [record for record in logged if record.exc_info and record.levelno > logging.INFO]


@pytest.mark.parametrize("way", WAYS)
async def test_a_fault_at_each_call_of_a_deployment(way, rounds, fake):
    spec = notebook_spec(models__count=1)

    async def work(inner):
        async with inner as runner:
            return await runner.run_spec(spec)

    async for _, printed, where in rounds.each(way, work):
        await rounds.check_deployment(way, printed, where)
    assert {"CreateEndpoint", "CopyObject", "InvokeEndpoint", "DeleteModel"} <= set(fake.calls)


@functools.cache
def passing_result():
    return runs.run({"stage": {"rate": 5, "duration": 1}}, runs.Server(lambda call: 10)).result


class PassingRunner(IdleRunner):
    def result_for(self, spec, plan):
        return passing_result().model_copy(update={"spec": plan.metadata.spec})


@pytest.mark.parametrize("way", WAYS)
async def test_a_fault_at_each_call_of_serverless_sizing(way, rounds, fake, monkeypatch):
    monkeypatch.setattr(polling, "LATE_METRICS_S", 0)
    fake.creating_polls = 0
    options = SizingOptions(memory=[1024], max_concurrency=[2], clients_multiplier=[1])
    base = base_spec(LOOKALIKE, INVOKE_ARGS, options, {})

    async def work(inner):
        async with inner as runner:
            store = ExperimentStore(runner, None)
            return await ServerlessSizer(store, runner.sagemaker, base, options).run()

    async for outcome, printed, where in rounds.each(way, work, PassingRunner):
        await rounds.check_deployment(way, printed, where)
        if way == "ctrl-c" and where != "with no fault":
            assert not outcome.complete, where
        elif not isinstance(outcome, BaseException):  # then no size or limit may have been lost
            found = outcome.recommended_memory_mb, outcome.recommended_max_concurrency
            assert found == (1024, 2), where


@pytest.mark.parametrize("way", WAYS)
async def test_a_fault_at_each_call_of_a_job(way, rounds, account, monkeypatch):
    monkeypatch.setattr(submit, "package_zip", lambda: b"asyncbench")
    options, aws, known = JobOptions(ROLE, f"s3://{BUCKET}", "ml.c5.xlarge"), rounds.aws, set()

    async def commands(prompts):
        name = await submit.submit(aws, JobBundle.of(["demo"]), options, prompts)
        job = await api.wait_for_job(aws, name, prompts)
        await api.exit_code(aws, job)
        await api.stop_job(aws, job, prompts)

    async def work(inner):
        # As the command line does it.
        with contextlib.suppress(Stopped):
            await unless_stopped(inner.stopping, commands(inner.prompts))

    async for _, printed, where in rounds.each(way, work):
        jobs = account.sagemaker.list_processing_jobs()["ProcessingJobSummaries"]
        started = {each["ProcessingJobName"] for each in jobs} - known
        if where != "with no fault":
            assert set(re.findall(r"asyncbench job stop (\S+)", printed)) == started, where
            unused = {each for each in account.added() if each[1].split("/")[3] not in started}
            assert to_delete(printed) == unused, where
        known |= started
        account.remember()
