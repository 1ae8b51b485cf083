"""GetMetricData as CloudWatch does it: exact dimensions, percentiles, pages, and late data."""

import math
from collections import defaultdict

HOST_METRICS = ("Utilization", "LoadedModelCount")
POINTS_A_PAGE = 7
STATISTICS = {
    "Sum": sum,
    "SampleCount": len,
    "Maximum": max,
    "p99": lambda values: sorted(values)[math.ceil(0.99 * len(values)) - 1],
}


class Metrics:
    def __init__(self):
        self.samples = defaultdict(list)
        self.late_calls = 0  # answered as if nothing had arrived yet

    def put(self, endpoint, when, dimensions=None, **values):
        place = dimensions or {"EndpointName": endpoint, "VariantName": "AllTraffic"}
        for name, value in values.items():
            space = "/aws/sagemaker/Endpoints" if name.endswith(HOST_METRICS) else "AWS/SageMaker"
            self.samples[space, name, frozenset(place.items())].append((when, value))

    def answer(self, asked):
        points = [
            (query["Id"], *point)
            for query in asked["MetricDataQueries"]
            for point in self._points(query["MetricStat"], asked["StartTime"], asked["EndTime"])
        ]
        if self.late_calls:
            self.late_calls -= 1
            points = []
        first = int(asked.get("NextToken", 0))
        page, more = points[first : first + POINTS_A_PAGE], points[first + POINTS_A_PAGE :]
        results = [
            {
                "Id": query["Id"],
                "StatusCode": "PartialData" if more else "Complete",
                "Timestamps": [when for key, when, _ in page if key == query["Id"]],
                "Values": [value for key, _, value in page if key == query["Id"]],
            }
            for query in asked["MetricDataQueries"]
        ]
        token = {"NextToken": str(first + POINTS_A_PAGE)} if more else {}
        return {"MetricDataResults": results, **token}

    def _points(self, wanted, start, end):
        metric, period, start = wanted["Metric"], wanted["Period"], start // 60 * 60
        assert period % 60 == 0
        place = frozenset((each["Name"], each["Value"]) for each in metric["Dimensions"])
        periods = defaultdict(list)
        for when, value in self.samples[metric["Namespace"], metric["MetricName"], place]:
            if start <= when < end:
                periods[start + (when - start) // period * period].append(value)
        newest_first = sorted(periods.items(), reverse=True)
        return [(when, STATISTICS[wanted["Stat"]](values)) for when, values in newest_first]
