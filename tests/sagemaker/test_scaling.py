"""`report.scaling`, against the stand-in for AWS."""

import asyncio
import time

import asyncbench as ab
from asyncbench.outputs.base import Caller
from asyncbench.reports.views.run_charts import History
from asyncbench.reports.views.tables.server import server_charts, server_findings
from asyncbench.sagemaker import polling
from tests.sagemaker.account import LOOKALIKE, notebook_spec
from tests.sagemaker.policies import documented, needed, not_allowed, unused

VARIANT = f"endpoint/{LOOKALIKE}/variant/blue"


def spec_of(server, stage, **target):
    target |= {"endpoint": LOOKALIKE, "endpoint_url": server.url}
    return ab.Spec(target=target, stage=[stage], report={"scaling": True})


def warnings_of(result):
    return [note.message for note in result.verdict.warnings if note.code == "scaling_failed"]


def activity(began, status, **more):
    return {"StartTime": began, "StatusCode": status, "Description": "Setting 3.", **more}


async def test_counts_and_activities_become_events(fake, server, monkeypatch):
    monkeypatch.setattr(polling, "SCALING_POLL_S", 0.05)
    monkeypatch.setattr(polling, "SCALING_S", 60)
    steps = [("InService", 1, 1), ("Updating", 1, 3), ("InService", 3, 3)]
    began = []

    async def describe(asked, forward):
        began.append(time.time())
        status, current, desired = steps[min(len(began), 3) - 1]
        counts = {"CurrentCopyCount": current, "DesiredCopyCount": desired}
        return {"InferenceComponentStatus": status, "RuntimeConfig": counts}

    def script(exchange):  # the run lasts until the last step has been seen
        while len(began) < 4:
            exchange.sleep(0.01)
        refusal = {"NotScaledReasons": [{"Code": "AlreadyAtMaxCapacity"}]}
        fake.activities["inference-component/part"] = [
            activity(began[2], "Failed", **refusal),
            activity(began[1], "Successful", Cause="alarm <b>High</b>", EndTime=began[2]),
            activity(began[0] - 600, "Successful", EndTime=began[0] - 500),
        ]
        fake.activities[VARIANT] = [activity(began[0] - 60, "InProgress")]
        exchange.reply()

    fake._DescribeInferenceComponent, server.script = describe, script
    spec = spec_of(server, {"users": 1, "requests": 1}, inference_component="part")
    result = await ab.run_async(spec)
    events = result.extras["scaling"]["events"]
    assert [(each["kind"], each["current"], each["desired"]) for each in events] == [
        ("activity", None, None),
        ("initial", 2, 2),
        ("initial", 1, 1),
        ("activity", None, None),
        ("status", 1, 3),
        ("desired", 1, 3),
        ("not_scaled", None, None),
        ("status", 3, 3),
        ("current", 3, 3),
    ]
    assert (events[0]["t_s"], events[0]["resource"]) == (0, VARIANT)
    assert events[3]["message"] == "Setting 3. Successful. Cause: alarm <b>High</b>."
    assert "AlreadyAtMaxCapacity" in events[6]["message"]
    assert 0 < events[5]["t_s"] < events[8]["t_s"] <= result.total.duration_s
    assert warnings_of(result) == []
    assert "part went from 1 to 3 copies" in server_findings(result)[1]
    titles = [chart.title for chart in server_charts(result, History.of(result))]
    assert titles == ["Scaling: instances", "Scaling: copies"]
    policy = documented("monitoring.md", ENDPOINT=LOOKALIKE, COMPONENT="part")
    assert not_allowed(needed(fake.log), policy) == unused(needed(fake.log), policy) == set()


async def test_a_deployment_is_polled_and_a_denied_call_is_one_warning(fake):
    fake.denied = {"DescribeScalingActivities"}
    result = await ab.run_async(notebook_spec(models__count=1, report__scaling=True))
    [event] = result.extras["scaling"]["events"]
    assert event["resource"].startswith(f"endpoint/{result.extras['deploy']['endpoint']}/")
    [warning] = warnings_of(result)
    assert "allow application-autoscaling:DescribeScalingActivities" in warning


async def test_a_poll_that_hangs_holds_up_neither_the_load_nor_a_stop(fake, server, monkeypatch):
    monkeypatch.setattr(polling, "SCALING_POLL_S", 0.01)
    monkeypatch.setattr(polling, "SCALING_S", 3600)
    fake.after = fake.hanging.add
    caller = Caller()
    spec = spec_of(server, {"rate": 100, "duration": 3600})
    running = asyncio.create_task(ab.run_async(spec, outputs=[caller]))
    while len(server.log) < 10 and not running.done():
        await asyncio.sleep(0.01)
    caller.stop_token.request()
    result = await asyncio.wait_for(running, 30)
    assert "no answer in time" in warnings_of(result)[0]
    assert result.extras["scaling"]["events"][0]["current"] == 2


async def test_a_simulated_language_model_scales_and_aws_is_never_called(fake):
    simulator = {"workers": 1, "queue": 3, "latency": 0.7, "scale_after": 0.1, "scale_to": 4}
    spec = ab.Spec(
        target={"endpoint": LOOKALIKE},
        request={"json": {"prompt": "hello", "max_tokens": 1, "ignore_eos": True}},
        stage=[{"users": 4, "requests": 4}],
        simulator=simulator,
        report={"scaling": True},
    )
    result = await ab.run_async(spec, simulate=True)
    initial, desired, current = result.extras["scaling"]["events"]
    assert [(each["current"], each["desired"]) for each in (initial, desired, current)] == [
        (1, 1),
        (1, 4),
        (4, 4),
    ]
    assert round(current["t_s"] - desired["t_s"], 2) == 0.1
    assert result.total.ok == 4 and result.total.latency_ms.max < 2700  # one worker needs 2,800
    assert fake.log == []
