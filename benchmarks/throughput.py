"""Closed loops, flat out, beside k6 and Locust. `traffic` is the careful race with wrk."""

import os
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks import peers
from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.peers import Figures, Load
from benchmarks.rig import REPEATS, check, print_table, run_asyncbench

_SECONDS, _USERS = 5, 64
Client = Callable[[Load], Figures]


def asyncbench(server: Nginx, transport: str, load: Load) -> Figures:
    settings = server.settings(load.url.partition(":")[0], body=load.body) | {
        "target.transport": f'"{transport}"',
        "stage": f"[{{users = {load.users}, duration = {load.seconds}}}]",
    }
    total = run_asyncbench(settings, watch_every_s=60).total
    check(total["errors"] == 0, f"asyncbench had errors: {total['outcomes']}")
    return Figures(total["requests"], total["throughput"], total["latency_ms"]["p99"])


def race(server: Nginx, clients: dict[str, Client], scheme: str) -> dict[str, list[float]]:
    """The clients take turns, so that a slow minute on the machine falls on all of them."""
    body = server.folder / "body.bin"
    body.write_bytes(os.urandom(1024))
    load = Load(server.url(scheme), body, _USERS, _SECONDS, ca_bundle=server.ca_bundle)
    rates: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(REPEATS):
        for name, client in clients.items():
            figures, served = client(load), server.new_requests()
            # What was in flight when a peer stopped may be in either count and not the other.
            slack = 0 if name.startswith("asyncbench") else _USERS
            claim = f"{name} counted {figures.requests} requests, and nginx {served}"
            check(abs(served - figures.requests) <= slack, claim)
            rates[name].append(figures.per_second)
    return rates


def cells(rates: dict[str, list[float]], name: str) -> list[str]:
    pairs = zip(rates["asyncbench, signed"], rates[name], strict=True)
    ratios = [ours / theirs for ours, theirs in pairs]
    spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
    return [f"{median(rates[name]):,.0f}", f"{median(ratios):.1f}", spread]


def main() -> None:
    with serve_nginx() as server:
        clients: dict[str, Client] = {
            "asyncbench, signed": partial(asyncbench, server, "native"),
            "asyncbench, aiobotocore transport": partial(asyncbench, server, "aiobotocore"),
        }
        if peers.K6:
            clients["k6, unsigned"] = peers.k6
        if peers.LOCUST:
            clients["Locust with boto3"] = peers.locust
        headings = ("Client", "Requests/s", "asyncbench is faster by", "Range")
        for scheme in ("http", "https"):
            rates = race(server, clients, scheme)
            rows = [[name, *cells(rates, name)] for name in clients]
            print_table(f"1 KB over {scheme.upper()}, {_USERS} connections", headings, rows)


if __name__ == "__main__":
    main()
