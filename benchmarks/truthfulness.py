"""The p99 that each tool reports of a server whose true p99 is known."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import peers
from benchmarks.peers import Figures, Load
from benchmarks.rig import endpoint_settings, print_table, run_asyncbench
from benchmarks.servers import FREEZE_S, LATE_BODY_S, serve

_RATE, _SECONDS, _USERS = 100, 10, 4


def asyncbench(load: Load) -> Figures:
    stage = {"stage": f"[{{rate = {load.rate}, duration = {load.seconds}}}]"}
    total = run_asyncbench(endpoint_settings(load.url, body=load.body) | stage).total
    return Figures(total["requests"], total["throughput"], total["latency_ms"]["p99"])


def main() -> None:
    tools: dict[str, Callable[[Load], Figures]] = {"asyncbench": asyncbench, "wrk": peers.wrk}
    tools |= {"k6": peers.k6} if peers.K6 else {}
    tools |= {"Locust with boto3": peers.locust} if peers.LOCUST else {}
    # The slowest hundredth of steady callers are those who came in the freeze's first moments.
    frozen_p99_s = FREEZE_S[1] - FREEZE_S[0] - _SECONDS / 100
    rows = [["The truth", *(f"{s * 1000:,.0f} ms of 1,000" for s in (frozen_p99_s, LATE_BODY_S))]]
    with tempfile.TemporaryDirectory() as folder:
        body = Path(folder, "body.bin")
        body.write_bytes(b"x" * 1024)
        for name, tool in tools.items():
            rows.append([name])
            for behaviour in ("freezing", "late_body"):
                with serve(behaviour) as server:
                    figures = tool(Load(server.url, body, _USERS, _SECONDS, _RATE))
                rows[-1].append(f"{figures.p99_ms:,.0f} ms of {figures.requests:,}")
    print_table("Reported p99, and of how many requests", ("Tool", "2 s freeze", "Late body"), rows)


if __name__ == "__main__":
    main()
