import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from asyncbench import render
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.model import IntervalDetail, ResponseTimes, StageStats, Verdict
from asyncbench.sagemaker import cloudwatch, cost, polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.enrich import with_cloudwatch_later
from asyncbench.sagemaker.prices import FROM_AWS, FROM_TABLE, FROM_USER, Prices
from asyncbench.spec.model import Spec
from asyncbench.transports.aws.access import Access
from tests.sagemaker.account import LOOKALIKE
from tests.sagemaker.idle_runner import IdleRunner, codes

BLUE = {"EndpointName": LOOKALIKE, "VariantName": "blue"}
STAGES = {"gentle": (0, 150), "hard": (150, 120), "brief": (270, 30)}


class PastRunner(IdleRunner):
    """Gives a five-minute run that has just ended: 10 requests a second, each 50 ms."""

    def __init__(self, **options):
        super().__init__(**options)
        self.began = time.time() // 60 * 60 - 300

    def result_for(self, spec, plan):
        result = super().result_for(spec, plan)
        result.started_at = datetime.fromtimestamp(self.began, UTC).isoformat()
        result.verdict = Verdict(status="passed", reasons=[], warnings=[], rules=[])
        result.total.ok, result.total.throughput = 15, 10.0
        result.stages = [
            StageStats(
                **result.total.model_dump() | {"duration_s": length},
                name=name,
                start_s=start,
                started_at="",
            )
            for name, (start, length) in STAGES.items()
        ]
        times = ResponseTimes.model_construct(total_ms=500.0, rounded_ms=[(50, 10)])
        result.intervals = [
            IntervalDetail(t_s=t_s, duration_s=1, outcomes={}, hdr=None, by_request={"r": times})
            for t_s in range(300)
        ]
        return result


def spec_for(report=None, **target):
    return Spec.from_dict(
        {
            "target": {"endpoint": LOOKALIKE, **target},
            "request": {"body": "{}"},
            "stage": {"rate": 1, "duration": 1},
            "report": {"cloudwatch": True} if report is None else report,
        }
    )


def publish(fake, began, place=BLUE):
    """Minute m has m + 1 calls, each taking the model 10 (m + 1) ms."""
    for minute in range(5):
        when = began + 60 * minute + 1
        for call in range(minute + 1):
            fake.metrics.put(
                None,
                when,
                place,
                Invocations=1,
                ModelLatency=10_000 * (minute + 1),
                OverheadLatency=2_000,
                ModelCacheHit=int(call > 0),
                ModelLoadingWaitTime=500_000,
            )
        fake.metrics.put(None, when, BLUE, GPUUtilization=20 * minute, LoadedModelCount=7)
    fake.metrics.put(None, began + 1, {"EndpointName": LOOKALIKE}, ModelLatency=10**9)


async def run(inner, spec):
    async with inner as runner:
        return await runner.run_spec(spec)


async def test_each_stage_gets_the_minutes_that_are_its_own(fake):
    inner = PastRunner()
    publish(fake, inner.began)
    fake.metrics.late_calls = 3
    fake.prices = {"Host:ml.m5.large": 0.18}
    result = await run(inner, spec_for())

    figures = result.extras["cloudwatch"]
    gentle, hard, brief = figures["stages"]
    assert figures["complete"] and figures["total"]["invocations"] == 15
    assert (gentle["minutes"], gentle["invocations"], gentle["shared"]) == (2, 3, False)
    assert (gentle["model_latency_ms"], gentle["model_latency_p99_ms"]) == (16.667, 20)
    assert (gentle["cache_hit_percent"], gentle["gpu_percent"]) == (33.333, 10)
    assert (gentle["load_wait_ms"], gentle["loaded_models"]) == (500, 7)
    split = ("client_ms", "model_latency_ms", "overhead_latency_ms", "rest_ms")
    assert [hard[name] for name in split] == [50, 40, 2, 8]
    assert hard["cpu_percent"] is None
    assert brief["shared"] and codes(result) == {"cloudwatch_short_stage"}
    # Two instances at $0.18 serve 36,000 requests an hour.
    assert (result.extras["cost"]["per_million"], result.extras["cost"]["source"]) == (10, FROM_AWS)
    for report in (render(result), render(result, "html")):
        assert "brief *" in report and "16.7" in report and "$10.00 a million" in report


@pytest.mark.parametrize(
    "naming",
    [
        {"target.inference_component": "part"},
        {"request.headers.x-amzn-sagemaker-inference-component": "${PART}"},
        {"request.invoke_args": "args.jsonl"},
    ],
)
async def test_a_components_calls_are_under_its_own_name(naming, fake, monkeypatch):
    monkeypatch.setenv("PART", "part")
    Path("args.jsonl").write_text('{"Body": "{}", "InferenceComponentName": "part"}', "utf-8")
    inner = PastRunner()
    publish(fake, inner.began, {"InferenceComponentName": "part"})
    result = await run(inner, spec_for().with_overrides(naming))
    Path("args.jsonl").unlink()
    later = await with_cloudwatch_later(result.model_copy(update={"extras": {}}), Prompts())
    for each in (result, later):
        hard = each.extras["cloudwatch"]["stages"][1]
        assert (hard["model_latency_ms"], hard["gpu_percent"]) == (40, 60)


async def test_a_missing_permission_is_a_warning_and_can_be_made_good_later(fake):
    inner = PastRunner()
    publish(fake, inner.began)
    fake.denied = {"GetMetricData"}
    result = await run(inner, spec_for())
    assert result.verdict.status == "passed" and "cloudwatch" not in result.extras
    assert "cloudwatch:GetMetricData" in result.verdict.warnings[0].message

    fake.denied = set()
    result = await with_cloudwatch_later(result, Prompts())
    assert result.extras["cloudwatch"]["total"]["invocations"] == 15
    assert "cloudwatch_failed" not in codes(result)


