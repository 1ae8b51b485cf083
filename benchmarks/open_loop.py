"""How well an open loop keeps its schedule."""

import os
import time
from statistics import median

import numpy as np
import psutil

from benchmarks import peers
from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import REPEATS, Run, check, endpoint_settings, print_table, run_asyncbench
from benchmarks.servers import serve

_RUNS = REPEATS + 2
_UNWATCHED = 60  # looking at the processes takes milliseconds from one core or the other


def arrival_spread_ms() -> float:
    """On the server's clock: arrival k less k/500 s, from p5 to p95."""
    with serve("prompt") as server:
        stage = {"stage": "[{rate = 500, duration = 4}]"}
        run_asyncbench(endpoint_settings(server.url) | stage, live_view=True, watch_every_s=2)
    arrivals = np.array(server.log["arrivals"])
    check(len(arrivals) == 2000, f"the server got {len(arrivals)} requests, not 2,000")
    low, high = np.percentile(arrivals - np.arange(2000) / 500, [5, 95])
    return float(high - low) * 1000


def steady(server: Nginx, scheme: str, rate: int) -> Run:
    stage = {"stage": f"[{{rate = {rate}, duration = 5}}]"}
    run = run_asyncbench(server.settings(scheme) | stage, watch_every_s=_UNWATCHED)
    sent = run.total["requests"] - run.total["outcomes"]["dropped"]
    check(run.total["requests"] == 5 * rate, "every due request has an outcome")
    check(sent == server.new_requests(), "nginx got what was sent")
    return run


def lag_row(name: str, runs: list[Run]) -> list[str]:
    lags = [median(run.total["lag_ms"][figure] for run in runs) for figure in ("p50", "p99")]
    rate = median(run.total["offered"] for run in runs)
    unsent = sum(run.total["outcomes"]["dropped"] for run in runs)
    p99s = [run.total["lag_ms"]["p99"] for run in runs]
    cells = [name, f"{rate:,.0f}", f"{unsent:,}", f"{lags[0] * 1000:,.0f} µs", f"{lags[1]:.2f} ms"]
    return [*cells, ", ".join(f"{each:.3g}" for each in sorted(p99s))]


def half_of_wrk(server: Nginx, scheme: str) -> Run:
    body = server.folder / "body.bin"
    body.write_bytes(os.urandom(1024))
    wrk = peers.wrk(peers.Load(server.url(scheme), body, users=64, seconds=3))
    server.new_requests()
    return steady(server, scheme, round(wrk.per_second / 2))


def after_a_stall(server: Nginx) -> Run:
    """TLS at 5,000 a second, with the worker stopped for 200 ms on the way."""
    served = 0

    def stall(command: psutil.Process, seconds: float) -> None:
        nonlocal served
        before, served = served, served + server.new_requests()
        if before < 10_000 <= served:
            [worker] = command.children()
            worker.suspend()
            time.sleep(0.2)
            worker.resume()

    stage = {"stage": "[{rate = 5000, duration = 6}]"}
    run = run_asyncbench(server.settings("https") | stage, during=stall)
    check(run.total["ok"] == served + server.new_requests() == 30_000, "all 30,000 were served")
    check(run.total["lag_ms"]["max"] > 190, "the stall shows as lag")
    return run


def main() -> None:
    with serve_nginx() as server:
        rows = [lag_row("HTTPS", [steady(server, "https", 1000) for _ in range(_RUNS)])]
        for scheme in ("http", "https"):
            runs = [half_of_wrk(server, scheme) for _ in range(_RUNS)]
            rows.append(lag_row(f"{scheme.upper()}, half of wrk's rate", runs))
        headings = ("Load", "Requests/s", "Not sent", "Lag p50", "Lag p99", "Each p99, ms")
        print_table("Open loop", headings, rows)
        stalled = after_a_stall(server)
    spread_ms = median(arrival_spread_ms() for _ in range(3))
    print(f"\nArrivals at 500/s, p5 to p95 off the schedule, median of three: {spread_ms:.3f} ms")
    slow_seconds = sum((row["p99_ms"] or 0) > 20 for row in stalled.result["timeline"])
    print(
        f"After a 200 ms stall at 5,000/s over TLS: {stalled.total['connect_ms']['count']} "
        f"connections in all, and {slow_seconds} s with a p99 above 20 ms"
    )


if __name__ == "__main__":
    main()
