"""Results with known scenarios, tags and metrics."""

from functools import cache

import numpy as np

import asyncbench as ab
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import RECORDED_SCALE
from asyncbench.results.model import ScenarioStats
from asyncbench.results.summary import describe
from tests.support.runs import HOSTILE_MESSAGE, HOSTILE_NAME


def metric_of(values):
    scaled = np.rint(np.array(values, float) * RECORDED_SCALE).astype(np.int64)
    histogram = Histogram.of(scaled)
    exact = (histogram.total, histogram.lowest, histogram.highest)
    recorded = Histogram(histogram.buckets, histogram.counts, *exact, is_recorded=True)
    return describe(recorded, scale=RECORDED_SCALE)


def scenarios_of(durations_ms, failed=0, cancelled=0):
    durations = describe(Histogram.of(np.array(durations_ms, np.int64) * 1000))
    count = durations.count + failed + cancelled
    return ScenarioStats(count=count, failed=failed, cancelled=cancelled, duration_ms=durations)


async def answer(request):
    return ab.Reply()


def talk(name="turn", tag=("cache", "hit"), metric="size"):
    """A scenario of two calls. The second fails its check for user 3, and user 7 raises."""

    async def scenario(user):
        opened = await user.invoke(body=b"a", name="open")
        opened.record(metric, user.id)
        reply = await user.invoke(body=b"b", name=name)
        reply.tag(*tag)
        if user.id == 3:
            reply.fail(HOSTILE_MESSAGE)
        if user.id == 7:
            raise KeyError("<b>\n=1+1")

    return scenario


SPEC = {"name": "talk", "stage": {"rate": 50, "requests": 10}}


@cache
def talked():
    return ab.run(ab.Spec.from_dict(SPEC), send=answer, scenario=talk())


@cache
def hostile():
    """Every name and text that a server or a hook can choose is one that would do harm."""
    name = f"{HOSTILE_NAME} \x1b[2J"
    spec = ab.Spec.from_dict(SPEC | {"slo": {"require": ["errors < 1"], "per": "request"}})
    result = ab.run(spec, send=answer, scenario=talk(HOSTILE_NAME, (name, name), name))
    texts = {"model": name, "request_id": name, "body": HOSTILE_MESSAGE}
    result.failures = [each.model_copy(update=texts) for each in result.failures]
    return result
