"""A failure or an interrupt at each AWS call in turn leaves nothing of ours, or names it."""

import asyncio
import itertools

import pytest

from asyncbench.core.errors import StartError
from asyncbench.sagemaker import pool
from asyncbench.sagemaker.aws import Aws
from asyncbench.sagemaker.dialogue import Dialogue
from asyncbench.sagemaker.inventory import take_down
from asyncbench.sagemaker.record import Record
from asyncbench.sagemaker.runner import SageMakerRunner
from asyncbench.sagemaker.teardown import LeftBehind
from tests.sagemaker.account import notebook_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.idle_runner import IdleRunner


@pytest.fixture
async def shared_clients(fake, monkeypatch):
    """Making clients takes longer than everything else in a round."""

    class StaysOpen(Aws):
        async def close(self):
            pass

    aws = StaysOpen()
    monkeypatch.setattr(pool, "Aws", lambda access: aws)
    yield
    await Aws.close(aws)


async def deploy_and_run(inner):
    async with SageMakerRunner(inner) as runner:
        return await runner.run(notebook_spec(models__count=1))


def refuse(inner, task):
    raise Refusal("AccessDeniedException", "not allowed", 403)


def lose_the_answer(inner, task):
    raise Refusal("InternalFailure", "it was done, but the answer is lost", 500)


def stop(inner, task):
    inner.stopping.set()


def cancel(inner, task):
    task.cancel()


def _changes_nothing(fault, operation, earlier):
    """A read's lost answer is like a refusal, and no teardown looks at the stop signal."""
    if fault is lose_the_answer:
        return not operation.startswith(("Create", "Copy", "Delete"))
    return fault is stop and "DeleteEndpoint" in earlier


@pytest.mark.parametrize("fault", [refuse, lose_the_answer, stop, cancel])
async def test_a_fault_at_each_call(fault, fake, account, shared_clients):
    await deploy_and_run(IdleRunner())
    script = list(fake.calls)
    assert {"CreateEndpoint", "CopyObject", "InvokeEndpoint", "DeleteModel"} <= set(script)
    assert not account.added()

    for position, operation in enumerate(script):
        if _changes_nothing(fault, operation, script[:position]):
            continue
        inner, seen = IdleRunner(), itertools.count()
        task = asyncio.create_task(deploy_and_run(inner))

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
        if isinstance(outcome, LeftBehind):
            assert fault is refuse, where
            assert account.added() == {each.resource for each in outcome.leftovers}, where
            [record] = Record.read_all()
            assert f"asyncbench endpoint down {record.name}" in str(outcome)
            await take_down([record.name], Dialogue())
        assert not account.added(), where
        assert not Record.read_all(), where
        fake.endpoints.clear()