def test_every_cloudwatch_warning_is_listed_so_that_a_later_attempt_replaces_it():
    files = Path(cloudwatch.__file__).parent.rglob("*.py")
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    assert set(re.findall(r'Note\(\s*"(cloudwatch\w*)"', source)) == set(cloudwatch.WARNING_CODES)


async def test_the_wait_for_late_data_has_an_end(fake, monkeypatch):
    inner = PastRunner()
    monkeypatch.setattr(polling, "LATE_METRICS_S", time.time() - inner.began - 300 + 0.3)
    fake.metrics.put(None, inner.began, BLUE, Invocations=1)
    result = await run(inner, spec_for())
    assert not result.extras["cloudwatch"]["complete"]
    assert "cloudwatch_incomplete" in codes(result)


async def test_a_stop_ends_the_wait_and_keeps_the_result(fake):
    inner = PastRunner()
    fake.after = lambda operation: operation == "GetMetricData" and inner.stopping.set()
    result = await run(inner, spec_for())
    assert result.verdict.status == "passed" and codes(result) == {"cloudwatch_skipped"}


async def test_the_users_price_wins_and_needs_no_call_to_aws(fake):
    result = await run(PastRunner(), spec_for({"price_per_hour": 0.36}))
    assert (result.extras["cost"]["per_million"], result.extras["cost"]["source"]) == (
        10,
        FROM_USER,
    )
    assert (await run(PastRunner(), spec_for({}))).extras == {}
    assert not fake.calls


async def test_report_instances_counts_where_aws_is_not_asked(fake):
    result = await run(PastRunner(), spec_for({"price_per_hour": 0.36, "instances": 3}))
    assert (result.extras["cost"]["per_million"], result.extras["cost"]["instance_count"]) == (
        30,
        3,
    )
    assert not fake.calls


async def test_an_endpoint_with_pools_is_priced_by_pool(fake):
    fake.prices = {"Host:ml.g5.xlarge": 1.5, "Host:ml.g6.xlarge": 0.6}
    pools = [{"InstanceType": f"ml.g{n}.xlarge", "Priority": n - 4} for n in (5, 6)]
    deploy = {"model": LOOKALIKE, "instance_count": 3, "variant": {"InstancePools": pools}}
    deployed, said = spec_for({}).with_overrides({"target": None, "deploy": deploy}), []
    async with PastRunner(prompts=Prompts(said.append)) as runner:
        made = await runner.run_spec(deployed)
        inner = PastRunner()
        publish(fake, inner.began, {"InferenceComponentName": "part"})
        name = made.extras["deploy"]["endpoint"]
        existing = await run(inner, spec_for(endpoint=name, inference_component="part"))
    assert "3 x ml.g5.xlarge or ml.g6.xlarge, up to $4.50 an hour" in said[0]
    assert made.extras["deploy"]["instance_pools"] == {"ml.g5.xlarge": 2, "ml.g6.xlarge": 1}
    for result in (made, existing):
        # $3.60 an hour serves 36,000 requests.
        assert (result.extras["cost"]["per_million"], "no_price" in codes(result)) == (100, False)
        assert "1 ml.g6.xlarge instance at $0.60" in " ".join(render(result).split())


@pytest.mark.parametrize(
    ("region", "currency", "asked_in", "cause"),
    [
        ("eu-west-1", "USD", ["us-east-1"], None),
        ("cn-north-1", "CNY", ["cn-northwest-1"], "in CNY"),
        ("us-gov-west-1", "USD", [], "no Price List API for us-gov-west-1"),
    ],
)
async def test_each_partition_has_its_own_price_list(region, currency, asked_in, cause, fake):
    fake.prices, fake.currency = {"Host:ml.m5.large": 0.9}, currency
    async with Aws(Access(region)) as aws:
        prices = Prices(aws)
        price = await prices.per_hour("ml.m5.large")
    assert [each.headers["Authorization"].split("/")[2] for each in fake.log] == asked_in
    assert price.source == (FROM_TABLE if cause else FROM_AWS)
    assert [cause in note.message for note in prices.warnings(price)] == [True] * bool(cause)


async def test_a_silent_price_list_gets_one_try_and_then_the_table(fake, monkeypatch):
    fake.hanging = {"GetProducts"}
    async with Aws() as aws:
        monkeypatch.setattr(polling, "LOOK_UP_S", 0.3)
        prices = Prices(aws)
        price = await prices.per_hour("ml.g4dn.xlarge")
        assert (price.usd, price.source) == (0.736, FROM_TABLE)
        assert await prices.per_hour("ml.p5.48xlarge") is None
    assert [note.code for note in prices.warnings(price)] == ["price_from_table"]
    assert len(fake.calls) <= 1


async def test_the_worked_example():
    prices = Prices(None)
    per_million = cost.serverless_per_million((await prices.per_second(2048)).usd, 100, 1024)
    assert per_million == pytest.approx(4.015, abs=0.0005)
    per_hour = (await prices.per_hour("ml.t2.medium")).usd
    assert per_hour * cost.HOURS_A_MONTH == pytest.approx(40.32)
    assert round(cost.break_even_per_month(per_hour, per_million), -4) == 10_040_000


async def test_a_users_own_extras_are_shown_too():
    result = await run(PastRunner(), spec_for().with_overrides({"report": None}))
    result.extras = {"build": {"commit": "abc123"}, "cost": "free", "nodes": [{"zone": "1a"}]}
    text = render(result)
    assert "abc123" in text and "free" in text and "1a" in text
