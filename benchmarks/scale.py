"""Time and memory with many models, many users, and ten times as much of each."""

from statistics import median

from benchmarks.nginx import serve_nginx
from benchmarks.rig import REPEATS, check, print_table, run_asyncbench

# Name, scheme, models, users, seconds, think time.
_CASES = (
    ("50 models, full speed", "https", 50, 64, 5, "0"),
    ("the same for 50 s", "https", 50, 64, 50, "0"),
    ("10,000 models, full speed", "https", 10_000, 64, 5, "0"),
    ("10,000 users who think 0.5 to 1.5 s, over HTTP", "http", 50, 10_000, 5, "[0.5, 1.5]"),
    ("the same over HTTPS", "https", 50, 10_000, 5, "[0.5, 1.5]"),
)


def main() -> None:
    rows = []
    with serve_nginx() as server:
        for name, scheme, models, users, seconds, think in _CASES:
            settings = server.settings(scheme, models=models) | {
                "load.think": think,
                "stage": f"[{{users = {users}, duration = {seconds}}}]",
            }
            repeats = REPEATS if seconds < 10 else 1
            runs = [run_asyncbench(settings, watch_every_s=0.1) for _ in range(repeats)]
            requests = sum(run.total["requests"] for run in runs)
            check(requests == server.new_requests(), f"{name}: nginx got what was counted")
            rows.append(
                [
                    name,
                    f"{median(run.total['throughput'] for run in runs):,.0f}",
                    sum(run.total["errors"] for run in runs),
                    f"{seconds} s",
                    f"{median(run.seconds for run in runs):.1f} s",
                    f"{median(run.peak_megabytes for run in runs):.0f} MB",
                ]
            )
    headings = ("Case", "Requests/s", "Errors", "Load lasts", "Command lasts", "Peak memory")
    print_table("Scale", headings, rows)


if __name__ == "__main__":
    main()
