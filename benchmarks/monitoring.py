"""What `--prometheus` and `report.scrape` together cost a closed loop that runs flat out."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import psutil

from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import REPEATS, SERVER_CORE, check, free_port, print_table, run_asyncbench

_SECONDS = 8
_TURNS = 2 * REPEATS
_DIRECT = build_opener(ProxyHandler({}))
_COUNT = re.compile(rb"^asyncbench_requests_total\S*\{.*\} (\d+)$", re.MULTILINE)


class Turn(NamedTuple):
    throughput: float
    coordinator_share: float  # of the client's core, while the load runs


def model_server_page() -> bytes:
    """A page of 1,000 lines, with counters, gauges and histograms as a model server has."""
    labels, lines = 'engine="0",model_name="meta-llama/Llama-3.1-8B-Instruct"', []
    for number in range(50):
        lines += [f"# TYPE events{number}_total counter", f"events{number}_total{{{labels}}} 1.0"]
        lines += [f"# TYPE level{number} gauge", f"level{number}{{{labels}}} 0.5"]
    for name in (f"time{number}_seconds" for number in range(32)):
        lines.append(f"# TYPE {name} histogram")
        lines += [f'{name}_bucket{{{labels},le="{bound}"}} 1.0' for bound in range(22)]
        lines += [f"{name}_sum{{{labels}}} 0.5", f"{name}_count{{{labels}}} 1.0"]
    return "\n".join(lines).encode()


@contextmanager
def serve_page(page: bytes) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/metrics"
        server.shutdown()


def take_turn(server: Nginx, scraped_url: str | None) -> Turn:
    """One run. With `scraped_url`, it also scrapes that each second, and is itself scraped."""
    settings = server.settings("http") | {"stage": f"[{{users = 64, duration = {_SECONDS}}}]"}
    port, pages, cpu_s = free_port(), [], []

    def each_second(coordinator: psutil.Process, seconds: float) -> None:
        cpu_s.append((seconds, sum(coordinator.cpu_times()[:2])))
        if scraped_url:
            with suppress(OSError), _DIRECT.open(f"http://127.0.0.1:{port}/metrics") as reply:
                pages.append(reply.read())

    flags = []
    if scraped_url:
        settings["report.scrape"] = f'"{scraped_url}"'
        flags = ["--prometheus", str(port)]
    run = run_asyncbench(settings, during=each_second, flags=flags)
    check(run.total["ok"] == server.new_requests(), "asyncbench and nginx counted differently")
    if scraped_url:
        exported = sum(map(int, _COUNT.findall(pages[-1])))
        check(exported == run.total["requests"], f"the last scrape has {exported} requests")
        check(run.result["extras"]["scrape"]["readings"] >= _SECONDS, "readings were missed")
    # Start-up takes a second or two, so these two are both under load.
    (began, before), (ended, after) = cpu_s[4], cpu_s[_SECONDS]
    return Turn(run.total["throughput"], (after - before) / (ended - began))


def main() -> None:
    with serve_nginx() as server:
        if SERVER_CORE is not None:
            os.sched_setaffinity(0, {SERVER_CORE})
        # They take turns: side by side, the monitors' work would be taken from both alike.
        turns: dict[bool, list[Turn]] = {True: [], False: []}
        with serve_page(model_server_page()) as url:
            for turn in range(_TURNS):
                for is_on in (True, False) if turn % 2 else (False, True):
                    turns[is_on].append(take_turn(server, url if is_on else None))
    pairs = zip(turns[True], turns[False], strict=True)
    ratios = [on.throughput / off.throughput for on, off in pairs]
    rates = [f"{median(turn.throughput for turn in each):,.0f}" for each in turns.values()]
    shares = [f"{median(turn.coordinator_share for turn in each):.1%}" for each in turns.values()]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print_table(
        "With Prometheus and scraping, each once a second",
        ("Figure", "With", "Without", "Ratio", "Range"),
        [
            ["Requests/s", *rates, f"{median(ratios):.3f}", spread],
            ["The coordinator's share of the core", *shares, "", ""],
        ],
    )


if __name__ == "__main__":
    main()
