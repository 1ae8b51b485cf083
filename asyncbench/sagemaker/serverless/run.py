"""Serverless sizing: each memory size alone, then concurrency at the size that wins."""

import asyncio
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asyncbench.core.errors import Note, StartError, argument
from asyncbench.execution.runner import Runner
from asyncbench.experiments.store import ExperimentStore, rest
from asyncbench.outputs.prompts import Stopped
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.result import Result
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.cost import Prices
from asyncbench.sagemaker.deploy.deployment import deploy_section
from asyncbench.sagemaker.deploy.endpoints import existing_model
from asyncbench.sagemaker.polling import unless_stopped
from asyncbench.sagemaker.runner import SageMakerSteps
from asyncbench.sagemaker.serverless import findings
from asyncbench.sagemaker.serverless.findings import Row
from asyncbench.sagemaker.serverless.plan import Options, concurrency_spec, stability_spec
from asyncbench.spec.model import Spec

_WARNINGS_TO_PASS_ON = ("cloudwatch_failed", "cloudwatch_empty", "cloudwatch_incomplete")


_TOTAL_CONCURRENCY = "L-96300102"
_LOWEST_KNOWN = 10


async def run_serverless(
    runner: Runner,
    steps: SageMakerSteps,
    base: Spec,
    options: Options,
    folder: Path | None = None,
    *,
    force: bool = False,
) -> Experiment:
    """Runs the sizing. `steps` are those that `runner` puts around each of its runs."""
    await asyncio.to_thread(runner.plan, base)
    assert base.deploy
    plan = {"model": base.deploy.model, **asdict(options)}
    experiment = Experiment.begin("serverless", base.name, plan, simulated=runner.simulated)
    async with ExperimentStore(runner, experiment, folder, force=force) as store:
        await _Sizing(runner, steps, base, options, store).run()
    return experiment


