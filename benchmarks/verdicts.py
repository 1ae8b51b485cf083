"""The verdicts of short real runs whose truth is known, with and without stalls of ours."""

import itertools
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.rig import check, print_table, run_asyncbench
from benchmarks.servers import serve

_HEALTHY = ("steady", "queueing", "blemished")
_BROKEN = ("slow", "slow_tail", "hanging", "throttling", "overloaded", "slow_model")
_LOADS = {
    "open": {"stage": "[{rate = 100, duration = 4}]"},
    "closed": {"stage": "[{users = 20, duration = 4}]", "load.think": '"100ms"'},
}
_AT_ONCE = 3  # on the one core, so that the machine is busy
_LEAST_DECIDED = 0.95
_STATUSES = ("passed", "failed", "inconclusive")


class Trial(NamedTuple):
    server: str
    loop: str
    gate: str  # "require" or "stop_if"
    processes: int
    is_stalled: bool

    @property
    def is_healthy(self) -> bool:
        return self.server in _HEALTHY


class Stall:
    """Stops one process, or with two workers only one of them, once the load is under way."""

    def __init__(self, trial: Trial) -> None:
        draws = random.Random(repr(trial))
        self._after_s, self.seconds = draws.uniform(0.1, 0.6), draws.uniform(0.4, 1.5)
        self._is_partial = trial.processes > 1
        self._is_due = trial.is_stalled

    def __call__(self, command: psutil.Process, _seconds: float) -> None:
        arguments = command.cmdline()
        if not (self._is_due and "--out" in arguments):
            return
        if not Path(arguments[arguments.index("--out") + 1], "intervals.jsonl").exists():
            return
        self._is_due = False
        time.sleep(self._after_s)
        workers = command.children()
        stopped = workers[:1] if self._is_partial else [*workers, command]
        for process in stopped:
            process.suspend()
        time.sleep(self.seconds)
        for process in stopped:
            process.resume()


def _slo(trial: Trial) -> dict[str, str]:
    require, stop_if = ["p90 < 200ms", "error_rate < 5%"], ["p90 > 200ms", "error_rate > 5%"]
    if trial.server == "slow_model":
        return {"slo.require": json.dumps(require), "slo.per": '"model"'}
    if trial.is_healthy:  # one more rule that a stall could break
        require.append("throughput > 85")
        stop_if.append("throughput < 70")
    if trial.gate == "require":
        return {"slo.require": json.dumps(require)}
    lenient = '["error_rate <= 100%"]'
    return {"slo.require": lenient, "slo.stop_if": json.dumps(stop_if), "slo.window": "2"}


def _verdict(trial: Trial) -> str:
    stall = Stall(trial)
    with serve("by_path") as server:
        settings = {
            "target.url": f'"{server.url}/{trial.server}/{{model}}"',
            "request.body": '"{}"',
            "models": '{names = ["usual", "rare"], weights = [94, 6]}',
            "load.timeout": "2",
            "load.processes": str(trial.processes),
        }
        settings |= _LOADS[trial.loop] | _slo(trial)
        run = run_asyncbench(settings, watch_every_s=0.05, during=stall)
    sent = run.total["requests"] - run.total["outcomes"]["dropped"]
    check(sent == server.log["requests"], f"the server got every request of {trial}")
    if trial.is_stalled:
        check(run.total["loop_delay_ms"]["max"] > 900 * stall.seconds, f"{trial} was stalled")
    verdict = run.result["verdict"]
    status: str = verdict["status"]
    truth = "passed" if trial.is_healthy else "failed"
    if status != truth and not (trial.is_stalled and status == "inconclusive"):
        print(f"{trial}: {status}: {verdict['reasons']}", flush=True)
    return status


def main() -> None:
    every = itertools.product(
        (*_HEALTHY, *_BROKEN), _LOADS, ("require", "stop_if"), (1, 2), (False, True)
    )
    # `stop_if` does not look at models one by one.
    trials = [t for t in map(Trial._make, every) if (t.server, t.gate) != ("slow_model", "stop_if")]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        statuses = list(pool.map(_verdict, trials))
    counts = Counter(
        (trial.is_healthy, trial.is_stalled, status)
        for trial, status in zip(trials, statuses, strict=True)
    )
    rows = [
        [
            "healthy" if is_healthy else "broken",
            "stalled" if is_stalled else "not stalled",
            *(counts[is_healthy, is_stalled, status] for status in _STATUSES),
        ]
        for is_healthy in (True, False)
        for is_stalled in (False, True)
    ]
    print_table(f"Verdicts of {len(trials)} runs", ("Server", "Generator", *_STATUSES), rows)
    found = list(zip(trials, statuses, strict=True))
    check(not any(t.is_healthy and s == "failed" for t, s in found), "no healthy server fails")
    check(not any(s == "passed" and not t.is_healthy for t, s in found), "no broken one passes")
    decided = [status != "inconclusive" for trial, status in found if not trial.is_stalled]
    check(sum(decided) >= _LEAST_DECIDED * len(decided), "95% of the unstalled runs are decided")


if __name__ == "__main__":
    main()
