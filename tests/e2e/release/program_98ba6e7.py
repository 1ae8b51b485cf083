"""A user's program, written against release 98ba6e7. It must keep working unedited."""

import asyncio
import pickle
from pathlib import Path

import asyncbench

Path("spec.toml").write_text(
    """
request.json = { inputs = "hello" }
models = { pattern = "bert-v{i}.tar.gz", count = 3 }
stage = { users = 2, requests = 40 }
simulator = { latency = "1ms", load_time = 0 }
""",
    encoding="utf-8",
)
spec = asyncbench.load_spec("spec.toml", overrides={"stage.requests": 30})
assert (spec.name, spec.stage[0].requests, spec.load.think) == ("spec", 30, (0, 0))
assert spec.request[0].json_value == {"inputs": "hello"}
assert spec == asyncbench.Spec.from_dict(spec.to_dict(), base_dir=spec.base_dir)
assert spec == pickle.loads(pickle.dumps(spec))
assert asyncbench.Spec(**spec.to_dict()) == spec

result = asyncbench.run(spec, simulate=True)
assert isinstance(result, asyncbench.Result)
assert (result.total.ok, result.stages[0].users, result.simulated) == (30, 2, True)
assert sum(row["ok"] for row in result.rows("by_model")) == 30
assert sorted(path.name for path in Path().iterdir()) == ["spec.toml"]

result.name = "renamed"
result.extras["commit"] = {"sha": "abc"}
result.save("saved")
saved = asyncbench.load_result("saved")
assert saved == result == pickle.loads(pickle.dumps(result))
assert (saved.name, saved.extras) == ("renamed", {"commit": {"sha": "abc"}})
asyncbench.Result.model_validate(result.to_dict()).save("copy")
assert "renamed" in Path("copy/report.html").read_text(encoding="utf-8")
for name in ("text", "html", "markdown", "junit", "csv", "hlog", "line", "cluster-json"):
    assert asyncbench.render(saved, name).strip()
assert asyncbench.plot(saved).data
assert "<table" in saved._repr_html_()


async def send(request: asyncbench.Request) -> asyncbench.Reply | None:
    assert request.body == b"row %d" % request.index
    return asyncbench.Reply(outcome="throttled", code="BUSY") if request.index < 3 else None


def body(request: asyncbench.Request) -> bytes:
    return b"row %d" % request.index


async def embedded() -> None:
    own = await asyncbench.run_async(spec, send=send, body=body)
    assert (own.total.ok, own.total.outcomes["throttled"]) == (27, 3)
    assert (own.verdict.status, own.error_details[0].code) == ("failed", "BUSY")

    steady = spec.with_overrides({"stage": [{"rate": 10, "duration": "1m"}]})
    async with asyncbench.start(steady, send=send, body=body) as running:
        async for interval in running:
            assert interval.to_dict().keys() >= running_row_keys
            running.stop()
    assert running.result.verdict.status == "interrupted"


running_row_keys = result.timeline[0].to_dict().keys()
asyncio.run(embedded())

swept = asyncbench.sweep(spec, {"stage.users": [1, 2]}, out="swept", simulate=True)
assert (swept.kind, swept.complete) == ("sweep", True)
assert [(run.values, run.total.ok) for run in swept.runs] == [
    ({"stage.users": 1}, 30),
    ({"stage.users": 2}, 30),
]
assert [row["stage.users"] for row in swept.rows("points")] == [1, 2]
assert asyncbench.load_result(Path("swept", swept.runs[0].dir)).total.ok == 30
assert asyncbench.sweep(spec, {"stage.users": [1, 2]}, out="swept", resume=True, simulate=True).runs
for name in ("text", "html", "markdown", "csv", "line"):
    assert asyncbench.render(swept, name).strip()

comparison = asyncbench.compare(swept, "swept", ["error_rate <= +50%"])
assert (comparison.status, len(comparison.pairs)) == ("passed", 2)
assert comparison.rows()[0]["change"] == 0
for name in ("text", "html", "markdown"):
    assert asyncbench.render(comparison, name).strip()

found = asyncbench.search(spec, max=("stage.users", 1, 2), simulate=True)
assert (found.kind, found.best, found.limited_by) == ("search", 2, "range")

Path("args.jsonl").write_text('{"Body": "1,2"}\n', encoding="utf-8")
sized = asyncbench.serverless(
    "bert", "args.jsonl", memory=[1024], requests=5, concurrency=False, simulate=True
)
assert (sized.recommended_memory_mb, sized.sizes[0]["status"]) == (1024, "passed")

try:
    spec.with_overrides({"stage.users": -1, "load.retrys": 1})
except asyncbench.SpecError as error:
    assert isinstance(error, asyncbench.AsyncbenchError)
    assert {problem.key for problem in error.problems} == {"stage.0.users", "load.retrys"}
    assert all(problem.message and problem.fix for problem in error.problems)
else:
    raise AssertionError("a bad spec was taken")

try:
    result.rows("no such table")
except ValueError as error:
    assert "by_model" in str(error)
else:
    raise AssertionError("a bad table was taken")

print("It ran to its end.")
