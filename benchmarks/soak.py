"""Ten minutes at 5,000 a second through resets, stalls, throttles and restarts."""

import sys
from statistics import median

from benchmarks.rig import check, endpoint_settings, print_table, run_asyncbench
from benchmarks.servers import serve

_RATE = 5000


def main(seconds: int = 600) -> None:
    with serve("faulty") as server:
        load = {"load.timeout": "3", "stage": f"[{{rate = {_RATE}, duration = {seconds}}}]"}
        run = run_asyncbench(endpoint_settings(server.url) | load)
    log, outcomes = server.log, run.total["outcomes"]
    unsent = sum(each["count"] for each in run.result["error_details"] if each["code"] == "connect")
    cut = outcomes["connection_error"] - unsent
    pairs = {
        "ok": (outcomes["ok"], log["ok"]),
        "throttled": (outcomes["throttled"], log["throttled"]),
        "timed out": (outcomes["timeout"], log["stalled"] - log.get("stalls_cut", 0)),
        "cut off": (cut, log["reset"] + log.get("stalls_cut", 0)),
        "refused while it was down": (unsent, 0),
        "dropped": (outcomes["dropped"], 0),
    }
    rows = [[name, f"{ours:,}", f"{theirs:,}"] for name, (ours, theirs) in pairs.items()]
    print_table(
        f"Soak, with {log.get('restarts', 0)} restarts", ("Requests", "Ours", "Server's"), rows
    )

    settled = [each for each in run.usage if 60 <= each.seconds <= seconds]
    for name, unit in (("megabytes", "MB"), ("descriptors", "descriptors")):
        values = [getattr(each, name) for each in settled]
        print(
            f"All processes: {median(values[:10]):.1f} {unit} after a minute, "
            f"{median(values[-10:]):.1f} at the end, {max(values):.1f} at most"
        )
    check(run.total["requests"] == _RATE * seconds, "every due request has an outcome")
    check(all(pairs[name][0] == pairs[name][1] for name in ("ok", "throttled")), "replies agree")
    # A restart also cuts requests that were written but that the server never read.
    unread = _RATE * seconds - unsent - outcomes["dropped"] - log["requests"]
    print(f"Written, but never read by the server: {unread:,}")
    unanswered = log["reset"] + log["stalled"] + unread
    check(unread >= 0 and cut + outcomes["timeout"] == unanswered, "unanswered requests agree")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
