"""Reads an endpoint's metrics from CloudWatch, for a whole run and for each of its stages."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from asyncbench.core.errors import Note
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.extras import CloudWatchExtras, Extras
from asyncbench.results.result import Result, extended
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.errors import AwsError

REPORT_COMMAND = "asyncbench report DIR --cloudwatch"
# The codes of the warnings that reading CloudWatch can add to a result.
MISSING_DATA_CODES = ("cloudwatch_failed", "cloudwatch_empty", "cloudwatch_incomplete")
WARNING_CODES = (
    *MISSING_DATA_CODES,
    "cloudwatch_skipped",
    "cloudwatch_no_endpoint",
    "cloudwatch_percentiles",
    "cloudwatch_short_stage",
)

_PERIOD_S = 60
_CALLS = "AWS/SageMaker"
_HOSTS = "/aws/sagemaker/Endpoints"
_MOST_QUERIES = 500
_TO_MS = 1 / 1000  # CloudWatch's times are in microseconds.

_Datapoints = defaultdict[tuple[str, str, int], list[float]]  # by metric, statistic and Unix time


class _ServerMetric(NamedTuple):
    name: str
    statistic: str = "Average"
    scale: float = 1
    namespace: str = _CALLS

    @property
    def statistics_to_fetch(self) -> tuple[str, ...]:
        # Averages of single minutes cannot be merged, but sums and counts can.
        return ("Sum", "SampleCount") if self.statistic == "Average" else (self.statistic,)

    def over(self, span: range, points: _Datapoints) -> float | None:
        """The metric's value over these minutes, or None if it has no data there."""

        def values(statistic: str) -> list[float]:
            return [value for minute in span for value in points[self.name, statistic, minute]]

        if self.statistic == "Average":
            samples = sum(values("SampleCount"))
            sums = values("Sum")
            return round(sum(sums) / samples * self.scale, 3) if sums and samples else None
        if not (found := values(self.statistic)):
            return None
        return round(max(found), 3) if self.statistic == "Maximum" else round(sum(found))


_METRICS = {
    "invocations": _ServerMetric("Invocations", "Sum"),
    "errors_4xx": _ServerMetric("Invocation4XXErrors", "Sum"),
    "errors_5xx": _ServerMetric("Invocation5XXErrors", "Sum"),
    "model_latency_ms": _ServerMetric("ModelLatency", scale=_TO_MS),
    "overhead_latency_ms": _ServerMetric("OverheadLatency", scale=_TO_MS),
    "cache_hit_percent": _ServerMetric("ModelCacheHit", scale=100),
    "load_wait_ms": _ServerMetric("ModelLoadingWaitTime", scale=_TO_MS),
    "cold_starts": _ServerMetric("ModelSetupTime", "SampleCount"),
    "setup_ms": _ServerMetric("ModelSetupTime", scale=_TO_MS),
    "loaded_models": _ServerMetric("LoadedModelCount", namespace=_HOSTS),
    "cpu_percent": _ServerMetric("CPUUtilization", namespace=_HOSTS),
    "gpu_percent": _ServerMetric("GPUUtilization", namespace=_HOSTS),
    "gpu_memory_percent": _ServerMetric("GPUMemoryUtilization", namespace=_HOSTS),
    "memory_percent": _ServerMetric("MemoryUtilization", namespace=_HOSTS),
    "memory_max_percent": _ServerMetric("MemoryUtilization", "Maximum", namespace=_HOSTS),
}


class MetricSource(NamedTuple):
    """The endpoint, variants and inference components whose metrics are read."""

    endpoint: str
    variants: Sequence[str]
    components: Sequence[str]

    def dimensions(self, namespace: str) -> list[dict[str, str]]:
        # A component's calls are published under its own name, and not the endpoint's.
        if self.components and namespace == _CALLS:
            return [{"InferenceComponentName": name} for name in self.components]
        return [{"EndpointName": self.endpoint, "VariantName": name} for name in self.variants]


