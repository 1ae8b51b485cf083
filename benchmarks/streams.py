"""Token times beside the server's own, with a few streams and with thousands."""

from statistics import median

from benchmarks.rig import REPEATS, check, print_table, run_asyncbench
from benchmarks.servers import FIRST_TOKEN_S, TOKEN_S, TOKENS, serve

_STREAM_S = FIRST_TOKEN_S + (TOKENS - 1) * TOKEN_S


def follow(generating: int) -> tuple[float, list[object]]:
    """How late first tokens read, and a row. So many streams at once give 50 a second each."""
    rate = generating / (TOKENS * TOKEN_S)
    with serve("streaming") as server:
        settings = {
            "target": f'{{endpoint = "bench", endpoint_url = "{server.url}"}}',
            "request": "{json = {stream = true}, stream = true}",
            "warmup.duration": str(_STREAM_S),
            "stage": f"[{{rate = {rate}, duration = 6}}]",
        }
        run = run_asyncbench(settings)
    total, log = run.total, server.log
    tokens = total["output_tokens"] + run.result["warmup"]["output_tokens"]
    check(tokens == log["tokens"], f"we counted {tokens} tokens, and the server {log['tokens']}")
    times = [
        f"{total[f'{name}_ms']['p50']:.2f} / {median(log[name]) * 1000:.2f} ms"
        for name in ("first_token", "per_token")
    ]
    delay_ms, busy = total["loop_delay_ms"]["p90"], run.result["workers"][0]["busy"]
    late_ms = total["first_token_ms"]["p50"] - median(log["first_token"]) * 1000
    return late_ms, [
        generating,
        f"{total['tokens_per_s']:,.0f}",
        *times,
        f"{delay_ms:.1f} ms",
        f"{busy:.0%}",
    ]


def main() -> None:
    rows = []
    for streams in (20, 1000, 1500, 2000):
        runs = sorted((follow(streams) for _ in range(REPEATS)), key=lambda run: run[0])
        rows.append([*runs[len(runs) // 2][1], ", ".join(f"{late:.1f}" for late, _ in runs)])
    headings = ("Streams", "Tokens/s", "First token, ours / server's", "Per token, ours / server's")
    headings += ("Loop delay p90", "Busy", "First token is late by, ms, in each run")
    print_table("Streams: the median run", headings, rows)


if __name__ == "__main__":
    main()
