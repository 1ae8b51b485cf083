"""The size of result.json after 24 hours, from made-up samples put through the real statistics."""

import tempfile
from pathlib import Path

import numpy as np

from asyncbench.core.units import SECOND
from asyncbench.engine.stalls import StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.metrics.builder import TallyBuilder
from asyncbench.metrics.fold import SampleAggregator
from asyncbench.metrics.keys import Peak, TallyTable
from asyncbench.metrics.samples import SAMPLE
from asyncbench.metrics.tally import merge
from asyncbench.planning.planner import Planner
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals
from asyncbench.spec.model import Spec
from benchmarks.rig import check

_DAY_S, _BATCH_S, _RATE, _MODELS = 86_400, 60, 100, 50


def main() -> None:
    data = {
        "models": {"pattern": "bert-v{i}.tar.gz", "count": _MODELS},
        "stage": [{"rate": _RATE, "duration": _DAY_S}],
    }
    day = Planner(simulated=True).plan(Spec.from_dict(data)).plan
    timetable = Timetable(day.metadata.phases)
    timetable.start_at(SECOND)
    builder = TallyBuilder()
    aggregator = SampleAggregator(day, timetable, StallLog(), builder)
    totals = RunTotals(day.metadata)
    random = np.random.default_rng(1)
    size = _BATCH_S * _RATE
    for start_s in range(0, _DAY_S, _BATCH_S):
        samples = np.zeros(size, SAMPLE)
        samples["pick"] = random.integers(0, _MODELS, size)
        due = (1 + start_s) * SECOND + np.arange(size) * (SECOND // _RATE)
        samples["due"] = samples["sent"] = due
        # From a millisecond to seconds: far wider than a real endpoint's, so it packs worse.
        samples["end"] = due + random.lognormal(np.log(50e6), 1.3, size).astype(np.int64)
        aggregator.fold(samples.tobytes(), SAMPLE.itemsize, 0, [], [])
        builder.peak(TallyTable.PHASE, 0, Peak.START_US, 0)
        builder.peak(TallyTable.PHASE, 0, Peak.END_US, (start_s + _BATCH_S) * 10**6)
        totals.add(merge(builder.take()))
    result = Result(**summarize(totals, RunInfo(0)))
    check(result.total.requests == _DAY_S * _RATE, "every sample is in the total")
    with tempfile.TemporaryDirectory() as saved:
        result.save(saved)
        megabytes = Path(saved, "result.json").stat().st_size / 1e6
    print(
        f"\n24 hours: result.json has {megabytes:.2f} MB and {len(result.timeline)} timeline rows"
    )


if __name__ == "__main__":
    main()
