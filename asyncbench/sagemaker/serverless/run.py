"""Serverless sizing: each memory size alone, then concurrency at the size that wins."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from asyncbench.core.errors import Note, StartError, argument
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.warnings import warnings_of
from asyncbench.outputs.prompts import Stopped, unless_stopped
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.result import Result
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.cloudwatch import MISSING_DATA_CODES
from asyncbench.sagemaker.deploy.deployment import deploy_section
from asyncbench.sagemaker.deploy.endpoints import EndpointFailed, existing_model
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.prices import Prices
from asyncbench.sagemaker.quotas import spare_concurrency
from asyncbench.sagemaker.runner import SageMakerSteps
from asyncbench.sagemaker.serverless import findings, plan
from asyncbench.sagemaker.serverless.findings import SizingRow
from asyncbench.sagemaker.serverless.plan import SizingOptions
from asyncbench.spec.model import Spec


class ServerlessSizer:
    """Runs one sizing. `steps` are those that the store's runner puts around each of its runs."""

    def __init__(
        self, store: ExperimentStore, steps: SageMakerSteps, base: Spec, options: SizingOptions
    ) -> None:
        self._store, self._steps, self._base, self._options = store, steps, base, options
        self._runner = store.runner
        self._say = store.runner.prompts.say
        self._stopping = store.runner.stop_token.requested
        self._prices = Prices(None)
        self._spare = max(len(options.memory), *options.max_concurrency)  # until AWS is asked
        self._sizes: dict[int, SizingRow] = {}
        self._cells: list[SizingRow] = []
        self._measured: dict[int, tuple[ExperimentRun, Result]] = {}

    async def run(self) -> Experiment:
        runner, base = self._runner, self._base
        await asyncio.to_thread(runner.plan, base)
        assert base.deploy
        asked = {"model": base.deploy.model, **asdict(self._options)}
        async with self._store.open("serverless", base.name, asked) as experiment:
            self._set(
                sizes=[],
                recommended_memory_mb=None,
                faster_memory_mb=[],
                break_even_per_month=None,
                comparable_instance=None,
                concurrency=[],
                recommended_max_concurrency=None,
            )
            with suppress(Stopped):
                if not runner.simulated:
                    await unless_stopped(self._stopping, self._check_quota_and_ask())
                await self._measure_sizes()
                await self._read_cloudwatch()
                size = await self._recommend_size()
                if size and self._options.concurrency:
                    await self._measure_concurrency(size)
                self._set(complete=True)
            self._warn(warnings_of(experiment.runs))
        return experiment

    async def _check_quota_and_ask(self) -> None:
        options = self._options
        aws, self._prices = self._steps.manager.account(self._base)
        limits = set(options.max_concurrency if options.concurrency else ())
        deployments = 1 + len(limits)  # The sizes are deployed together, and each limit alone.
        await self._steps.manager.log_in(self._base, options.cold_start_delay, deployments)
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
        count = len(set(options.memory)) + len(limits)
        self._runner.prompts.agree(
            f"This creates up to {count} serverless endpoints in {aws.region}, and deletes them "
            f"afterwards. They cost nothing by the hour, and at most ${price.usd:.5f} a second of "
            f"each call ({price.source})."
        )

    async def _measure_sizes(self) -> None:
        overrides = plan.stability_overrides(self._base, self._options)
        sizes = sorted(set(self._options.memory))
        waiting = {size: self._plan(size, 1, overrides) for size in sizes}
        while waiting:
            batch = {size: waiting.pop(size) for size in list(waiting)[: self._spare]}
            ready, failed = await self._deploy(batch)
            for size, error in failed.items():
                if ready and isinstance(error, AwsError) and error.is_over_quota:
                    waiting[size] = batch[size]  # There will be room once the others are gone.
                else:
                    self._set_size(size, {"status": "not_deployed", "reason": str(error)})
            if ready and (delay := self._options.cold_start_delay):
                self._say(f"Leaving the endpoints idle for {delay:,g} s, to go cold")
                await self._store.rest(delay)
            for size in sorted(ready):
                self._say(f"Measuring {size} MB")
                idle_s = round(time.monotonic() - ready[size], 1)
                result, row = await self._measure(batch[size], {"deploy.memory_mb": size})
                if result:
                    self._measured[size] = self._store.experiment.runs[-1], result
                    row |= findings.first_call_columns(result) | {"idle_s": idle_s}
                    row |= findings.cost_columns(result)
                self._set_size(size, row)
        if not self._measured:
            raise StartError(f"No size could be measured. {self._sizes[sizes[0]]['reason']}")

    def _plan(self, memory_mb: int, limit: int, overrides: dict[str, Any]) -> PlannedSpec:
        spec = plan.endpoint_spec(self._base, memory_mb, limit, simulated=self._runner.simulated)
        return self._runner.plan(spec.with_overrides(overrides))

    async def _deploy(
        self, batch: dict[int, PlannedSpec]
    ) -> tuple[dict[int, float], dict[int, StartError]]:
        """Deploys the sizes at once, since idling is free. Returns ready times and failures."""
        ready: dict[int, float] = {}
        failed: dict[int, StartError] = {}
        if self._runner.simulated:
            return dict.fromkeys(batch, time.monotonic()), failed
        self._steps.manager.expect(list(batch.values()), agreed=True)

        async def deploy(size: int) -> None:
            try:
                await self._steps.manager.acquire(batch[size])
                ready[size] = time.monotonic()
            except StartError as error:
                if not _is_of_one_size(error):
                    raise
                failed[size] = error

        await unless_stopped(self._stopping, polling.for_each(batch, deploy))
        return ready, failed

    async def _measure(
        self, planned: PlannedSpec, values: dict[str, Any]
    ) -> tuple[Result | None, SizingRow]:
        self._check_stopping()
        try:
            result = await self._store.run(planned, values)
        except StartError as error:
            if not _is_of_one_size(error):
                raise
            return None, {"status": "not_deployed", "reason": str(error)}
        return result, {"dir": self._store.experiment.runs[-1].dir, **findings.run_row(result)}

    async def _read_cloudwatch(self) -> None:
        self._check_stopping()
        if self._runner.simulated or not self._options.cloudwatch:
            return
        for size, (run, saved) in self._measured.items():
            if not saved.total.ok:
                continue
            result = await self._steps.enrich(saved, self._base, cloudwatch=True)
            self._check_stopping()
            self._warn([n for n in result.verdict.warnings if n.code in MISSING_DATA_CODES])
            self._set_size(size, self._sizes[size] | findings.cost_columns(result))
            await self._store.save((run, result))

    async def _recommend_size(self) -> int | None:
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
            self._warn(self._prices.warnings(each))
        self._set(
            recommended_memory_mb=size,
            faster_memory_mb=findings.faster_than(chosen, sizes),
            **findings.break_even(chosen, price),
        )
        return size

    async def _measure_concurrency(self, size: int) -> None:
        options = self._options
        for limit in sorted(set(options.max_concurrency)):
            if limit > self._spare:
                reason = f"The account has room for a concurrency of only {self._spare}."
                self._add_cell(limit, None, {"status": "over_quota", "reason": reason})
                continue
            runs = {
                count: self._plan(size, limit, plan.concurrency_overrides(options, limit, count))
                for count in options.clients(limit)
            }
            if not self._runner.simulated:
                self._steps.manager.expect(list(runs.values()), agreed=True)
            for clients, planned in runs.items():
                self._say(f"Measuring MaxConcurrency {limit} with {clients} clients")
                values = {"deploy.memory_mb": size, "deploy.max_concurrency": limit}
                result, row = await self._measure(planned, values | {"stage.users": clients})
                self._add_cell(limit, clients if result else None, row)
                if not result:
                    break
        self._check_stopping()
        self._set(recommended_max_concurrency=findings.best_max_concurrency(self._cells))

    def _check_stopping(self) -> None:
        if self._stopping.is_set():
            raise Stopped

    def _set_size(self, size: int, row: SizingRow) -> None:
        self._sizes[size] = {"memory_mb": size, "cost_per_million": None, **row}
        self._set(sizes=[self._sizes[each] for each in sorted(self._sizes)])

    def _add_cell(self, limit: int, clients: int | None, row: SizingRow) -> None:
        self._cells.append({"max_concurrency": limit, "clients": clients, **row})
        self._set(concurrency=list(self._cells))

    def _warn(self, notes: list[Note]) -> None:
        known = self._store.experiment.warnings
        codes = {note.code for note in known}
        self._set(warnings=[*known, *(note for note in notes if note.code not in codes)])

    def _set(self, **found: Any) -> None:
        for name, value in found.items():
            setattr(self._store.experiment, name, value)


def _is_of_one_size(error: StartError) -> bool:
    """Whether another size could still be deployed. Any other error ends the sizing."""
    if isinstance(error, AwsError):
        return error.is_over_quota or error.is_invalid
    return isinstance(error, EndpointFailed)
