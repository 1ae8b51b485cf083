"""The monitor of `report.scaling`: polls an endpoint's counts, and reads its scaling activities."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from asyncbench.core import limits
from asyncbench.core.aio import cancel_all
from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan
from asyncbench.monitors.base import Monitor, MonitorReport, start_of
from asyncbench.monitors.scaling import Scalable, ScalingLog, ScalingState
from asyncbench.outputs.prompts import Stopped, StopToken, unless_stopped
from asyncbench.outputs.time_limit import time_limit
from asyncbench.results.extras import Extras
from asyncbench.results.result import Result
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws

AUTOSCALING = "application-autoscaling"
_MOST_ACTIVITIES = 250  # of each resource, newest first; AWS has no filter by time


class ScalingPoller(Monitor):
    """Polls before the load, every few seconds during it, and after it."""

    def __init__(self, aws: Aws, plan: Plan, stop_token: StopToken) -> None:
        self._aws, self._stop_token = aws, stop_token
        self._log = ScalingLog()
        self._task: asyncio.Task[None] | None = None
        self._is_logged_in = self._has_started = False
        self._problems: dict[str, str] = {}  # the first of each kind
        components = list(plan.metadata.inference_components)
        if plan.send_as == "inference_component":
            components = list(dict.fromkeys([*components, *plan.metadata.models]))
        most = limits.POLLED_RESOURCES
        self._endpoints, self._components = plan.endpoints[:most], components[:most]
        if max(len(plan.endpoints), len(components)) > most:
            self._problems["many"] = f"Only the first {most} endpoints or components were polled."

    async def prepare(self) -> None:
        try:
            await unless_stopped(self._stop_token.requested, self._aws.log_in())
        except Stopped:
            return
        except StartError as error:
            self._problems["log_in"] = str(error)
            return
        self._is_logged_in = True
        # This also makes botocore's client, which would hold the loop for a while under load.
        await self._poll(time_limit(polling.SCALING_S, self._stop_token))

    def start(self) -> None:
        self._has_started = True
        if self._is_logged_in:
            self._task = asyncio.create_task(self._keep_polling())

    async def finish(self, result: Result) -> MonitorReport:
        if not self._has_started:
            return Extras(), []
        await self.close()
        started_at = start_of(result)
        if self._is_logged_in:
            await self._poll(time_limit(polling.SCALING_S, self._stop_token))
            await self._read_activities(started_at)
        if self._log.is_full:
            self._problems["full"] = f"Only the first {limits.SCALING_EVENTS:,} were kept."
        message = " ".join(["Scaling events may be missing.", *self._problems.values()])
        notes = [Note("scaling_failed", message)] if self._problems else []
        extras = Extras(scaling=self._log.extras(started_at)) if self._log.states else Extras()
        return extras, notes

    async def close(self) -> None:
        await cancel_all([self._task])

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(polling.SCALING_POLL_S)
            await self._poll(asyncio.timeout(polling.SCALING_S))

    async def _poll(self, limit: AbstractAsyncContextManager[object]) -> None:
        async with self._noting("slow_poll", "A poll"), limit:
            for name in self._endpoints:
                async with self._noting("endpoint", "DescribeEndpoint"):
                    await self._poll_endpoint(name)
            for name in self._components:
                async with self._noting("component", "DescribeInferenceComponent"):
                    await self._poll_component(name)

    async def _poll_endpoint(self, name: str) -> None:
        found = await self._aws.call("sagemaker", "describe_endpoint", EndpointName=name)
        for variant in found.get("ProductionVariants", ()):
            what = Scalable(f"endpoint/{name}/variant/{variant.get('VariantName')}", "instances")
            counts = variant.get("CurrentInstanceCount"), variant.get("DesiredInstanceCount")
            self._log.saw(time.time(), what, ScalingState(*counts, found.get("EndpointStatus", "")))

    async def _poll_component(self, name: str) -> None:
        found = await self._aws.call(
            "sagemaker", "describe_inference_component", InferenceComponentName=name
        )
        runtime = found.get("RuntimeConfig", {})
        counts = runtime.get("CurrentCopyCount"), runtime.get("DesiredCopyCount")
        state = ScalingState(*counts, found.get("InferenceComponentStatus", ""))
        self._log.saw(time.time(), Scalable(f"inference-component/{name}", "copies"), state)

    async def _read_activities(self, since: float) -> None:
        limit = time_limit(polling.ACTIVITIES_S, self._stop_token)
        async with self._noting("activities", "DescribeScalingActivities"), limit:
            for what in self._log.states:
                async for activity in self._activities_of(what):
                    began, ended = activity.get("StartTime"), activity.get("EndTime")
                    is_under_way = activity.get("StatusCode") in ("Pending", "InProgress")
                    if began and (is_under_way or (ended or began).timestamp() >= since):
                        has_scaled = not activity.get("NotScaledReasons")
                        text = _in_words(activity)
                        self._log.activity(began.timestamp(), what, text, has_scaled=has_scaled)

    async def _activities_of(self, what: Scalable) -> AsyncIterator[Mapping[str, Any]]:
        listed = 0
        async for activity in self._aws.items(
            AUTOSCALING,
            "describe_scaling_activities",
            "ScalingActivities",
            ServiceNamespace="sagemaker",
            ResourceId=what.resource,
            IncludeNotScaledActivities=True,
        ):
            yield activity
            if (listed := listed + 1) == _MOST_ACTIVITIES:
                return

    @asynccontextmanager
    async def _noting(self, kind: str, subject: str) -> AsyncIterator[None]:
        """Turns a failure of the block into a part of the warning."""
        try:
            yield
        except StartError as error:
            self._problems.setdefault(kind, str(error))
        except TimeoutError:
            self._problems.setdefault(kind, f"{subject} got no answer in time.")


def _in_words(activity: Mapping[str, Any]) -> str:
    """AWS's own prose, which alone has the counts and the alarm's name."""
    reasons = [each.get("Code", "") for each in activity.get("NotScaledReasons", ())]
    outcome = ", ".join(reasons) or activity.get("StatusCode")
    cause = activity.get("Cause") and f"Cause: {activity['Cause']}"
    parts = (activity.get("Description"), outcome, cause, activity.get("StatusMessage"))
    return " ".join(f"{part.strip().rstrip('.')}." for part in parts if part)