class CloudWatchReader:
    def __init__(self, aws: Aws, source: MetricSource, result: Result) -> None:
        self._aws, self._source, self._result = aws, source, result
        self._began = datetime.fromisoformat(result.started_at).timestamp()
        self._stages = [
            (self._began + stage.start_s, self._began + stage.start_s + stage.duration_s)
            for stage in result.stages
        ]
        self._ended = self._stages[-1][1] + result.drain_s
        self._whole = _minutes_touched(self._began, self._ended)
        self._p99: dict[range, float | None] = {}
        self._p99_error: AwsError | None = None

    async def read(self, prompts: Prompts) -> Result:
        """The result with CloudWatch's figures, and any warnings about them. Raises AwsError."""
        complete = await self._wait_for_data(prompts)
        points = await self._fetch(_METRICS.values(), self._whole)
        if all(metric.over(self._whole, points) is None for metric in _METRICS.values()):
            message = (
                f"CloudWatch has no figures for {self._source.endpoint} at the time of the run. "
                f"They can be late, and last 15 days. Try again with: {REPORT_COMMAND}"
            )
            return extended(self._result, warnings=[Note("cloudwatch_empty", message)])
        stages = []
        for stage, (start, end) in zip(self._result.stages, self._stages, strict=True):
            own = _minutes_within(start, end)
            figures = await self._figures(points, own or _minutes_touched(start, end))
            stages.append({"name": stage.name, "shared": not own, **figures})
        found = CloudWatchExtras(
            endpoint=self._source.endpoint,
            variants=list(self._source.variants),
            period_s=_PERIOD_S,
            complete=complete,
            total=await self._figures(points, _minutes_touched(self._stages[0][0], self._ended)),
            stages=stages,
        )
        return extended(self._result, Extras(cloudwatch=found), self._warnings(found))

    def _warnings(self, found: CloudWatchExtras) -> Iterable[Note]:
        if not found["complete"]:
            message = "CloudWatch has not counted every request yet. For the rest, run:"
            yield Note("cloudwatch_incomplete", f"{message} {REPORT_COMMAND}")
        if self._p99_error:
            yield Note("cloudwatch_percentiles", f"The model's p99 is missing. {self._p99_error}")
        if short := [stage["name"] for stage in found["stages"] if stage["shared"]]:
            which = short[0] if len(short) == 1 else f"each of {len(short):,} stages"
            message = (
                f"CloudWatch reports by the clock minute, and {which} is too short to hold a whole "
                "one, so its figures include what came before and after. Stages of two minutes or "
                "more get figures of their own."
            )
            yield Note("cloudwatch_short_stage", message)

    async def _wait_for_data(self, prompts: Prompts) -> bool:
        """Waits until CloudWatch has counted the ok requests. False if it does not in time."""
        sent = sum(part.ok for part in (self._result.total, self._result.warmup) if part)
        # Other callers can make up the count, so our last busy minute must have arrived too.
        busy = [row.t_s for row in self._result.timeline if row.throughput]
        last = _minutes_touched(self._began + max(busy, default=0), self._ended)
        limit_s = min(self._ended - time.time(), 0) + polling.LATE_METRICS_S
        invocations = _METRICS["invocations"]
        announced = False
        async for _ in polling.polls(limit_s):
            points = await self._fetch([invocations], self._whole)
            counted = invocations.over(self._whole, points) or 0
            if counted >= sent and (not busy or invocations.over(last, points)):
                return True
            if not announced and limit_s > 0:
                announced = True
                prompts.say(f"Waiting up to {limit_s:,.0f} s for CloudWatch to count the requests")
        return False

    async def _figures(self, points: _Datapoints, span: range) -> dict[str, Any]:
        figures = {key: metric.over(span, points) for key, metric in _METRICS.items()}
        model, overhead = figures["model_latency_ms"], figures["overhead_latency_ms"]
        client = self._client_mean_ms(span)
        rest = None
        if client is not None and model is not None and overhead is not None:
            rest = round(client - model - overhead, 3)
        p99 = None if model is None else await self._model_p99_ms(span)
        split = {"client_ms": client, "rest_ms": rest, "model_latency_p99_ms": p99}
        return {"minutes": len(span), **figures, **split}

    def _client_mean_ms(self, span: range) -> float | None:
        """Our mean time from sent to end, over the same minutes as CloudWatch's."""
        first, last = self._stages[0][0], self._ended - 0.001
        total_ms = sent = 0.0
        for interval in self._result.intervals:
            middle = self._began + interval.t_s + interval.duration_s / 2
            if span.start <= min(max(middle, first), last) < span.stop:
                for times in interval.by_request.values():
                    total_ms += times.total_ms
                    sent += sum(count for _, count in times.rounded_ms)
        return round(total_ms / sent, 3) if sent else None

    async def _model_p99_ms(self, span: range) -> float | None:
        """The model's p99. Percentiles cannot be merged, so it takes one series and one period."""
        is_one_series = len(self._source.dimensions(_CALLS)) == 1
        if is_one_series and span not in self._p99 and not self._p99_error:
            try:
                points = await self._fetch([_ServerMetric("ModelLatency", "p99")], span, len(span))
            except AwsError as error:
                self._p99_error = error
                return None
            found = [value for values in points.values() for value in values]
            self._p99[span] = round(found[0] * _TO_MS, 3) if len(found) == 1 else None
        return self._p99.get(span)

    async def _fetch(
        self, metrics: Iterable[_ServerMetric], span: range, period_minutes: int = 1
    ) -> _Datapoints:
        wanted = {(m.namespace, m.name, stat) for m in metrics for stat in m.statistics_to_fetch}
        queries = [
            _metric_stat(namespace, name, statistic, dimensions, period_minutes * _PERIOD_S)
            for namespace, name, statistic in sorted(wanted)
            for dimensions in self._source.dimensions(namespace)
        ]
        points: _Datapoints = defaultdict(list)
        for first in range(0, len(queries), _MOST_QUERIES):
            batch = {f"q{n}": each for n, each in enumerate(queries[first : first + _MOST_QUERIES])}
            answers = self._aws.items(
                "cloudwatch",
                "get_metric_data",
                "MetricDataResults",
                MetricDataQueries=[{"Id": key, "MetricStat": each} for key, each in batch.items()],
                StartTime=datetime.fromtimestamp(span.start, UTC),
                EndTime=datetime.fromtimestamp(span.stop, UTC),
            )
            async for answer in answers:
                query = batch[answer["Id"]]
                name = query["Metric"]["MetricName"]
                if (status := answer.get("StatusCode")) in ("Forbidden", "InternalError"):
                    raise AwsError("cloudwatch", "GetMetricData", status, f"{name} was withheld")
                for moment, value in zip(answer["Timestamps"], answer["Values"], strict=True):
                    points[name, query["Stat"], int(moment.timestamp())].append(value)
        return points


def _metric_stat(
    namespace: str, name: str, statistic: str, dimensions: dict[str, str], period_s: int
) -> dict[str, Any]:
    listed = [{"Name": key, "Value": value} for key, value in dimensions.items()]
    metric = {"Namespace": namespace, "MetricName": name, "Dimensions": listed}
    return {"Metric": metric, "Period": period_s, "Stat": statistic}


def _minutes_touched(start: float, end: float) -> range:
    first = math.floor(start / _PERIOD_S)
    last = max(math.ceil(end / _PERIOD_S), first + 1)
    return range(first * _PERIOD_S, last * _PERIOD_S, _PERIOD_S)


def _minutes_within(start: float, end: float) -> range:
    first, last = math.ceil(start / _PERIOD_S), math.floor(end / _PERIOD_S)
    return range(first * _PERIOD_S, last * _PERIOD_S, _PERIOD_S)
