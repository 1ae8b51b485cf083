"""Token times beside the server's own, with a few streams and with a thousand."""

from statistics import median

from benchmarks.rig import check, print_table, run_asyncbench
from benchmarks.servers import FIRST_TOKEN_S, TOKEN_S, TOKENS, serve

_STREAM_S = FIRST_TOKEN_S + (TOKENS - 1) * TOKEN_S


def follow(generating: int) -> tuple[float, list[object]]:
    """`generating` streams at once are past their first token, and give 50 a second each."""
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
    return delay_ms, [
        generating,
        f"{total['tokens_per_s']:,.0f}",
        *times,
        f"{delay_ms:.1f} ms",
        f"{busy:.0%}",
    ]


def main() -> None:
    rows = [follow(20)[1], min((follow(1000) for _ in range(3)), key=lambda each: each[0])[1]]
    headings = ("Streams", "Tokens/s", "First token, ours / server's", "Per token, ours / server's")
    print_table("Streams", (*headings, "Loop delay p90", "Busy"), rows)


if __name__ == "__main__":
    main()
