"""Scenarios beside Locust with boto3, what each kind of hook costs, and 10,000 users' memory."""

from pathlib import Path
from statistics import median

from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.peers import LOCUST, SCRIPTS, Load, locust
from benchmarks.rig import REPEATS, Run, check, print_table, run_asyncbench

_USERS = 64
_SECONDS = 5
_MANY_USERS = 10_000


def run(server: Nginx, scheme: str, more: dict[str, str], watch_every_s: float = 60) -> Run:
    settings = server.settings(scheme) | {"stage": f"[{{users = {_USERS}, duration = {_SECONDS}}}]"}
    server.new_requests()
    made = run_asyncbench(settings | more, watch_every_s=watch_every_s)
    check(made.total["ok"] == made.total["requests"], "every call succeeded")
    check(made.total["ok"] == server.new_requests(), "asyncbench and nginx counted differently")
    if scenarios := made.result.get("scenarios"):
        check(4 * scenarios["count"] == made.total["ok"], "each scenario made four calls")
    return made


def hook(name: str, function: str) -> dict[str, str]:
    return {f"hooks.{name}": f"'{SCRIPTS / 'conversation.py'}:{function}'"}


def with_range(ratios: list[float], digits: int) -> str:
    return f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def beside_locust(server: Nginx, scheme: str) -> list[str]:
    load = Load(server.url(scheme), Path(), _USERS, _SECONDS, ca_bundle=server.ca_bundle)
    turns = [
        (
            run(server, scheme, hook("scenario", "conversation")).total["throughput"],
            locust(load, "conversation_locust.py").per_second,
        )
        for _ in range(REPEATS)
    ]
    medians = [f"{median(each):,.0f}" for each in zip(*turns, strict=True)]
    return [scheme.upper(), *medians, with_range([ours / theirs for ours, theirs in turns], 1)]


def costs(server: Nginx) -> list[list[str]]:
    kinds = {
        "none": {},
        "`report.group_by`": {"report.group_by": '"content-type"'},
        "`expect.json`": {"request.expect.json": '{"predictions[0]" = {min = 0, max = 1}}'},
        "`on_response`": hook("on_response", "check_and_tag"),
    }
    turns = [
        [run(server, "http", more).total["throughput"] for more in kinds.values()]
        for _ in range(REPEATS)
    ]
    return [
        [
            name,
            f"{median(turn[at] for turn in turns):,.0f}",
            with_range([turn[at] / turn[0] for turn in turns], 2),
        ]
        for at, name in enumerate(kinds)
    ]


def many_users(server: Nginx, scheme: str) -> list[str]:
    stage = f"[{{users = {_MANY_USERS}, spawn_rate = 1000, duration = 40}}]"
    more = hook("scenario", "with_thinking") | {"stage": stage, "load.think": "[2, 4]"}
    made = run(server, scheme, more, watch_every_s=0.2)
    check(max(row["users"] for row in made.result["timeline"]) == _MANY_USERS, "all users came")
    return [scheme.upper(), f"{made.total['ok']:,}", f"{made.peak_megabytes:.0f} MB"]


def main() -> None:
    schemes = ("http", "https")
    with serve_nginx() as server:
        if LOCUST:
            headings = ("Scheme", "asyncbench, calls/s", "Locust, calls/s", "x Locust")
            print_table(
                "Four dependent calls", headings, [beside_locust(server, s) for s in schemes]
            )
        print_table("Reading replies", ("With", "Requests/s", "x none"), costs(server))
        rows = [many_users(server, scheme) for scheme in schemes]
        print_table(f"{_MANY_USERS:,} users", ("Scheme", "Calls", "Peak memory"), rows)


if __name__ == "__main__":
    main()
