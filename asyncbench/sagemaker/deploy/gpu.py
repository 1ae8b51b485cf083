"""Invokes the models of a multi-model endpoint, and reads its metrics model for GPU usage."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable
from statistics import fmean
from typing import Any

from asyncbench.core.aio import cancel_and_wait
from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan
from asyncbench.core.units import SECOND
from asyncbench.outputs.base import Interval, Output, progress_of
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.errors import RUNTIME

UsageReading = dict[str, float]

# The metrics model ignores its input, but Triton requires one.
_METRICS_CALL = {
    "ContentType": "application/octet-stream",
    "Body": b'{"inputs": [{"name": "INPUT__0", "shape": [1], "datatype": "BYTES", "data": ["?"]}]}',
}
_PARAMETERS = {
    "content-type": "ContentType",
    "accept": "Accept",
    "x-amzn-sagemaker-custom-attributes": "CustomAttributes",
    "x-amzn-sagemaker-target-container-hostname": "TargetContainerHostname",
}
# How long before a stage ends it is read. Intervals come once a second, and a little late.
_LEAD_S = 2
_LONGEST_READ_S = 30


async def invoke_model(aws: Aws, endpoint: str, model: str, call: dict[str, Any]) -> bytes:
    """Invokes one model. Its loading is waited out, as a throttle is."""
    named = {"EndpointName": endpoint, "TargetModel": model}
    return bytes((await aws.call(RUNTIME, "invoke_endpoint", **named, **call))["Body"])


def sample_call(plan: Plan) -> dict[str, Any]:
    """The run's first request, as arguments of InvokeEndpoint."""
    kind, body, _ = plan.resolve(0)
    headers = {name.lower(): value for name, value in (*kind.headers, *body.headers)}
    known = {key: headers[name] for name, key in _PARAMETERS.items() if name in headers}
    return {"Body": body.data, **known}


async def read_usage(aws: Aws, endpoint: str, metrics_model: str) -> UsageReading:
    return parse_reading(await invoke_model(aws, endpoint, metrics_model, _METRICS_CALL))


def parse_reading(body: bytes) -> UsageReading:
    """Parses the metrics model's reply. It repeats the host's figures once for each GPU."""
    try:
        outputs = {each["name"]: each["data"] for each in json.loads(body)["outputs"]}
        used, total = sum(outputs["gpu_used_memory"]), sum(outputs["gpu_total_memory"])
        return {
            "gpus": len(outputs["gpu_total_memory"]),
            "gpu_memory_used_mib": used,
            "gpu_memory_total_mib": total,
            "gpu_memory_percent": round(100 * used / total, 2),
            "gpu_percent": round(fmean(outputs["gpu_utilization"]), 2),
            "cpu_percent": round(outputs["cpu_utilization"][0], 2),
            "memory_percent": round(100 * outputs["memory_utilization"][0], 2),
        }
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        raise StartError(
            f"The metrics model's reply is not a reading ({type(error).__name__}: {error}). It "
            "must give the KServe v2 outputs gpu_used_memory, gpu_total_memory, gpu_utilization, "
            "cpu_utilization and memory_utilization."
        ) from error


def is_full(reading: UsageReading, loaded: int, share: float) -> bool:
    """Whether one more copy of the average size so far would reach `share` of GPU memory."""
    used = reading["gpu_memory_used_mib"]
    return (used + used / loaded) / reading["gpu_memory_total_mib"] >= share


class StageReadings(Output):
    """Reads the metrics model as each stage ends. Its `interval` is called on the loop."""

    def __init__(self, read: Callable[[], Awaitable[UsageReading]]) -> None:
        self._read = read
        self._tasks: dict[int, asyncio.Task[UsageReading | str]] = {}

    def interval(self, interval: Interval) -> None:
        progress = progress_of(interval)
        phases, starts = progress.metadata.phases, progress.phase_starts_s
        if not starts:
            return
        ended = len(starts) - 1
        duration_ns = phases[ended].duration_ns
        now_s = progress.row.t_s + progress.detail.duration_s
        ends_s = math.inf if duration_ns is None else starts[-1] + duration_ns / SECOND
        if progress.draining or now_s + _LEAD_S > ends_s:
            ended += 1
        self._read_up_to(ended - sum(phase.warmup for phase in phases))

    async def finish(self, stages: list[str]) -> tuple[list[dict[str, Any]], list[Note]]:
        self._read_up_to(len(stages))
        answers = [(name, await self._tasks[index]) for index, name in enumerate(stages)]
        rows = [{"name": name, **answer} for name, answer in answers if isinstance(answer, dict)]
        failed = [(name, answer) for name, answer in answers if isinstance(answer, str)]
        if not failed:
            return rows, []
        names = ", ".join(name for name, _ in failed[:5]) + (" and others" if failed[5:] else "")
        message = f"The metrics model gave no reading after {names}. {failed[0][1]}"
        return rows, [Note("reading_failed", message)]

    async def close(self) -> None:
        await cancel_and_wait(set(self._tasks.values()))

    def _read_up_to(self, stages: int) -> None:
        if stages > len(self._tasks):
            task = asyncio.create_task(self._read_or_explain())
            self._tasks |= dict.fromkeys(range(len(self._tasks), stages), task)

    async def _read_or_explain(self) -> UsageReading | str:
        try:
            async with asyncio.timeout(_LONGEST_READ_S):
                return await self._read()
        except StartError as error:
            return str(error)
        except TimeoutError:
            return f"It did not answer within {_LONGEST_READ_S} s."
