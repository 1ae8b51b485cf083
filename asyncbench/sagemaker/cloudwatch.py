"""Reads an endpoint's metrics from CloudWatch, and puts them beside each stage of a result."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from asyncbench.core.errors import Note
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.extras import CloudWatchExtras
from asyncbench.results.result import Result
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError

PERIOD_S = 60

_CALLS = "AWS/SageMaker"
_HOSTS = "/aws/sagemaker/Endpoints"
_MOST_QUERIES = 500
_TO_MS = 1 / 1000  # CloudWatch's times are in microseconds.


_LATER = "asyncbench report DIR --cloudwatch"


class Figure(NamedTuple):
    """`how` is "Average" (of all samples), "Sum", "SampleCount" or "Maximum"."""

    metric: str
    how: str = "Average"
    scale: float = 1
    namespace: str = _CALLS


FIGURES = {
    "invocations": Figure("Invocations", "Sum"),
    "errors_4xx": Figure("Invocation4XXErrors", "Sum"),
    "errors_5xx": Figure("Invocation5XXErrors", "Sum"),
    "model_latency_ms": Figure("ModelLatency", scale=_TO_MS),
    "overhead_latency_ms": Figure("OverheadLatency", scale=_TO_MS),
    "cache_hit_percent": Figure("ModelCacheHit", scale=100),
    "load_wait_ms": Figure("ModelLoadingWaitTime", scale=_TO_MS),
    "cold_starts": Figure("ModelSetupTime", "SampleCount"),
    "setup_ms": Figure("ModelSetupTime", scale=_TO_MS),
    "loaded_models": Figure("LoadedModelCount", namespace=_HOSTS),
    "cpu_percent": Figure("CPUUtilization", namespace=_HOSTS),
    "gpu_percent": Figure("GPUUtilization", namespace=_HOSTS),
    "gpu_memory_percent": Figure("GPUMemoryUtilization", namespace=_HOSTS),
    "memory_percent": Figure("MemoryUtilization", namespace=_HOSTS),
    "memory_max_percent": Figure("MemoryUtilization", "Maximum", namespace=_HOSTS),
}


class Query(NamedTuple):
    namespace: str
    metric: str
    statistic: str
    dimensions: tuple[tuple[str, str], ...]


Series = dict[Query, dict[int, float]]  # each by the Unix time at which its period starts


@dataclass(frozen=True)
class Source:
    """Whose metrics. A component's calls are filed under its own name, and not the endpoint's."""

    endpoint: str
    variants: tuple[str, ...]
    components: tuple[str, ...] = ()

    def queries(self, figure: Figure, statistic: str) -> list[Query]:
        places: list[tuple[tuple[str, str], ...]] = [
            (("EndpointName", self.endpoint), ("VariantName", name)) for name in self.variants
        ]
        if self.components and figure.namespace == _CALLS:
            places = [(("InferenceComponentName", name),) for name in self.components]
        return [Query(figure.namespace, figure.metric, statistic, place) for place in places]


class Minutes:
    """Every figure of a source over a span, from which that of any of its minutes can be had."""

    def __init__(self, source: Source, series: Series) -> None:
        self._source, self._series = source, series

    @classmethod
    async def read(
        cls, aws: Aws, source: Source, span: range, names: Iterable[str] = FIGURES
    ) -> "Minutes":
        queries = {
            query: None
            for figure in (FIGURES[name] for name in names)
            for statistic in (("Sum", "SampleCount") if figure.how == "Average" else (figure.how,))
            for query in source.queries(figure, statistic)
        }
        return cls(source, await _fetch(aws, list(queries), span, PERIOD_S))

    def figure(self, name: str, span: range) -> float | None:
        figure = FIGURES[name]
        values = self._values(figure, "Sum" if figure.how == "Average" else figure.how, span)
        if not values:
            return None
        if figure.how == "Average":
            samples = sum(self._values(figure, "SampleCount", span))
            return round(sum(values) / samples * figure.scale, 3) if samples else None
        return round(max(values), 3) if figure.how == "Maximum" else round(sum(values))

    def _values(self, figure: Figure, statistic: str, span: range) -> list[float]:
        found = (self._series[query] for query in self._source.queries(figure, statistic))
        return [points[minute] for points in found for minute in span if minute in points]


async def model_latency_p99_ms(aws: Aws, source: Source, span: range) -> float | None:
    """Percentiles cannot be merged, so CloudWatch is asked for one over the whole span."""
    queries = source.queries(FIGURES["model_latency_ms"], "p99")
    if len(queries) > 1:
        return None
    points = (await _fetch(aws, queries, span, len(span) * PERIOD_S))[queries[0]]
    return round(next(iter(points.values())) * _TO_MS, 3) if len(points) == 1 else None


async def _fetch(aws: Aws, queries: Sequence[Query], span: range, period_s: int) -> Series:
    series: Series = {query: {} for query in queries}
    for first in range(0, len(queries), _MOST_QUERIES):
        batch = {f"q{n}": query for n, query in enumerate(queries[first : first + _MOST_QUERIES])}
        answers = aws.items(
            "cloudwatch",
            "get_metric_data",
            "MetricDataResults",
            MetricDataQueries=[_request(key, query, period_s) for key, query in batch.items()],
            StartTime=datetime.fromtimestamp(span.start, UTC),
            EndTime=datetime.fromtimestamp(span.stop, UTC),
        )
        async for answer in answers:
            query = batch[answer["Id"]]
            if (status := answer.get("StatusCode")) in ("Forbidden", "InternalError"):
                raise AwsError("cloudwatch:GetMetricData", status, f"{query.metric} was withheld")
            times = (int(moment.timestamp()) for moment in answer["Timestamps"])
            series[query].update(zip(times, answer["Values"], strict=True))
    return series


def _request(key: str, query: Query, period_s: int) -> dict[str, Any]:
    dimensions = [{"Name": name, "Value": value} for name, value in query.dimensions]
    metric = {"Namespace": query.namespace, "MetricName": query.metric, "Dimensions": dimensions}
    return {
        "Id": key,
        "MetricStat": {"Metric": metric, "Period": period_s, "Stat": query.statistic},
    }


def minutes_touched(start: float, end: float) -> range:
    first = math.floor(start / PERIOD_S)
    return range(first * PERIOD_S, max(math.ceil(end / PERIOD_S), first + 1) * PERIOD_S, PERIOD_S)


def minutes_within(start: float, end: float) -> range:
    first, last = math.ceil(start / PERIOD_S), math.floor(end / PERIOD_S)
    return range(first * PERIOD_S, last * PERIOD_S, PERIOD_S)


async def server_figures(
    aws: Aws, source: Source, result: Result, prompts: Prompts
) -> tuple[CloudWatchExtras | None, list[Note]]:
    """What goes in extras["cloudwatch"], and the warnings that go with it. Raises AwsError."""
    return await _Comparison(aws, source, result, prompts).make()


class _Comparison:
    def __init__(self, aws: Aws, source: Source, result: Result, prompts: Prompts) -> None:
        self._aws, self._source, self._result, self._say = aws, source, result, prompts.say
        self._began = datetime.fromisoformat(result.started_at).timestamp()
        self._stages = [
            (self._began + stage.start_s, self._began + stage.start_s + stage.duration_s)
            for stage in result.stages
        ]
        self._ended = self._stages[-1][1] + result.drain_s
        self._whole = minutes_touched(self._began, self._ended)
        self._p99: dict[range, float | None] = {}
        self._notes: list[Note] = []

    async def make(self) -> tuple[CloudWatchExtras | None, list[Note]]:
        complete = await self._wait_for_data()
        minutes = await Minutes.read(self._aws, self._source, self._whole)
        if all(minutes.figure(name, self._whole) is None for name in FIGURES):
            message = (
                f"CloudWatch has no figures for {self._source.endpoint} at the time of the run. "
                f"They can be late, and last 15 days. Try again with: {_LATER}"
            )
            return None, [Note("cloudwatch_empty", message)]
        if not complete:
            message = f"CloudWatch has not counted every request yet. For the rest, run: {_LATER}"
            self._notes.append(Note("cloudwatch_incomplete", message))
        stages = []
        for stage, (start, end) in zip(self._result.stages, self._stages, strict=True):
            own = minutes_within(start, end)
            figures = await self._figures(minutes, own or minutes_touched(start, end))
            stages.append({"name": stage.name, "shared": not own, **figures})
        self._note_short([stage["name"] for stage in stages if stage["shared"]])
        total = await self._figures(minutes, minutes_touched(self._stages[0][0], self._ended))
        source = self._source
        return {
            "endpoint": source.endpoint,
            "variants": list(source.variants),
            "period_s": PERIOD_S,
            "complete": complete,
            "total": total,
            "stages": stages,
        }, self._notes

    async def _wait_for_data(self) -> bool:
        """Until CloudWatch has counted the requests that succeeded, or it is too late."""
        parts = filter(None, (self._result.total, self._result.warmup))
        sent = sum(part.ok for part in parts)
        # Other callers can make up the count, so our last busy minute must have arrived too.
        busy = [row.t_s for row in self._result.timeline if row.throughput]
        last = minutes_touched(self._began + max(busy, default=0), self._ended)
        limit_s = min(self._ended - time.time(), 0) + polling.LATE_METRICS_S
        told = False
        async for _ in polling.polls(limit_s):
            minutes = await Minutes.read(self._aws, self._source, self._whole, ["invocations"])
            counted = minutes.figure("invocations", self._whole) or 0
            if counted >= sent and (not busy or minutes.figure("invocations", last)):
                return True
            if not told and limit_s > 0:
                told = True
                self._say(f"Waiting up to {limit_s:,.0f} s for CloudWatch to count the requests")
        return False

    async def _figures(self, minutes: Minutes, span: range) -> dict[str, Any]:
        figures = {name: minutes.figure(name, span) for name in FIGURES}
        client, model = self._client_ms(span), figures["model_latency_ms"]
        overhead, rest = figures["overhead_latency_ms"], None
        if client is not None and model is not None and overhead is not None:
            rest = round(client - model - overhead, 3)
        p99 = None if model is None else await self._percentile(span)
        split = {"client_ms": client, "rest_ms": rest, "model_latency_p99_ms": p99}
        return {"minutes": len(span), **figures, **split}

    def _client_ms(self, span: range) -> float | None:
        """Our mean, from sent to end, over the same minutes as CloudWatch's."""
        times = [
            named
            for each in self._result.intervals
            if span.start <= self._middle(each.t_s, each.duration_s) < span.stop
            for named in each.by_request.values()
        ]
        sent = sum(count for named in times for _, count in named.rounded_ms)
        return round(sum(named.total_ms for named in times) / sent, 3) if sent else None

    def _middle(self, t_s: int, duration_s: int) -> float:
        first, last = self._stages[0][0], self._ended - 0.001
        return min(max(self._began + t_s + duration_s / 2, first), last)

    async def _percentile(self, span: range) -> float | None:
        failed = any(note.code == "cloudwatch_percentiles" for note in self._notes)
        if span not in self._p99 and not failed:
            try:
                self._p99[span] = await model_latency_p99_ms(self._aws, self._source, span)
            except AwsError as error:
                message = f"The model's p99 is missing. {error}"
                self._notes.append(Note("cloudwatch_percentiles", message))
        return self._p99.get(span)

    def _note_short(self, names: list[str]) -> None:
        if names:
            which = names[0] if len(names) == 1 else f"each of {len(names):,} stages"
            message = (
                f"CloudWatch reports by the clock minute, and {which} is too short to hold a whole "
                "one, so its figures include what came before and after. Stages of two minutes or "
                "more get figures of their own."
            )
            self._notes.append(Note("cloudwatch_short_stage", message))
