"""Closed loops, flat out, beside the peers."""

import os
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks import peers
from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.peers import Figures, Load
from benchmarks.rig import REPEATS, check, print_table, run_asyncbench

_SECONDS = 5
Client = Callable[[Load], Figures]


def asyncbench(server: Nginx, transport: str, load: Load) -> Figures:
    settings = server.settings(load.url.partition(":")[0], body=load.body) | {
        "target.transport": f'"{transport}"',
        "stage": f"[{{users = {load.users}, duration = {load.seconds}}}]",
    }
    total = run_asyncbench(settings, watch_every_s=60).total
    check(total["errors"] == 0, f"asyncbench had errors: {total['outcomes']}")
    return Figures(total["requests"], total["throughput"], total["latency_ms"]["p99"])


def race(
    server: Nginx, clients: dict[str, Client], scheme: str, size: int, users: int
) -> dict[str, list[float]]:
    """The clients take turns, so that a slow minute on the machine falls on all of them."""
    body = server.folder / "body.bin"
    body.write_bytes(os.urandom(size))
    load = Load(server.url(scheme), body, users, _SECONDS, ca_bundle=server.ca_bundle)
    rates: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(REPEATS):
        for name, client in clients.items():
            figures, served = client(load), server.new_requests()
            # What was in flight when a peer stopped may be in either count and not the other.
            slack = 0 if name.startswith("asyncbench") else users
            claim = f"{name} counted {figures.requests} requests, and nginx {served}"
            check(abs(served - figures.requests) <= slack, claim)
            rates[name].append(figures.per_second)
    return rates


def cells(rates: dict[str, list[float]], name: str) -> list[str]:
    ratios = [own / wrk for own, wrk in zip(rates[name], rates["wrk, unsigned"], strict=True)]
    return [
        f"{median(rates[name]):,.0f}",
        f"{median(ratios):.3f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    ]


def main() -> None:
    with serve_nginx() as server:
        fastest: dict[str, Client] = {
            "wrk, unsigned": peers.wrk,
            "asyncbench, signed": partial(asyncbench, server, "native"),
        }
        clients = fastest | {
            "asyncbench, aiobotocore transport": partial(asyncbench, server, "aiobotocore")
        }
        if peers.K6:
            clients["k6, unsigned"] = peers.k6
        if peers.LOCUST:
            clients["Locust with boto3"] = peers.locust
        headings = ("Client", "Requests/s", "x wrk", "Range")
        for title, field, scheme, size, users in (
            ("1 KB over HTTP, 64 connections", clients, "http", 1024, 64),
            ("1 KB over HTTPS, 64 connections", clients, "https", 1024, 64),
            ("3 MB over HTTPS, 8 connections", fastest, "https", 3_000_000, 8),
        ):
            rates = race(server, field, scheme, size, users)
            print_table(title, headings, [[name, *cells(rates, name)] for name in field])


if __name__ == "__main__":
    main()
