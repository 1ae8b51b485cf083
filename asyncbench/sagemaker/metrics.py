"""Reads an endpoint's metrics from CloudWatch, minute by minute, in our units."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from asyncbench.sagemaker.aws import Aws, AwsError

PERIOD_S = 60

_CALLS = "AWS/SageMaker"
_HOSTS = "/aws/sagemaker/Endpoints"
_MOST_QUERIES = 500
_TO_MS = 1 / 1000  # CloudWatch's times are in microseconds.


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