class _Sizing:
    def __init__(
        self,
        runner: Runner,
        steps: SageMakerSteps,
        base: Spec,
        options: Options,
        store: ExperimentStore,
    ) -> None:
        self._runner, self._steps, self._store = runner, steps, store
        self._base, self._options = base, options
        self._say, self._stopping = runner.prompts.say, runner.stop_token.requested
        self._prices = Prices(None) if runner.simulated else steps.manager.account(base)[1]
        self._spare = max(len(options.memory), *options.max_concurrency)
        self._sizes: dict[int, Row] = {}
        self._cells: list[Row] = []
        self._measured: dict[int, tuple[Result, float]] = {}  # with the seconds it was idle first
        self._runs: dict[int, ExperimentRun] = {}
        self._set(
            sizes=[],
            recommended_memory_mb=None,
            faster_memory_mb=[],
            break_even_per_month=None,
            comparable_instance=None,
            concurrency=[],
            recommended_max_concurrency=None,
        )

    async def run(self) -> None:
        try:
            if not self._runner.simulated:
                await unless_stopped(self._stopping, self._prepare())
            await self._measure_sizes()
            await self._read_cloudwatch()
            chosen = await self._recommend()
            if chosen and self._options.concurrency:
                await self._measure_concurrency(chosen)
            self._set(complete=True)
        except Stopped:
            pass

    async def _prepare(self) -> None:
        options, aws = self._options, self._steps.manager.account(self._base)[0]
        if model := deploy_section(self._base).model:
            await existing_model(aws, model)
        self._spare, notes = await spare_concurrency(aws)
        self._warn(notes)
        if not self._spare:
            raise StartError(
                f"Other endpoints hold all of the account's serverless concurrency in {aws.region}."
                " Delete one, or ask for more in Service Quotas."
            )
        price = await self._prices.per_second(max(options.memory))
        count = len(set(options.memory)) + len(set(options.max_concurrency)) * options.concurrency
        self._runner.prompts.agree(
            f"This creates up to {count} serverless endpoints in {aws.region}, and deletes them "
            f"afterwards. They cost nothing by the hour, and at most ${price.usd:.5f} a second of "
            f"each call ({price.source})."
        )

    async def _measure_sizes(self) -> None:
        simulated = self._runner.simulated
        waiting = {
            size: stability_spec(self._base, self._options, size, simulated=simulated)
            for size in sorted(set(self._options.memory))
        }
        while waiting:
            batch = {size: waiting.pop(size) for size in list(waiting)[: self._spare]}
            ready, failed = await self._deploy(batch)
            for size, error in failed.items():
                if ready and isinstance(error, AwsError) and error.is_over_quota:
                    waiting[size] = batch[size]  # There will be room once the others are gone.
                else:
                    self._note_size(size, {"status": "not_deployed", "reason": str(error)})
            if ready and (delay := self._options.cold_start_delay):
                self._say(f"Leaving the endpoints idle for {delay:,g} s, to go cold")
                await rest(self._runner, delay)
            for size in sorted(ready):
                self._say(f"Measuring {size} MB")
                idle_s = time.monotonic() - ready[size]
                result, row = await self._run(batch[size], {"deploy.memory_mb": size})
                if result:
                    self._measured[size] = result, idle_s
                    self._runs[size] = self._store.experiment.runs[-1]
                    row |= findings.size_row(result, idle_s)
                self._note_size(size, row)
        if not self._measured:
            raise StartError(
                f"No size could be measured. {self._sizes[min(self._sizes)]['reason']}"
            )

    async def _deploy(
        self, specs: dict[int, Spec]
    ) -> tuple[dict[int, float], dict[int, StartError]]:
        """All at once, since an idle serverless endpoint is free. Gives when each was ready."""
        ready: dict[int, float] = {}
        failed: dict[int, StartError] = {}
        if self._runner.simulated:
            return dict.fromkeys(specs, time.monotonic()), failed
        manager = self._steps.manager
        manager.expect(list(specs.values()), agreed=True)

        async def deploy(size: int) -> None:
            try:
                await manager.acquire(self._runner.plan(specs[size]))
                ready[size] = time.monotonic()
            except StartError as error:
                failed[size] = error

        await unless_stopped(self._stopping, polling.each(specs, deploy))
        return ready, failed

    async def _run(self, spec: Spec, values: dict[str, Any]) -> tuple[Result | None, Row]:
        self._check_stopping()
        try:
            result = await self._store.run(self._runner.plan(spec), values)
        except StartError as error:
            return None, {"status": "not_deployed", "reason": str(error)}
        run = self._store.experiment.runs[-1]
        return result, {"dir": run.dir, **findings.run_row(result)}

    async def _read_cloudwatch(self) -> None:
        self._check_stopping()
        if self._runner.simulated or not self._options.cloudwatch:
            return
        for size, (saved, idle_s) in self._measured.items():
            if not saved.total.ok:
                continue
            result = await self._steps.enrich(saved, self._base, cloudwatch=True)
            self._check_stopping()
            self._warn([n for n in result.verdict.warnings if n.code in _WARNINGS_TO_PASS_ON])
            self._note_size(size, self._sizes[size] | findings.size_row(result, idle_s))
            await self._store.save(self._runs[size], result)

    async def _recommend(self) -> int | None:
        sizes = [self._sizes[size] for size in sorted(self._sizes)]
        if len({size["latency_source"] for size in sizes if size["status"] == "passed"}) > 1:
            message = (
                "Some sizes are priced by CloudWatch's latency and others by ours, which is longer "
                f"by the network's share. For like with like, use {argument('cloudwatch', False)}."
            )
            self._warn([Note("cost_sources_differ", message)])
        if not (chosen := findings.cheapest_passing(sizes)):
            return None
        size: int = chosen["memory_mb"]
        instance = findings.comparable_instance(size)
        price = await self._prices.per_hour(instance, self._base.report.price_per_hour)
        assert price
        for each in (price, await self._prices.per_second(size)):
            self._warn(self._prices.notes(each))
        self._set(
            recommended_memory_mb=size,
            faster_memory_mb=findings.faster_than(chosen, sizes),
            **findings.break_even(chosen, price),
        )
        return size

    async def _measure_concurrency(self, size: int) -> None:
        runner, options = self._runner, self._options
        for limit in sorted(set(options.max_concurrency)):
            if limit > self._spare:
                reason = f"The account has room for a concurrency of only {self._spare}."
                self._note_cell(limit, None, {"status": "over_quota", "reason": reason})
                continue
            specs = {
                clients: concurrency_spec(
                    self._base, options, size, (limit, clients), simulated=runner.simulated
                )
                for clients in options.clients(limit)
            }
            if not runner.simulated:
                self._steps.manager.expect(list(specs.values()), agreed=True)
            for clients, spec in specs.items():
                self._say(f"Measuring MaxConcurrency {limit} with {clients} clients")
                values = {"deploy.memory_mb": size, "deploy.max_concurrency": limit}
                result, row = await self._run(spec, values | {"stage.users": clients})
                self._note_cell(limit, clients if result else None, row)
                if not result:
                    break
        self._check_stopping()
        self._set(recommended_max_concurrency=findings.best_max_concurrency(self._cells))

    def _check_stopping(self) -> None:
        if self._stopping.is_set():
            raise Stopped

    def _note_size(self, size: int, row: Row) -> None:
        self._sizes[size] = {"memory_mb": size, "cost_per_million": None, **row}
        self._set(sizes=[self._sizes[each] for each in sorted(self._sizes)])

    def _note_cell(self, limit: int, clients: int | None, row: Row) -> None:
        self._cells.append({"max_concurrency": limit, "clients": clients, **row})
        self._set(concurrency=list(self._cells))

    def _warn(self, notes: list[Note]) -> None:
        known = self._store.experiment.warnings
        codes = {note.code for note in known}
        self._set(warnings=[*known, *(note for note in notes if note.code not in codes)])

    def _set(self, **found: Any) -> None:
        for name, value in found.items():
            setattr(self._store.experiment, name, value)


async def spare_concurrency(aws: Aws) -> tuple[int, list[Note]]:
    notes = []
    try:
        answer = await aws.call(
            "service-quotas",
            "get_service_quota",
            ServiceCode="sagemaker",
            QuotaCode=_TOTAL_CONCURRENCY,
        )
        quota = int(answer["Quota"]["Value"])
    except AwsError as error:
        quota = _LOWEST_KNOWN
        message = f"The account's serverless concurrency is taken to be {quota}. {error}"
        notes.append(Note("quota_unknown", message))
    taken: list[int] = []
    try:
        async with asyncio.timeout(polling.LOOK_UP_S):
            await _count_taken(aws, taken)
    except (AwsError, TimeoutError) as error:
        cause = str(error) or "AWS did not answer in time."
        message = f"The concurrency that other endpoints hold may not all be counted. {cause}"
        notes.append(Note("quota_use_unknown", message))
    return max(0, quota - sum(taken)), notes


async def _count_taken(aws: Aws, taken: list[int]) -> None:
    async def count(name: str) -> None:
        found = await aws.find("sagemaker", "describe_endpoint", EndpointName=name) or {}
        for variant in found.get("ProductionVariants", ()):
            taken.append(variant.get("CurrentServerlessConfig", {}).get("MaxConcurrency", 0))

    listing = aws.items("sagemaker", "list_endpoints", "Endpoints", MaxResults=100)
    await polling.each([each["EndpointName"] async for each in listing], count)
